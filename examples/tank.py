"""A water tank, standing in for a real plant. As a script, it writes its operators' log.

    python examples/tank.py log.csv

A valve from 0 to 100 lets water in, and users draw it off. The level should stay at 500 mm.
"""

import csv
import sys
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


def write_log(path: str, shifts: int = 200) -> None:
    """The operators correct the level slowly, and by feel."""
    with Path(path).open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["shift", "level", "demand", "valve", "reward"])
        for shift in range(shifts):
            tank = Tank(shift)
            for _ in range(SHIFT):
                level, demand = tank.observe()
                valve = 35 + 0.2 * (TARGET - level) + tank.random.uniform(-35, 35)
                valve = round(min(max(valve, 0), 100), 1)
                table.writerow([shift, level, demand, valve, tank.step(valve)])


if __name__ == "__main__":
    write_log(sys.argv[1])
