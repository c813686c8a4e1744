"""Scores, and Q beside the returns that really follow."""

from typing import Any

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer
from torchmetrics import SumMetric

from pgo2_lightning import ranks
from pgo2_lightning.algorithms.base import Algorithm
from pgo2_lightning.callbacks.scalars import write_scalars
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.evaluation.config import EvaluationConfig
from pgo2_lightning.evaluation.rollouts import chosen_starts, roll_out
from pgo2_lightning.policies.concave import ConcavePolicy
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.policies.units import discounted_returns
from pgo2_lightning.queries.distillation import Answers
from pgo2_lightning.seeding import seed_globals
from pgo2_lightning.tasks.task import Start, Task

Measures = dict[str, dict[str, float | None]]  # for each set of starts
_PROBED_ROWS = (512, 64)  # of columns, and of images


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
        self.curve: list[dict[str, Any]] = []  # the evaluations during offline training
        self.watched: dict[str, list[np.ndarray]] = {}  # the latest episodes' observations
        rows = slice(None, None, len(log) // _PROBED_ROWS[log.observations[0].ndim > 1] + 1)
        self._observations, self._actions = log.observations[rows], log.actions[rows]
        self._observed_return = float(discounted_returns(log, gamma)[rows].mean())

    def state_dict(self) -> dict[str, Any]:
        return {"curve": self.curve}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.curve = state_dict["curve"]

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        assert isinstance(module, Algorithm)
        step = batch.step + 1
        if step % self.every == 0 and (predicted := self._logged_q(module)) is not None:
            metrics = {"q/log_predicted": predicted, "q/log_observed": self._observed_return}
            write_scalars(trainer, metrics, step)
        due = self.config.every and step % self.config.every == 0
        if due and step < module.steps:
            self.curve.append({"step": step, "starts": self.measure(module.policy)})
            write_scalars(trainer, tagged("offline", self.curve[-1]["starts"]), step)

    def measure(self, policy: Policy) -> Measures:
        sets = chosen_starts(self.task, self.config.max_starts)
        return {name: self._measure(policy, name, starts) for name, starts in sets.items()}

    def _measure(self, policy: Policy, name: str, starts: list[Start]) -> dict[str, float | None]:
        mine = starts[ranks.index() :: ranks.count()]
        # For environments that draw from `random` or `np.random`.
        seed_globals((self.config.first_seed + ranks.index()) % 2**31)
        episodes = roll_out(policy, self.task.make_env, mine, self.config.max_steps)
        self.watched[name] = [np.array(episode.observations) for episode in episodes]
        value, units = policy.units.value, policy.units
        columns = {
            "return": [episode.total() for episode in episodes],
            "q_observed": [episode.total(value.gamma) for episode in episodes],
            "terminated": [float(episode.terminated) for episode in episodes],
        }
        if isinstance(policy, ConcavePolicy):  # the other policies carry no Q
            firsts = np.array([episode.observations[0] for episode in episodes], dtype=np.float32)
            states = units.state(units.mean.new_tensor(firsts.reshape(-1, *units.state_shape)))
            columns["q_predicted"] = value.user_value(Answers.of(policy, states).values).tolist()
        means = {key: self._total(column) / len(starts) for key, column in columns.items()}
        reference = self.task.reference(starts)
        return {"score": reference and float(reference.score(means["return"])), **means}

    def _total(self, values: list[float]) -> float:
        """Over every rank's episodes. A rank with none still has to take part."""
        metric = SumMetric(nan_strategy="disable").set_dtype(torch.float64).to(self.device)
        metric.update(torch.tensor(sum(values), dtype=torch.float64, device=self.device))
        return float(metric.compute())

    @torch.no_grad()
    def _logged_q(self, algorithm: Algorithm) -> float | None:
        units = algorithm.policy.units
        states = units.state(units.mean.new_tensor(self._observations))
        values = algorithm.q_values(states, units.action_of(self._actions))
        return None if values is None else float(values.mean())


def tagged(phase: str, measures: Measures) -> dict[str, float]:
    return {
        f"{phase}_{starts}/{name}": value
        for starts, metrics in measures.items()
        for name, value in metrics.items()
        if value is not None
    }
