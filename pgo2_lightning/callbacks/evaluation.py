"""Scores, and Q beside the returns that really follow."""

from typing import Any

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer, seed_everything
from torchmetrics import SumMetric

from pgo2_lightning import ranks
from pgo2_lightning.callbacks.scalars import write_scalars
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.evaluation.config import EvaluationConfig
from pgo2_lightning.evaluation.rollouts import roll_out
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.policies.units import discounted_returns
from pgo2_lightning.queries.lessons import Answers
from pgo2_lightning.tasks.task import Start, Task

Measures = dict[str, dict[str, float | None]]  # for each set of starts


class Evaluation(Callback):
    """Rollouts in environments of its own, shared out among the ranks."""

    def __init__(
        self,
        task: Task,
        log: Transitions,
        config: EvaluationConfig,
        every: int,
        gamma: float,
        device: torch.device,
    ) -> None:
        self.task, self.config, self.every = task, config, every
        self.device = device
        rows = slice(None, None, len(log) // 512 + 1)
        self._observations, self._actions = log.observations[rows], log.actions[rows]
        self._observed_return = float(discounted_returns(log, gamma)[rows].mean())

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        policy, step = module.policy, batch.step + 1
        assert isinstance(policy, Policy)
        if step % self.every == 0:
            figures = {"q/log_predicted": self._logged_q(policy)}
            write_scalars(trainer, figures | {"q/log_observed": self._observed_return}, step)
        due = self.config.every and step % self.config.every == 0
        if due and step < trainer.num_training_batches:
            write_scalars(trainer, tagged("offline", self.measure(policy)), step)

    def measure(self, policy: Policy) -> Measures:
        return {name: self._measure(policy, starts) for name, starts in self.task.starts().items()}

    def _measure(self, policy: Policy, starts: list[Start]) -> dict[str, float | None]:
        mine = starts[ranks.index() :: ranks.count()]
        # For environments that draw from `random` or `np.random`.
        seed_everything((self.config.first_seed + ranks.index()) % 2**31, verbose=False)
        episodes = roll_out(policy.act, self.task.make_env, mine, self.config.max_steps)
        value, units = policy.units.value, policy.units
        firsts = np.array([episode.observations[0] for episode in episodes], dtype=np.float32)
        states = units.state(units.mean.new_tensor(firsts.reshape(-1, *units.state_shape)))
        columns = {
            "return": [episode.total() for episode in episodes],
            "q_predicted": value.user_value(Answers.of(policy, states).values).tolist(),
            "q_observed": [episode.total(value.gamma) for episode in episodes],
            "terminated": [float(episode.terminated) for episode in episodes],
        }
        means = {name: self._total(column) / len(starts) for name, column in columns.items()}
        reference = self.task.reference(starts)
        return {"score": reference and reference.score(means["return"]), **means}

    def _total(self, values: list[float]) -> float:
        """Over every rank's episodes. A rank with none still has to take part."""
        metric = SumMetric(nan_strategy="disable").set_dtype(torch.float64).to(self.device)
        metric.update(torch.tensor(sum(values), dtype=torch.float64, device=self.device))
        return float(metric.compute())

    @torch.no_grad()
    def _logged_q(self, policy: Policy) -> float:
        units, network = policy.units, policy.network
        states = units.state(units.mean.new_tensor(self._observations))
        q = network.objective(network.encode(states)).q(units.action_of(self._actions)[:, None])
        return float(units.value.user_value(q.mean()))


def tagged(phase: str, measures: Measures) -> dict[str, float]:
    return {
        f"{phase}_{starts}/{name}": value
        for starts, figures in measures.items()
        for name, value in figures.items()
        if value is not None
    }
