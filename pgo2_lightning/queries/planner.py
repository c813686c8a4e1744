"""What decides, from a model and the queries so far, what to ask next and what to do at the end."""

import numpy as np
from torch import Tensor

from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.policies.concave import ConcavePolicy
from pgo2_lightning.queries.acceptance import Verdict, check_on_log
from pgo2_lightning.queries.config import OnlineConfig
from pgo2_lightning.queries.distillation import Targets
from pgo2_lightning.queries.final_fit import DistillationFit, Run
from pgo2_lightning.queries.journal import Query

Candidate = tuple[ConcavePolicy, Verdict]


class Planner:
    """This base has no model, as on images. Observations are the user's; actions the networks'."""

    def __init__(self, offline: ConcavePolicy, config: OnlineConfig, seed: int) -> None:
        self.offline, self.config, self.seed = offline, config, seed

    def visit(self, observation: np.ndarray) -> None:
        """The system has been in this state, though nothing was asked there."""

    def record(self, query: Query, so_far: Batch) -> None:
        """`so_far` ends with that query."""

    def observe(self, later: Transitions, told_before: int) -> None:
        """Rows of a later log, which came after the query of that number."""

    def suppose(self, observation: np.ndarray, action: Tensor) -> None:
        """That query has been proposed, and its result is not yet known."""

    def history(self, observation: np.ndarray) -> Tensor:
        """What the offline policy reads beside that state, as one row."""
        return self.offline.units.mean.new_zeros(1, 0)

    def shield(
        self, observation: np.ndarray, action: Tensor, others: Tensor
    ) -> tuple[Tensor, bool]:
        """That action or another, for the limits on observations; and whether it is safe."""
        raise NotImplementedError

    def worth_asking(self, observation: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        """Those of the allowed discrete actions, counted from zero, that would teach most."""
        return allowed

    def vary(self, observation: np.ndarray, action: Tensor, low: Tensor, high: Tensor) -> Tensor:
        """A continuous action near this one that would teach more."""
        return action

    def prefers_reset(self, start: np.ndarray, observation: np.ndarray) -> bool:
        return False

    def adapt(
        self, policy: ConcavePolicy, current: ConcavePolicy, run: Run, new_limits: bool = False
    ) -> Candidate:
        """A policy trained from `policy`, and whether it should replace `current`.

        With `new_limits`, the current one was trained under others.
        """
        reason = "there is no dynamics model of images to correct; online.final_fit=td needs none"
        return policy, Verdict(False, reason)

    def distil(self, policy: ConcavePolicy, targets: Targets, run: Run) -> Candidate:
        objection = targets.objection
        if not len(targets.taught.states):
            objection = objection or "no query found a better action than the offline policy's"
        elif objection is None or not self.config.guard:
            run(fit := DistillationFit(policy, self.config, self.seed, targets))
            verdict = check_on_log(fit.policy, self.offline, targets.check, targets.metrics)
            return fit.policy, verdict
        return policy, Verdict(False, objection, targets.metrics)
