"""The online phase of a baseline: act by its own exploration, and go on training."""

from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pgo2_lightning.algorithms.base import Algorithm
from pgo2_lightning.algorithms.baseline import Baseline
from pgo2_lightning.algorithms.registry import entry_of
from pgo2_lightning.data.spaces import DiscreteActions
from pgo2_lightning.errors import UserError
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.queries.acceptance import Verdict
from pgo2_lightning.queries.base import Learner, Proposal
from pgo2_lightning.queries.config import OnlineConfig
from pgo2_lightning.queries.final_fit import FinalFit, Run
from pgo2_lightning.queries.support import Support
from pgo2_lightning.seeding import Noise, stream

_SUPPORT_CELLS = 2**22


class ContinuedTraining(Learner):
    """Takes a trained module, so critics, targets and optimizers carry on.

    Its learning rates return to their undecayed values, times `online.lr_share`.
    """

    def __init__(self, algorithm: Baseline, config: OnlineConfig) -> None:
        algorithm.given = given = replace(algorithm.given, online=config)
        self.algorithm = algorithm.eval()
        super().__init__(algorithm.policy, given.log, config, given.seed)
        Algorithm.set_rates(algorithm, config.lr_share)
        stride = len(given.log) * prod(given.units.state_shape) // _SUPPORT_CELLS + 1
        sample = Batch.of(given.log, given.units, np.arange(0, len(given.log), stride))
        self.support = Support(sample.states, given.seed)

    @property
    def steps(self) -> int:
        return self.learned * self.config.updates_per_query

    @torch.no_grad()
    def propose(
        self,
        observation: np.ndarray,
        low: np.ndarray | None = None,
        high: np.ndarray | None = None,
        allowed: list[int] | None = None,
    ) -> Proposal:
        if not self.policy.is_finite():
            raise UserError("Training on the queries diverged. Lower online.lr_share in a new run.")
        units, noise = self.policy.units, self._noise("explore", len(self.queries) + self.supposed)
        state, space = units.state_of(observation), units.space
        action = units.user_action(self.algorithm.explore(state, noise))[0].cpu().numpy()
        if not isinstance(space, DiscreteActions):
            bounds = space.low if low is None else low, space.high if high is None else high
            action = action.astype(float).clip(*bounds)
        elif allowed and action not in allowed:
            action = np.array(allowed[int(noise.integers(len(allowed), 1))])
        return Proposal(action.tolist(), None, None, None, self.support.unusualness(state))

    def learn(self) -> dict[str, Tensor]:
        self.learned += 1
        noise = self._noise("query", self.learned, 0)
        with self.algorithm.precision():
            metrics = self.algorithm.learn_online(self.asked[: self.learned], noise)
        return {f"online/{tag.replace('/', '_')}": value.detach() for tag, value in metrics.items()}

    def finalise(
        self, run: Run = FinalFit.run, current: Policy | None = None, new_limits: bool = False
    ) -> tuple[Policy, Verdict]:
        if not self.policy.is_finite():
            return self.policy, Verdict(False, "the update diverged")
        return self.policy, Verdict(True, "this method goes on training, and has no guard")

    def state(self) -> dict[str, Any]:
        optimizers = [optimizer.state_dict() for optimizer in self.algorithm.adams]
        return {"weights": self.algorithm.state_dict(), "optimizers": optimizers}

    def load_state(self, state: dict[str, Any]) -> None:
        self.algorithm.load_state_dict(self.algorithm.upgraded(state["weights"]))
        for optimizer, saved in zip(self.algorithm.adams, state["optimizers"], strict=True):
            optimizer.load_state_dict(saved)

    def _fingerprint(self, count: int) -> str:
        """O²RL weighs a query by the budget, which a resumed run may raise."""
        budget = f" of {self.config.queries}" * entry_of(self.algorithm.algo).reads_budget
        return super()._fingerprint(count) + budget

    def _noise(self, *purpose: str | int) -> Noise:
        return Noise(stream(self.seed, *purpose), self.policy.units.mean.device)
