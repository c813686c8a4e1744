"""A user's own system: a log, and either a Gymnasium environment or just its action space."""

from typing import Any

import gymnasium as gym
import numpy as np

from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.doubts import refuse_doubtful
from pgo2_lightning.data.loading import load_numbered
from pgo2_lightning.data.spaces import ActionSpace, BoxActions, DiscreteActions, space_of
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.errors import UserError
from pgo2_lightning.tasks.config import TaskConfig
from pgo2_lightning.tasks.dict_order import logged_order, own_order
from pgo2_lightning.tasks.task import Start, Task

# Some environments write float32's largest number for "no bound".
_LARGEST_BOUND = 1e30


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
        if spaces is not None:
            self.space = space_of(spaces["actions"])
            self.state_size = int(np.prod(spaces["observation_shape"]))
            self._order = spaces.get("observation_order", [*range(self.state_size)])
        elif self.has_env:
            env = self.make_env()
            self._spare, self._observed = env.env, env.env.observation_space
            self.state_size = int(np.prod(env.observation_space.shape or ()))
            self.space = _space_of(env.action_space) if stated is None else stated
            _check_within(self.space, env.action_space)
        elif stated is not None:
            self.space = stated
        else:
            raise UserError(
                "task=custom needs task.env_id, or task.action_low and task.action_high, "
                "or task.action_count."
            )

    def read_log(self) -> Transitions:
        count = open_count(self.config)
        if count is None or self._recalled:
            log = super().read_log()
        else:
            log, self.space = load_numbered(self.data, count)
        refuse_doubtful(log, self.data.columns)
        if self.has_env and not self._recalled:
            self._order = logged_order(self._observed, log)
        return log

    def settled(self) -> dict[str, Any]:
        as_sorted = self._order is None or self._order == sorted(self._order)
        return {} if as_sorted else {"observation_order": self._order}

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


class _AsLogged(gym.ObservationWrapper):
    """Observations as a log holds them, in one float32 row; actions as the environment wants."""

    def __init__(self, env: gym.Env, order: list[int] | None) -> None:
        super().__init__(env)
        order = own_order(env.observation_space) if order is None else order
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (len(order),), np.float32)
        self._order = None if order == sorted(order) else np.array(order)

    def observation(self, observation: object) -> np.ndarray:
        row = _sorted_row(observation)
        return row if self._order is None else row[self._order]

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


def _sorted_row(observation: object) -> np.ndarray:
    if isinstance(observation, dict):
        observation = tuple(observation[key] for key in sorted(observation))
    if isinstance(observation, tuple):
        return np.concatenate([_sorted_row(part) for part in observation])
    return np.array(observation, dtype=np.float32).ravel()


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


def open_count(config: TaskConfig) -> int | None:
    """The number of discrete actions, if only the log can say what the first one is called."""
    return config.action_count if config.env_id is None and config.action_low is None else None


def stated_space(config: TaskConfig) -> ActionSpace | None:
    low, high = config.action_low, config.action_high
    if config.action_count is not None:
        if high is not None:
            raise UserError("Set task.action_count, or task.action_low and action_high; not both.")
        if low is not None and (len(low) != 1 or low[0] % 1):
            raise UserError("With task.action_count, task.action_low is one whole number.")
        return DiscreteActions(config.action_count, int(low[0]) if low else 0)
    if low is None and high is None:
        return None
    if not low or not high or len(low) != len(high):
        raise UserError("task.action_low and task.action_high each need one number per action.")
    if not ((np.abs([low, high]) <= _LARGEST_BOUND).all() and np.less(low, high).all()):
        raise UserError(
            f"task.action_low {low} must be below task.action_high {high}, "
            f"and both within ±{_LARGEST_BOUND:g}."
        )
    return BoxActions(tuple(low), tuple(high))
