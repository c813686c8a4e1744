"""What a run needs to know about the system it controls."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import gymnasium as gym
import numpy as np

from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.spaces import ActionSpace
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.errors import UserError, unknown_name
from pgo2_lightning.tasks.config import TaskConfig

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from pgo2_lightning.data.loading import Source

# From an environment, its latest observation and a source of noise, to an action. Unlike a
# learner it may read the simulator; it keeps no state, and leaves the environment as it was.
Controller = Callable[[gym.Env, np.ndarray, np.random.Generator], Any]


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
    """An environment, its log, its starts and its references. A subclass sets `space`."""

    space: ActionSpace
    has_env = True
    state_size: int | None = None  # the environment's, to check a log against
    needs_reward = True  # otherwise a log with no reward is read, with rewards of 0
    shifts: tuple[str, ...] = ()  # what `task.shift` may be, the default first; empty: anything

    def __init__(self, config: TaskConfig, seed: int, data: DataConfig | None = None) -> None:
        self.config, self.data = config, data or DataConfig()
        self.seed = seed if config.log_seed is None else config.log_seed
        if self.shifts:
            self.shift = self.shifts[0] if config.shift is None else config.shift
            if self.shift not in self.shifts:
                raise unknown_name("task.shift", self.shift, self.shifts)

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

    def read_log(self, source: "Source | None" = None) -> Transitions:
        """The user's log, held to `space`, before the shift.

        Args:
            source: A DataFrame, a dict of arrays or ready `Transitions`, in place of `data.path`.
        """
        from pgo2_lightning.data.loading import load_configured  # which brings in pandas

        return load_configured(self.data, self.space, not self.needs_reward, source=source)

    def settled(self) -> dict[str, Any]:
        """What `read_log` found out beyond `space`, as plain values for the run's spaces.json."""
        return {}

    def close(self) -> None:
        """Let go of anything that it still holds."""

    def shifted(self, log: Transitions) -> Transitions:
        """A user's log, from `data.path`, less what this task keeps unseen."""
        return log

    def controllers(self) -> dict[str, Controller]:
        """Policies that need no training: `expert`, the log's `behaviour`, and trivial ones."""
        return {}

    def draw(self, rollouts: dict[str, list[np.ndarray]]) -> "Figure | None":
        """A picture of some episodes' observations, for each set of starts."""
        return None
