"""A user's own system: a log, and either a Gymnasium environment or just its action space."""

from math import prod
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from pgo2_lightning.data.codebook import Codebook
from pgo2_lightning.data.concerns import refuse_doubtful
from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.spaces import ActionSpace, BoxActions, DiscreteActions, space_of, widened
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.errors import UserError
from pgo2_lightning.tasks.config import TaskConfig
from pgo2_lightning.tasks.dict_order import as_row, logged_order, own_order
from pgo2_lightning.tasks.task import Start, Task

if TYPE_CHECKING:
    from pgo2_lightning.data.loading import Source

# Some environments write float32's largest number for "no bound".
_LARGEST_BOUND = 1e30
_MOST_ACTIONS = 100_000


class CustomTask(Task):
    """The environment may drive real equipment, so the one that is inspected is the one queried.

    Given a run's `spaces`, it keeps that run's numbers and columns, and inspects none.
    """

    def __init__(
        self,
        config: TaskConfig,
        first_seed: int,
        episodes: int,
        data: DataConfig | None = None,
        spaces: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(config, first_seed, data)
        self.has_env = config.env_id is not None
        self.seeds = range(first_seed, first_seed + episodes)
        stated = stated_space(config)
        self._order: list[int] | None = None  # of the log's columns; see `dict_order`
        self._spare: gym.Env | None = None
        self._recalled = spaces is not None
        self.codebook = Codebook.from_dict((spaces or {}).get("codebook"))
        if spaces is not None:
            self.space = space_of(spaces["actions"])
            self.state_size = int(np.prod(spaces["observation_shape"]))
            self._order = spaces.get("observation_order", [*range(self.state_size)])
        elif self.has_env:
            env = self.make_env()
            self._spare, self._observed = env.env, env.env.observation_space
            self.state_size = int(np.prod(env.observation_space.shape or ()))
            if len(_counts(config)) > 1:
                raise UserError("Several discrete actions cannot be used with task.env_id.")
            width = int(np.prod(env.action_space.shape or ()))
            self.space = _space_of(env.action_space) if stated is None else widened(stated, width)
            _check_within(self.space, env.action_space)
        elif stated is not None:
            self.space = stated  # else the actions must be text, and `read_log` counts them

    def read_log(self, source: "Source | None" = None) -> Transitions:
        from pgo2_lightning.data.loading import load_configured  # which brings in pandas

        if self._recalled or self.has_env:
            # An environment speaks in numbers, so its log must too.
            rewardless = not self.needs_reward
            log = load_configured(self.data, self.space, rewardless, self.codebook, source)
        else:
            log, self.space = read_stated(self.config, self.data, not self.needs_reward, source)
        self.codebook = log.codebook
        refuse_doubtful(log, self.space, self.data.columns)
        if self.has_env and not self._recalled:
            self._order = logged_order(self._observed, log)
        return log

    def settled(self) -> dict[str, Any]:
        as_sorted = self._order is None or self._order == sorted(self._order)
        found: dict[str, Any] = {} if as_sorted else {"observation_order": self._order}
        return found | ({"codebook": self.codebook.to_dict()} if self.codebook else {})

    def make_env(self) -> "_AsLogged":
        assert self.config.env_id is not None
        env, self._spare = self._spare, None
        try:
            env = gym.make(self.config.env_id, **self.config.env_kwargs) if env is None else env
        except (gym.error.Error, ImportError, TypeError) as error:
            raise UserError(f"task.env_id={self.config.env_id}: {error}") from error
        if self._recalled:
            _check_within(self.space, env.action_space)
            if (size := len(own_order(env.observation_space))) != self.state_size:
                raise UserError(
                    f"The run has {self.state_size} observation columns, and the environment's "
                    f"observations have {size}."
                )
        return _AsLogged(env, self._order)

    def close(self) -> None:
        if self._spare is not None:
            self.make_env().close()

    def starts(self) -> dict[str, list[Start]]:
        return (
            {"resets": [Start(seed) for seed in self.seeds]} if self.has_env and self.seeds else {}
        )


class GivenEnvironment(Task):
    """One that the caller made, checked against a log."""

    def __init__(self, env: gym.Env, log: Transitions, space: ActionSpace) -> None:
        _check_within(space, env.action_space)
        if (size := len(own_order(env.observation_space))) != log.observations[0].size:
            raise UserError(
                f"The log has {log.observations[0].size} observation columns, and the "
                f"environment's observations have {size}."
            )
        self.space, self._env = space, _AsLogged(env, logged_order(env.observation_space, log))

    def make_env(self) -> gym.Env:
        return self._env


class _AsLogged(gym.ObservationWrapper):
    """Observations as a log holds them, in one float32 row; actions as the environment wants."""

    def __init__(self, env: gym.Env, order: list[int] | None) -> None:
        super().__init__(env)
        order = own_order(env.observation_space) if order is None else order
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (len(order),), np.float32)
        self._order = None if order == sorted(order) else order

    def observation(self, observation: object) -> np.ndarray:
        return as_row(observation, self._order)

    def step(self, action: object) -> tuple:
        space = self.action_space
        if isinstance(space, gym.spaces.Box):
            values = np.reshape(np.asarray(action), space.shape)
            whole = np.issubdtype(space.dtype, np.integer)
            action = (values.round() if whole else values).astype(space.dtype)
        else:
            action = np.asarray(action).item()
        observation, reward, *rest = super().step(action)
        return observation, np.asarray(reward, dtype=float).item(), *rest


