"""What the query callback and a campaign drive, whichever method is learning."""

import hashlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.policies.tensor_files import read_tensors, write_tensors
from pgo2_lightning.queries.acceptance import Verdict
from pgo2_lightning.queries.config import OnlineConfig
from pgo2_lightning.queries.final_fit import FinalFit, Run
from pgo2_lightning.queries.journal import Query

FORMAT = 2


class Proposal(NamedTuple):
    action: list[float] | int  # in the user's units
    anchor_row: int | None
    anchor_distance: float | None
    lower_bound: float | None  # on that distance
    unusualness: float  # of the state: 0 in the thick of the log, 1 beyond every logged row
    safe: bool | None = None  # for the limits on observations, if there are any


class Learner:
    """Its state is a function of the offline phase, the queries and the seed alone.

    So `propose` and `prefers_reset` change nothing, and a checkpoint only saves time.
    """

    def __init__(self, policy: Policy, log: Transitions, config: OnlineConfig, seed: int) -> None:
        self.policy, self.log, self.config, self.seed = policy, log, config, seed
        self.queries: list[Query] = []
        self.asked = Batch.of(log, policy.units, np.arange(1))[:0]
        self.learned = 0  # from how many of the queries
        self.supposed = 0

    @property
    def steps(self) -> int:
        """Gradient steps since the offline phase."""
        raise NotImplementedError

    @property
    def proposes_by_learning(self) -> bool:
        """False if a proposal is the same whether or not `learn` has caught up."""
        return True

    def propose(
        self,
        observation: np.ndarray,
        low: np.ndarray | None = None,
        high: np.ndarray | None = None,
        allowed: list[int] | None = None,
    ) -> Proposal:
        """The next query's action, within any limits given, which must lie inside the space."""
        raise NotImplementedError

    def prefers_reset(self, observation: np.ndarray) -> bool:
        """Whether going back to where this episode began would serve better than going on."""
        return False

    def visit(self, observation: np.ndarray) -> None:
        """The system has been in this state, though nothing was asked there."""

    def suppose(self, observation: np.ndarray, action: list[float] | int) -> None:
        """That query has been proposed, so the next proposal should ask something else."""
        self.supposed += 1

    def observe(self, later: Transitions, told_before: int) -> None:
        """Rows of a later log, which came after the query of that number."""

    def record(self, query: Query) -> None:
        units = self.policy.units
        self.queries.append(query)
        self.asked = self.asked + Batch(
            units.state_of(query.observation),
            units.action_of([query.action if query.label is None else query.label]),
            units.mean.new_tensor([query.reward]),
            units.state_of(query.next_observation),
            torch.tensor([query.terminated], device=units.mean.device),
            torch.tensor([len(self.log) + len(self.asked)], device=units.mean.device),
        )

    def learn(self) -> dict[str, Tensor]:
        """Learn from the first recorded query that it has not yet learned from."""
        raise NotImplementedError

    def finalise(
        self, run: Run = FinalFit.run, current: Policy | None = None, new_limits: bool = False
    ) -> tuple[Policy, Verdict]:
        """The adapted policy, and whether it should replace `current`, or else the offline one.

        With `new_limits`, that was trained under others than those that the learner's policy has.
        """
        raise NotImplementedError

    def state(self) -> dict[str, Any]:
        """What `learn` changes, as tensors and plain values."""
        raise NotImplementedError

    def load_state(self, state: dict[str, Any]) -> None:
        raise NotImplementedError

    def save(self, path: Path) -> None:
        progress = {"learned": self.learned, "queries": self._fingerprint(self.learned)}
        write_tensors(path, {"format": FORMAT, **progress, **self.state()})

    def restore(self, path: Path) -> None:
        """On a new learner, skip what a checkpoint has learned, if it was these same queries."""
        if not path.exists():
            return
        content = read_tensors(path, FORMAT)
        if content["queries"] == self._fingerprint(content["learned"]):
            self.learned = content["learned"]
            self.load_state(content)

    def _fingerprint(self, count: int) -> str:
        return hashlib.sha256(repr(self.queries[:count]).encode()).hexdigest()
