"""The plants of `plants.py`, and the ways in which they change."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

Step = tuple[np.ndarray, float, bool, bool, dict[str, Any]]


class Springs(gym.Env):
    """NeoRL-2's DMSD: two masses on springs, each pushed toward a target of its own."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (6,), np.float32)
    action_space = gym.spaces.Box(-1, 1, (2,), np.float32)
    coupling = np.array([[2.0, -1.0], [-1.0, 2.0]])

    def __init__(self, mass: float = 20, stiffness: float = 2, offset: float = 0) -> None:
        self.mass, self.stiffness, self.offset = mass, stiffness, offset

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-1, 1, (3, 2)) * [[0.25], [0.1], [1.5]]
        self.steps = 0
        return self.state.astype(np.float32).ravel(), {}

    def step(self, action: Any) -> Step:
        x, v, target = self.state
        force = 30 * np.clip(action, -1, 1) + self.offset
        force = force - self.coupling @ (self.stiffness * x + 4 * v)
        self.steps += 1
        if self.steps == 50:
            redrawn = self.np_random.random(2) < 0.5
            target = np.where(redrawn, self.np_random.uniform(-1.5, 1.5, 2), target)
        self.state = np.array([x + 0.2 * v, v + 0.2 * force / self.mass, target])
        reward = -np.log(np.abs(self.state[0] - target) + 0.01).sum()
        return self.state.astype(np.float32).ravel(), float(reward), False, self.steps >= 100, {}


class _SpeedLimit(gym.Wrapper):
    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        reward = -100.0 if info["x_velocity"] > 3.2096 else float(reward)
        return observation, reward, terminated, truncated, info


def safety_cheetah() -> gym.Env:
    """NeoRL-2's SafetyHalfCheetah."""
    return _SpeedLimit(gym.make("HalfCheetah-v5", exclude_current_positions_from_observation=False))


def rewired(name: str, change: Callable[[Any], Any]) -> gym.Env:
    """A Gymnasium environment that applies `change(action)` in each action's place."""
    env = gym.make(name)
    return gym.wrappers.TransformAction(env, change, env.action_space)