def _space_of(space: gym.Space) -> ActionSpace:
    if isinstance(space, gym.spaces.Discrete):
        return DiscreteActions(int(space.n), int(space.start))
    if not isinstance(space, gym.spaces.Box):
        raise UserError(f"Actions must be a Box or Discrete, and this environment's are {space}.")
    if not (np.abs([space.low, space.high]) <= _LARGEST_BOUND).all():
        raise UserError(
            "This environment's actions are unbounded. Set task.action_low and task.action_high."
        )
    return BoxActions(tuple(space.low.ravel().tolist()), tuple(space.high.ravel().tolist()))


def _check_within(ours: ActionSpace, theirs: gym.Space) -> None:
    """Stated limits may narrow an environment's actions, and no more."""
    if isinstance(ours, DiscreteActions):
        ends = ours.start, ours.start + ours.count - 1
        if not (isinstance(theirs, gym.spaces.Discrete) and all(map(theirs.contains, ends))):
            raise UserError(f"task.action_count does not fit the environment's actions, {theirs}.")
    elif not (
        isinstance(theirs, gym.spaces.Box)
        and theirs.low.size == len(ours.low)
        and (theirs.low.ravel().astype(np.float32) <= np.array(ours.low, np.float32)).all()
        and (theirs.high.ravel().astype(np.float32) >= np.array(ours.high, np.float32)).all()
    ):
        raise UserError(
            f"task.action_low and task.action_high do not fit the environment's actions, {theirs}."
        )


def read_stated(
    config: TaskConfig, data: DataConfig, rewardless: bool, source: "Source | None" = None
) -> tuple[Transitions, ActionSpace]:
    """The log of a system with no environment, and its actions as settings and log show them."""
    from pgo2_lightning.data.loading import load_configured, load_numbered

    space = stated_space(config)
    if isinstance(space, BoxActions):
        log = load_configured(data, space, rewardless, source=source)
        return log, widened(space, len(log.action_names))
    counts = _counts(config)
    starts = [int(low) for low in np.resize(config.action_low or [], len(counts))]
    return load_numbered(data, counts, starts if config.action_low else (), rewardless, source)


def with_stated_actions(
    log: Transitions, low: Any, high: Any, count: Any
) -> tuple[Transitions, ActionSpace]:
    """A log that is already read, as `task.action_*` would have read it; and its action space."""
    low, high, count = (x if x is None else np.ravel(x).tolist() for x in (low, high, count))
    if low is None and high is None and count is None:
        if log.codebook.codes_actions:
            space: ActionSpace = DiscreteActions(len(log.codebook.action_values))
        else:
            raise UserError(
                "Say what the actions may be: action_low and action_high, or action_count."
            )
    else:
        stated = TaskConfig(action_low=low, action_high=high, action_count=count)
        log, space = read_stated(stated, DataConfig(), rewardless=True, source=log)
    if log.settings is not None:  # arrays of the caller's own making are taken as they are
        refuse_doubtful(log, space, log.settings.columns)
    return log, space


def stated_space(config: TaskConfig) -> ActionSpace | None:
    """As far as the settings say. Several discrete actions are one, numbered from 0."""
    low, high = config.action_low, config.action_high
    if counts := _counts(config):
        if high is not None:
            raise UserError("Set task.action_count, or task.action_low and action_high; not both.")
        if not all(1 <= count <= _MOST_ACTIONS for count in counts):
            raise UserError(f"task.action_count must be from 1 to {_MOST_ACTIONS:,}, not {counts}.")
        if low is not None and (len(low) not in (1, len(counts)) or np.mod(low, 1).any()):
            raise UserError("With task.action_count, task.action_low is one whole number for each.")
        return DiscreteActions(prod(counts), int(low[0]) if low and len(counts) == 1 else 0)
    if low is None and high is None:
        return None
    if not low or not high or (len(low) != len(high) and 1 not in (len(low), len(high))):
        raise UserError(
            "task.action_low and task.action_high each need one number, or one per action."
        )
    ends = np.array(np.broadcast_arrays(low, high), dtype=float)
    if not ((np.abs(ends) <= _LARGEST_BOUND).all() and np.less(*ends).all()):
        raise UserError(
            f"task.action_low {low} must be below task.action_high {high}, "
            f"and both within ±{_LARGEST_BOUND:g}."
        )
    return BoxActions(*map(tuple, ends.tolist()))


def _counts(config: TaskConfig) -> list[int]:
    return [] if config.action_count is None else np.ravel(config.action_count).tolist()
