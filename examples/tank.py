"""A water tank, standing in for a real plant. As a script, it writes its operators' log.

    python examples/tank.py log.csv

A valve from 0 to 100 lets water in, and users draw it off. The level should stay at 500 mm.
"""

import csv
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

TARGET = 500.0
SHIFT = 50  # steps in one episode of the log


class Tank:
    """`flow` is the rise in level, in mm a step, for each point of the valve."""

    def __init__(self, seed: int, flow: float = 1.0) -> None:
        self.random = np.random.default_rng(seed)
        self.flow = flow
        self.level = self.random.uniform(420, 580)
        self.demand = self.random.uniform(25, 45)

    def observe(self) -> list[float]:
        return [round(self.level, 1), round(self.demand, 1)]

    def step(self, valve: float) -> float:
        """Move on by one step, and return its reward: minus the distance from the target."""
        drained = self.demand * (self.level / TARGET) ** 0.5
        self.level += self.flow * valve - drained + self.random.normal(0, 1)
        self.demand += 0.1 * (35 - self.demand) + self.random.normal(0, 2)
        return round(-abs(self.level - TARGET), 1)


def mean_miss(act: Callable[[np.ndarray], np.ndarray], flow: float) -> float:
    """How far a policy, which takes a batch of observations, leaves 20 tanks from the target."""
    tanks, rewards = [Tank(seed, flow) for seed in range(1000, 1020)], []
    for _ in range(SHIFT):
        valves = act(np.array([tank.observe() for tank in tanks], dtype=np.float32))
        rewards += [tank.step(float(valve[0])) for tank, valve in zip(tanks, valves, strict=True)]
    return -float(np.mean(rewards))


def write_log(path: str, shifts: int = 200) -> None:
    """The operators correct the level slowly, and by feel."""
    with Path(path).open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["episode", "obs_level", "obs_demand", "action", "reward"])
        for shift in range(shifts):
            tank = Tank(shift)
            for _ in range(SHIFT):
                level, demand = tank.observe()
                valve = 35 + 0.2 * (TARGET - level) + tank.random.uniform(-35, 35)
                valve = round(min(max(valve, 0), 100), 1)
                table.writerow([shift, level, demand, valve, tank.step(valve)])


if __name__ == "__main__":
    write_log(sys.argv[1])
