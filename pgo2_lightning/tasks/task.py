"""What a run needs to know about the system it controls."""

from typing import Any, NamedTuple

import gymnasium as gym

from pgo2_lightning.data.spaces import ActionSpace
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.errors import UserError


class Start(NamedTuple):
    """The arguments of one evaluation episode's `reset`."""

    seed: int
    options: dict[str, Any] | None = None


class Reference(NamedTuple):
    """The mean returns that score 0 and 100."""

    random: float
    expert: float

    def score(self, mean_return: float) -> float:
        return 100 * (mean_return - self.random) / (self.expert - self.random)


class Task:
    space: ActionSpace
    has_env = True
    state_size: int | None = None  # the environment's, to check a log against

    def make_env(self) -> gym.Env:
        """A fresh environment whose plain `reset` gives the start of a query episode."""
        raise NotImplementedError

    def starts(self) -> dict[str, list[Start]]:
        """Named sets of evaluation starts. The first gives the run's headline figures."""
        raise NotImplementedError

    def reference(self, starts: list[Start]) -> Reference | None:
        return None

    def make_log(self) -> Transitions:
        raise UserError("This task has no log of its own. Give one with data.path=FILE.")
