"""What a run needs of a method."""

import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from lightning import LightningModule
from torch import Tensor, nn
from torch.optim import Optimizer

from pgo2_lightning import ranks
from pgo2_lightning.algorithms.adam import FusedAdam
from pgo2_lightning.algorithms.config import AlgoConfig, OfflineConfig
from pgo2_lightning.algorithms.replay import CudaGraph, Replays
from pgo2_lightning.data.coverage import action_coverage
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.datamodules.offline import Minibatch
from pgo2_lightning.losses.config import MetricConfig
from pgo2_lightning.networks.config import ModelConfig
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.policies.units import Units
from pgo2_lightning.queries.config import OnlineConfig
from pgo2_lightning.seeding import Noise, derive_seed
from pgo2_lightning.solvers.config import SolverConfig

Figures = dict[str, Tensor]
T = TypeVar("T")


@dataclass(frozen=True)
class Setup:
    """The log, the units fitted to it, and the run's settings."""

    log: Transitions
    units: Units
    algo: AlgoConfig
    model: ModelConfig
    metric: MetricConfig
    solver: SolverConfig
    offline: OfflineConfig
    online: OnlineConfig
    seed: int


class Algorithm(LightningModule):
    """The offline phase of one method. Its constructor sets `policy`, or raises `Unsuited`."""

    phase = "offline"
    policy: Policy
    noise: Noise  # on the training device, and seeded anew for each step and rank

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.given = setup  # Lightning has a hook called `setup`
        self.units, self.algo, self.steps = setup.units, setup.algo, setup.offline.steps
        self.adams: list[FusedAdam] = []
        # Lightning counts steps of the optimizers that it wraps, so it wraps one that only counts.
        self.clock = nn.Parameter(torch.zeros(()))
        self.replays: Replays | None = None

    def advance(self, batch: Minibatch) -> Figures:
        """One update, and its losses by TensorBoard tag."""
        raise NotImplementedError

    def progress(self, step: int) -> float:
        """From 0 to 1, along the learning rates' decay."""
        return step / self.steps

    def q_values(self, states: Tensor, actions: Tensor) -> Tensor | None:
        """Its estimate of each row's return, in the user's units, if it has one."""
        return None

    def findings(self) -> dict[str, Any]:
        """What it made of the log, for results.json."""
        return {"coverage": action_coverage(self.given.log, self.given.units.space)}

    def adam(self, parameters: Iterable[Tensor], lr: float | None = None) -> FusedAdam:
        """An optimizer that is checkpointed and scheduled. The rate defaults to `offline.lr`."""
        self.adams.append(FusedAdam(parameters, self.given.offline.lr if lr is None else lr))
        return self.adams[-1]

    def descend(self, optimizer: Optimizer, loss: Tensor) -> Tensor:
        """One step on the ranks' mean gradient, for that optimizer's parameters alone."""
        ranks.descend(optimizer, loss)
        return loss.detach()

    def set_rates(self, share: float) -> None:
        for optimizer in self.adams:
            optimizer.set_rate(share)

    def use_cuda_graphs(self) -> None:
        self.replays = Replays(CudaGraph)

    def stage(self, work: Callable[..., T], *arguments: Any, variant: Hashable = None) -> T:
        """`work(*arguments)`, as a CUDA graph if those are on."""
        return work(*arguments) if self.replays is None else self.replays(work, arguments, variant)

    def configure_optimizers(self) -> list[Optimizer]:
        return [_Clock([self.clock], {"lr": 0.0}), *self.adams]

    def on_train_start(self) -> None:
        generator = torch.Generator(self.device)
        if self.replays and self.device.type == "cuda":  # a graph follows this one unasked
            generator = torch.cuda.default_generators[self.device.index]
        self.noise = Noise(generator, self.device)
        optimizers = self.optimizers()
        self._tick = (optimizers[0] if isinstance(optimizers, list) else optimizers).step

    def training_step(self, batch: Minibatch) -> Figures:
        if self.given.offline.cosine_decay:
            self.set_rates((1 + math.cos(math.pi * self.progress(batch.step))) / 2)
        for optimizer in self.adams if self.replays else ():
            optimizer.upload_rate()
        # The stream is named for PGO²'s use of it. Another name would change every seeded result.
        seed = derive_seed(self.given.seed, "metric", batch.step, ranks.index())
        self.noise.generator.manual_seed(seed)
        figures = self.advance(batch)
        self._tick()
        return {name: figure.detach() for name, figure in figures.items()}


class _Clock(Optimizer):
    def step(self, closure: Callable[[], Any]) -> None:  # type: ignore[override]
        closure()

    step.hooked = True  # type: ignore[attr-defined]
