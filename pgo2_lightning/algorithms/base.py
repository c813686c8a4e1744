"""The LightningModule that every method is."""

import copy
import inspect
import math
from abc import ABCMeta
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from typing import Any, Self, TypeVar

import lightning
import numpy as np
import torch
from lightning import LightningModule, Trainer
from lightning.fabric.utilities.cloud_io import get_filesystem
from lightning.pytorch.strategies import DDPStrategy
from torch import Tensor
from torch.optim import Adam, Optimizer
from torchmetrics import MeanMetric

from pgo2_lightning import ranks
from pgo2_lightning.algorithms.cuda_graphs import CudaGraphed
from pgo2_lightning.algorithms.registry import form_for
from pgo2_lightning.algorithms.setup import Setup
from pgo2_lightning.cpu_graphs import CpuGraphed
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.datamodules.offline import Minibatch
from pgo2_lightning.datamodules.spec import Spec
from pgo2_lightning.errors import UserError
from pgo2_lightning.files import check_format
from pgo2_lightning.losses.descent import backpropagate, descend, flushing_subnormals
from pgo2_lightning.networks.precision import mixed_precision
from pgo2_lightning.policies.batch import Buffer, buffer_of
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.seeding import Noise, derive_seed

CHECKPOINT_FORMAT = 2

Metrics = dict[str, Tensor]
T = TypeVar("T")


class _FromSpec(ABCMeta):
    """`Method(data.spec, lr=1e-3)` calls `Method.__init__(setup)`, in the form for those actions.

    So a constructor takes one argument, whether a run, a script or a checkpoint is behind it.
    """

    def __call__(cls, spec: Spec | Setup | None = None, /, **settings: Any) -> Any:
        if spec is None:  # given by name, as `load_from_checkpoint` gives it
            named = (value for value in settings.values() if isinstance(value, Spec | Setup))
            spec = next(named, None)
            settings = {name: value for name, value in settings.items() if value is not spec}
        if not isinstance(spec, Spec | Setup):
            raise UserError(f"{cls.__name__} takes the spec of an OfflineDataModule: data.spec.")
        own = isinstance(spec, Setup)
        setup = spec if isinstance(spec, Setup) else Setup.from_arguments(spec, cls, settings)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(derive_seed(setup.seed, "weights"))
            module = type.__call__(form_for(cls, setup.units.discrete), setup)
        module.planned_steps = module.steps
        # An encoder's dropout or batch statistics would differ between ranks, and after a resume.
        module.train(setup.model.encoder is None)
        return module if own else module.for_plant()


