"""A heated tank whose steam valve acts two minutes late. As a script, it writes its PI loop's log.

python examples/heated_tank.py log.csv
"""

import csv
import sys
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

EPISODE = 240  # minutes
SETPOINTS = 60.0, 65.0, 70.0
COLUMNS = "temperature", "setpoint", "flow"
# What `pgo2 train` needs to know of the log.
SETTINGS = (
    "task=custom",
    "task.action_low=0",
    "task.action_high=100",
    f"data.columns.observations=[{','.join(COLUMNS)}]",
    "data.columns.actions=[valve]",
)


class HeatedTank(gym.Env):
    """Fouling lowers `gain`. A `setpoint` replaces the usual ones, which change now and then."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,), np.float32)
    action_space = gym.spaces.Box(0, 100, (1,), np.float32)

    def __init__(self, gain: float = 1.0, setpoint: float | None = None) -> None:
        self.gain = gain
        self.setpoints = SETPOINTS if setpoint is None else (setpoint,)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.temperature, self.flow = self.np_random.normal(60, 2), 10.0
        self.setpoint = self.np_random.choice(self.setpoints)
        self.valves, self.minute = [45.0, 45.0], 0
        return self._measure(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        random = self.np_random
        self.valves.append(float(np.clip(action, 0, 100).item()))
        heat = self.flow / 10 * (20 - self.temperature) + 0.9 * self.gain * self.valves.pop(0)
        self.temperature += heat / 8 + random.normal(0, 0.05)
        self.flow = min(max(self.flow + 0.05 * (10 - self.flow) + random.normal(0, 0.35), 6), 14)
        if random.random() < 1 / 90:
            self.setpoint = random.choice(self.setpoints)
        self.minute += 1
        reading = self._measure()
        return reading, -abs(float(reading[0] - reading[1])), False, self.minute >= EPISODE, {}

    def _measure(self) -> np.ndarray:
        measured = self.temperature + self.np_random.normal(0, 0.15)
        return np.array([measured, self.setpoint, self.flow], dtype=np.float32)


class PILoop:
    """One episode of the plant's own controller. An operator sometimes holds its output."""

    def __init__(self, random: np.random.Generator) -> None:
        self.random, self.integral = random, 45.0
        self.manual, self.held = 0, 0.0

    def __call__(self, observation: np.ndarray) -> float:
        error = float(observation[1] - observation[0])
        self.integral = min(max(self.integral + 0.12 * error, 0), 100)
        valve = self.integral + 1.2 * error
        if not self.manual and self.random.random() < 1 / 300:
            self.manual = int(self.random.integers(5, 30))
            self.held = valve + self.random.normal(0, 10)
        if self.manual:
            self.manual, valve = self.manual - 1, self.held
        return min(max(valve, 0), 100)


def write_log(path: str | Path, seed: int = 0, episodes: int = 180, gain: float = 1.0) -> None:
    """By default, thirty days."""
    tank, random = HeatedTank(gain), np.random.default_rng([seed, 1])
    with Path(path).open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["episode", *COLUMNS, "valve", "reward"])
        for episode in range(episodes):
            observation, loop = tank.reset(seed=int(random.integers(2**31)))[0], PILoop(random)
            for _ in range(EPISODE):
                valve = loop(observation)
                following, reward, *_ = tank.step(valve)
                table.writerow([episode, *(f"{x:.3f}" for x in (*observation, valve, reward))])
                observation = following


if __name__ == "__main__":
    write_log(sys.argv[1])
