"""A user's environments. Each step adds a line to steps.txt in the working directory."""

import os
import socket
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Tank(gym.Env):
    """Noisy, with an inflow that no observation shows and that outlasts each episode."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = spaces.Box(0, 100, (1,), np.float32)

    def __init__(self, broken_at=None):
        self.inflow, self.steps, self.broken_at = 0.0, 0, broken_at

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level = self.np_random.uniform(-1, 1)
        return np.float32([self.level, 0]), {}

    def step(self, action):
        tally(action)
        self.steps += 1
        self.inflow = 0.9 * self.inflow + self.np_random.normal(0, 0.05)
        change = self.inflow + (50 - float(action[0])) / 200
        self.level += change
        jitter = np.random.normal(0, 0.01)  # noqa: NPY002
        reward = np.nan if self.steps == self.broken_at else jitter - self.level**2
        return np.float32([self.level, change]), reward, False, False, {}


class WiredTank(Tank):
    """Holds a socket, never connected, as one that drives hardware would."""

    def __init__(self):
        super().__init__()
        self.wire = socket.socket()

    def close(self):
        self.wire.close()


class CountedTank(Tank):
    """Notes everything that is done to it in touches.txt."""

    def __init__(self, fails_at=None):
        super().__init__()
        self.fails_at = fails_at
        self.note("make")

    def note(self, what):
        with Path("touches.txt").open("a") as file:
            file.write(f"{what}\n")

    def reset(self, *, seed=None, options=None):
        self.note("reset")
        return super().reset(seed=seed)

    def step(self, action):
        self.note("step")
        reading, *rest = super().step(action)
        return reading - 9999 * (self.steps == self.fails_at), *rest

    def close(self):
        self.note("close")

    def save_state(self):
        self.note("save")

    def load_state(self, state):
        self.note("load")


class DictTank(Tank):
    observation_space = spaces.Dict(
        [("valve_open", spaces.Discrete(2)), ("sensors", Tank.observation_space)]
    )

    def reset(self, *, seed=None, options=None):
        return {"valve_open": 0, "sensors": super().reset(seed=seed)[0]}, {}

    def step(self, action):
        sensors, *rest = super().step(action)
        return {"valve_open": int(action[0] > 50), "sensors": sensors}, *rest


class GearedTank(Tank):
    """Discrete actions in states that never recur."""

    action_space = spaces.Discrete(3, start=5)

    def step(self, action):
        assert self.action_space.contains(action)
        return super().step([(action - 5) * 50])


class Corridor(gym.Env):
    """Finite and deterministic: 1 goes left, 2 stays, 3 goes right, toward the goal."""

    observation_space = spaces.Discrete(8, start=10)
    action_space = spaces.Discrete(3, start=1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = int(self.np_random.integers(10, 15))
        return self.place, {}

    def step(self, action):
        assert self.action_space.contains(action)
        tally(action)
        self.place = max(self.place + int(action) - 2, 10)
        return self.place, -1.0, self.place == 17, False, {}


def tally(action):
    with Path("steps.txt").open("a") as file:
        file.write(f"{os.environ.get('RANK', 0)} {np.ravel(action).tolist()}\n")


for kind in (Tank, WiredTank, CountedTank, DictTank, GearedTank, Corridor):
    gym.register(f"{kind.__name__}-v0", kind, max_episode_steps=9)