class Algorithm(LightningModule, metaclass=_FromSpec):
    """The offline phase of one method. Its constructor sets `policy`, or raises `Unsuited`.

    Build one as `Method(data.spec, **settings)`. A setting is a section of the config, as in
    `model={"width": 256}`, or `seed`, or a key by its last name, as in `gamma=0.95`. Such a name
    is looked for in `algo`, `offline`, `model`, `metric`, `solver`, `dynamics` and `online`, in
    that order. Learning rates decay, and stages are laid out, over the steps that the Trainer is
    set to take.
    """

    phase = "offline"
    reads_periods = False  # True if an update needs the rest of its period's rows
    policy: Policy
    planned_steps: int  # `steps`, before a Trainer has set another length
    fitted_steps: Tensor  # how many its last fit took
    noise: Noise  # on the training device, and seeded anew for each step and rank

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.save_hyperparameters(setup.hparams())
        self.given = setup  # Lightning has a hook called `setup`
        self.units, self.algo, self.steps = setup.units, setup.algo, setup.offline.steps
        self.stretch = 1.0  # the length of each stage, over its planned length
        self.register_buffer("fitted_steps", torch.zeros((), dtype=torch.int64))
        self.adams: list[Adam] = []
        self.graphs: dict[Hashable, Callable[..., Any]] | None = None  # None: they are off
        self.val_loss, self.val_action_error, self.val_q = (
            MeanMetric(nan_strategy="disable") for _ in range(3)
        )
        self._latest: Metrics = {}
        self._in_trainer = self._for_plant = False

    # What a method writes

    def advance(self, batch: Minibatch) -> Metrics:
        """One update, and its losses by TensorBoard tag."""
        raise NotImplementedError

    def q_values(self, states: Tensor, actions: Tensor) -> Tensor | None:
        """Its estimate of each row's return, in the user's units, if it has one."""
        return None

    def buffer(self, log: Transitions) -> Buffer:
        """What the DataModule draws from, once the module is on its device."""
        return buffer_of(log, self.units)

    def progress(self, step: int) -> float:
        """From 0 to 1, along the learning rates' decay."""
        return step / self.steps

    def findings(self) -> dict[str, Any]:
        """What it made of the log, for results.json."""
        return {"coverage": self.given.spec.coverage}

    # What a method calls

    def adam(self, parameters: Iterable[Tensor], lr: float | None = None) -> Adam:
        """An optimizer that is checkpointed and scheduled. The rate defaults to `offline.lr`."""
        lr = self.given.offline.lr if lr is None else lr
        self.adams.append(Adam([group_of(parameters, lr)], lr, fused=True))
        return self.adams[-1]

    def descend(self, optimizer: Optimizer, loss: Tensor) -> Tensor:
        """One step on the ranks' mean gradient, for that optimizer's parameters alone."""
        if not self._in_trainer:
            return descend(optimizer, loss)
        # DDP waits for the gradient of every parameter that the loss reaches.
        backpropagate(optimizer, loss, self.manual_backward, prune=self.trainer.world_size == 1)
        self._step(optimizer)
        return loss.detach()

    def stage(self, work: Callable[..., T], *arguments: Any, variant: Hashable = None) -> T:
        """`work(*arguments)`, as a CPU or CUDA graph if those are on.

        A graph reads tensors anew. All else that Python decided stays as it was, so calls that
        would decide differently must give different variants.
        """
        if self.graphs is None:
            return work(*arguments)
        if (key := (work.__name__, variant)) not in self.graphs:
            self.graphs[key] = self._graphed(work)
        return self.graphs[key](*arguments)

    def full_precision(self) -> torch.autocast:
        return mixed_precision(self.units.mean.device, False)

    def set_rates(self, share: float, optimizers: Iterable[Adam] | None = None) -> None:
        """A function of the step alone, so that no scheduler's state has to be resumed."""
        for optimizer in optimizers or self.adams:
            for group in optimizer.param_groups:
                if self.graphs is None:
                    group["lr"] = group["initial_lr"] * share
                else:
                    group["lr"].fill_(group["initial_lr"] * share)

    def logs_at(self, step: int) -> bool:
        """Each `self.log` costs as much as a small update, whether or not it is written."""
        trainer: Any = self.trainer
        every = trainer.log_every_n_steps
        return trainer.is_last_batch or (every > 0 and (step + 1) % every == 0)

    def use_graphs(self, cuda_graphs: bool) -> None:
        """For the next fit. Lightning's hooks around a gradient are then skipped."""
        self.graphs, self._graphed = {}, CudaGraphed if cuda_graphs else CpuGraphed

    def for_plant(self) -> Self:
        """Its policy then knows the user's names, and refuses a wild reading."""
        spec, policy = self.given.spec, self.policy
        self._for_plant = True
        policy.limit(policy.guard.limits, spec.seen)
        policy.describe(spec.observation_names, spec.action_names, spec.codebook)
        return self

    def attach(self, spec: Spec) -> None:
        """Train on that log from now on. The scalers stay as they are."""
        self._check_columns(spec, "the data")
        ours = self.given.spec
        seen = ours.seen.widened([spec.seen.low, spec.seen.high])
        self.given = replace(
            self.given, spec=replace(ours, log=spec.log, digest=spec.digest, seen=seen)
        )
        if self._for_plant:
            self.for_plant()

    def checkpoint(self) -> dict[str, Any]:
        """All of one but a Trainer's own state."""
        optimizers = [adam.state_dict() for adam in self.adams]
        checkpoint = {"state_dict": self.state_dict(), "optimizer_states": optimizers}
        self.on_save_checkpoint(checkpoint)
        return checkpoint | {"pytorch-lightning_version": lightning.__version__}

    def restore(self, checkpoint: dict[str, Any]) -> Self:
        self.on_load_checkpoint(checkpoint)
        self.load_state_dict(checkpoint["state_dict"])
        return self

    def clone(self, log: Transitions) -> Self:
        """A copy on the CPU that has no Trainer, and reads that log."""
        setup = copy.deepcopy(replace(self.given, spec=replace(self.given.spec, log=None)))
        setup.spec, setup.units = replace(setup.spec, log=log), setup.units.cpu()
        return type(self)(setup).restore(copy.deepcopy(self.checkpoint()))

    def check_fitted(self) -> None:
        """Before its policy goes anywhere near a real system."""
        if not self.fitted_steps:
            raise UserError("This module has not been fitted: trainer.fit(model, data).")
        if not self.policy.is_finite():
            raise UserError("Training diverged. Lower offline.lr or metric.lr.")

    # Lightning's hooks

    def configure_optimizers(self) -> list[Adam] | None:
        return self.adams or None

    def setup(self, stage: str) -> None:
        trainer: Any = self.trainer
        if not hasattr(trainer.datamodule, "spec"):
            raise UserError("Give the Trainer an OfflineDataModule: trainer.fit(model, data).")
        self.attach(trainer.datamodule.spec)
        refuse_true_precision(trainer)
        if isinstance(trainer.strategy, DDPStrategy):
            # Each loss reaches only some parameters, and buffers are equal without being sent.
            trainer.strategy._ddp_kwargs.update(
                find_unused_parameters=True, broadcast_buffers=False
            )

    def on_train_start(self) -> None:
        total = self.trainer.estimated_stepping_batches
        self._decays = self.given.offline.cosine_decay and math.isfinite(total)
        if math.isfinite(total) and total > 0:
            if not self.global_step:  # a resumed fit stays in the stage that it has reached
                self.stretch = total / self.planned_steps
            self.steps = int(total)
        generator = torch.Generator(self.device)
        if self.graphs is not None:
            if on_gpu := self.device.type == "cuda":  # a graph follows this one unasked
                generator = torch.cuda.default_generators[self.device.index]
            for group in (group for adam in self.adams for group in adam.param_groups):
                # A graph would keep the number that it was recorded with.
                kind = torch.float32 if on_gpu else torch.float64
                rate = torch.tensor(float(group["lr"]), dtype=kind, device=self.device)
                group |= {"lr": rate, "capturable": on_gpu}
        self.noise, self._latest = Noise(generator, self.device), {}

    def on_train_end(self) -> None:
        self.graphs = None

    def training_step(self, batch: Minibatch, batch_idx: int) -> Metrics:
        step = batch.step
        if self._decays:
            self.set_rates((1 + math.cos(math.pi * self.progress(step))) / 2)
        # The stream is named for PGO²'s use of it. Another name would change every seeded result.
        self.noise.generator.manual_seed(
            derive_seed(self.given.seed, "metric", step, ranks.index())
        )
        self._in_trainer, self._counted = self.graphs is None, False
        try:
            with flushing_subnormals():
                metrics = {name: value.detach() for name, value in self.advance(batch).items()}
        finally:
            self._in_trainer = False
        # Lightning counts optimizers' steps, and sees none in a graph or in a pass over a table.
        if not self._counted:
            steps = self.trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress
            steps.increment_ready()
            steps.increment_completed()
        self._latest |= metrics
        self.fitted_steps.fill_(step + 1)
        if self.logs_at(step):
            self.log_dict(self._latest, sync_dist=True, batch_size=1)
        return metrics

    def validation_step(self, batch: Minibatch, batch_idx: int) -> None:
        """`val/loss` is the squared TD error of the policy's Q, or else its action's error."""
        rows, policy = batch.stack, self.policy
        with self.full_precision():
            missed = (policy.choose(rows.states) - rows.actions).square()
            loss = missed = missed.amax(-1) if self.units.discrete else missed.mean(-1)
            if (q := self.q_values(rows.states, rows.actions)) is not None:
                following = self.q_values(rows.next_states, policy.choose(rows.next_states))
                assert following is not None
                loss = (q - rows.rewards - self.algo.gamma * following * ~rows.terminated).square()
                self.val_q(q)
                self.log("val/q", self.val_q, batch_size=len(rows))
        self.val_loss(loss)
        self.val_action_error(missed)
        self.log("val/loss", self.val_loss, prog_bar=True, batch_size=len(rows))
        self.log("val/action_error", self.val_action_error, batch_size=len(rows))

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["hyper_parameters"] = self.given.hparams()
        checkpoint |= {"format": CHECKPOINT_FORMAT, "steps": self.steps, "stretch": self.stretch}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if checkpoint["format"] == 1:  # which counted its steps with an optimizer of their own
            self.fitted_steps.fill_(checkpoint["global_step"])
            checkpoint["state_dict"] = self.upgraded(checkpoint["state_dict"])
            del checkpoint["optimizer_states"][0]
        else:
            saved = Setup.from_hparams(checkpoint["hyper_parameters"], {})
            self._check_columns(saved.spec, "the checkpoint")
            ours, theirs = self.units.value, saved.units.value
            if not np.allclose([ours.offset, ours.scale], [theirs.offset, theirs.scale]):
                raise UserError(
                    "This checkpoint was trained on another log, or with another gamma. To go on "
                    "from its weights, build the module with load_from_checkpoint."
                )
            self.steps, self.stretch = checkpoint["steps"], checkpoint["stretch"]
        # Outside a Trainer too, since a baseline goes on training on the queries.
        for adam, kept in zip(self.adams, checkpoint.get("optimizer_states", ()), strict=False):
            adam.load_state_dict(adam.state_dict() | {"state": kept["state"]})

    def upgraded(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """The weights of a checkpoint in any format, as the latest has them."""
        later = {
            k: tensor for k, tensor in self.state_dict().items() if k in ("fitted_steps", "spare")
        }
        return later | {name: weight for name, weight in weights.items() if name != "clock"}

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: Any, map_location: Any = None, strict: bool = True, **settings: Any
    ) -> Self:
        """The module as it was saved, with any `settings` changed. It needs no log."""
        settings.pop("weights_only", None)  # always true
        with get_filesystem(checkpoint_path).open(checkpoint_path, "rb") as file:
            saved = torch.load(file, map_location="cpu", weights_only=True)
        check_format(checkpoint_path, saved, CHECKPOINT_FORMAT)
        if "hyper_parameters" not in saved:
            raise UserError(
                f"{checkpoint_path} holds no settings. Open its run with load_policy(RUN)."
            )
        setup = Setup.from_hparams(saved["hyper_parameters"], settings)
        given: Any = {list(inspect.signature(cls.__init__).parameters)[1]: setup, "strict": strict}
        module = super().load_from_checkpoint(
            checkpoint_path, map_location, weights_only=True, **given
        )
        return module.for_plant()

    def __setattr__(self, name: str, value: Any) -> None:
        """Lightning notes each hook's name here. torch's checks of that cost up to 10% a step."""
        if name in ("_current_fx_name", "_in_trainer", "_counted", "_latest"):
            vars(self)[name] = value
        else:
            super().__setattr__(name, value)

    def _check_columns(self, spec: Spec, whose: str) -> None:
        for part in ("space", "state_shape", "observation_names", "action_names", "codebook"):
            if (theirs := getattr(spec, part)) != (ours := getattr(self.given.spec, part)):
                raise UserError(
                    f"This module was built for the {part} {ours}, and {whose} has {theirs}."
                )

    def _step(self, optimizer: Optimizer) -> None:
        """Lightning counts the steps of the optimizers that it wraps, so a batch steps just one."""
        if self._counted or optimizer not in self.adams:
            self.trainer.strategy.optimizer_step(optimizer, lambda: None)
        else:
            wrapped: Any = self.optimizers()
            (wrapped[self.adams.index(optimizer)] if len(self.adams) > 1 else wrapped).step()
            self._counted = True


def refuse_true_precision(trainer: Trainer) -> None:
    if trainer.precision.endswith("-true") and trainer.precision != "32-true":
        raise UserError(f"Weights stay in float32. Use bf16-mixed, not {trainer.precision}.")


def group_of(parameters: Iterable[Tensor], lr: float) -> dict[str, Any]:
    """A parameter group whose rate `set_rates` can scale."""
    return {"params": [*parameters], "lr": lr, "initial_lr": lr}
