"""Rolling a policy out in a Gymnasium environment to make a log."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from itertools import count
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

from pgo2_lightning.errors import UserError
from pgo2_lightning.tasks.dict_order import own_order
from pgo2_lightning.tasks.writers import Episode

Actor = Callable[[Any], Any]


def record_episodes(
    env: gym.Env,
    actor: Actor | None,
    *,
    steps: int | None = None,
    episodes: int | None = None,
    noise: float = 0.0,
    seed: int = 0,
) -> Iterator[Episode]:
    """Episodes until either limit is met; one that `steps` cuts short is marked truncated.

    No actor means uniformly random actions. For a box, `noise` is the standard deviation of
    Gaussian noise as a share of half the range; otherwise, the chance of a random action.
    """
    for space in (env.observation_space, env.action_space):
        own_order(space)  # refuses all but arrays, and dicts and tuples of them
    if noise > 1 and not isinstance(env.action_space, spaces.Box):
        raise UserError("With discrete actions, the noise is a chance, and so at most 1.")
    # Equal seeds would give the starts, the random actions and the noise the same numbers.
    action_seed, noise_seed = np.random.SeedSequence(seed, spawn_key=(1,)).generate_state(2)
    env.action_space.seed(int(action_seed))
    generator = np.random.default_rng(noise_seed)

    taken = 0
    for index in count() if episodes is None else range(episodes):
        if taken == steps:
            return
        observation, _ = env.reset(seed=seed if index == 0 else None)
        # An environment or an actor may write to the same array again.
        observations, actions, outcomes = [deepcopy(observation)], [], []
        terminated = truncated = False
        while not (terminated or truncated):
            action = _choose(actor, observation, env.action_space, noise, generator)
            actions.append(deepcopy(action))
            observation, reward, terminated, truncated, _ = env.step(action)
            taken += 1
            truncated = truncated or (taken == steps and not terminated)
            observations.append(deepcopy(observation))
            outcomes.append((np.asarray(reward, float).item(), bool(terminated), bool(truncated)))
        yield Episode(
            _batch(env.observation_space, observations),
            _batch(env.action_space, actions),
            *map(np.array, zip(*outcomes, strict=True)),
        )


def _choose(
    actor: Actor | None,
    observation: Any,
    space: gym.Space,
    noise: float,
    generator: np.random.Generator,
) -> Any:
    if actor is None or (not isinstance(space, spaces.Box) and generator.random() < noise):
        return space.sample()
    proposed = actor(observation)
    try:
        action = _as_member(proposed, space, noise, generator)
    except (TypeError, ValueError):
        action = None
    if action is None or not space.contains(action):
        raise UserError(f"The policy returned {proposed!r}, which is not an action of {space}.")
    return action


def _as_member(action: Any, space: gym.Space, noise: float, generator: np.random.Generator) -> Any:
    if isinstance(space, spaces.Discrete):
        number = np.asarray(action).item()
        return int(number) if float(number).is_integer() else None
    if not isinstance(space, spaces.Box):
        return action
    values = np.asarray(action, dtype=np.float64).reshape(space.shape)
    if not np.isfinite(values).all():
        return None
    if noise:
        half = (space.high.astype(np.float64) - space.low) / 2
        values = values + generator.normal(0, noise * np.where(np.isfinite(half), half, 1))
    if space.dtype is not None and space.dtype.kind != "f":
        values = np.round(values)
    return np.clip(values, space.low, space.high).astype(space.dtype)


def _batch(space: gym.Space, items: list[Any]) -> Any:
    batch: Any = create_empty_array(space, len(items))
    try:
        return concatenate(space, items, batch)
    except (TypeError, ValueError, KeyError) as error:
        raise UserError(f"The environment's values do not fit its {space}: {error}") from error
