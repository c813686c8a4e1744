"""A day of voltage control: each hour, nudge eight plants' setpoints."""

from typing import Any

import gymnasium as gym
import numpy as np

from pgo2_lightning.errors import UserError
from pgo2_lightning.tasks.power_network import (
    BUSES,
    PLANTS,
    ZONES,
    Flow,
    Network,
    hourly_loads,
    shared_network,
)

HORIZON = 24
TARGET = 1.03  # pu, as are the next two
LOWEST, HIGHEST = 0.97, 1.10
STRIDE = 0.01  # what an action of 1 adds to a setpoint
COLLAPSE = 10.0  # the cost of each hour that a failed solve leaves of the day

# The parts of an observation.
VOLTAGES = slice(0, BUSES)
LOADS = slice(BUSES, BUSES + len(ZONES))
SETPOINTS = slice(LOADS.stop, LOADS.stop + len(PLANTS))

State = dict[str, Any]


def readings(flow: Flow) -> np.ndarray:
    return np.concatenate([np.abs(flow.phasors), flow.reactive])


def bands(network: Network) -> np.ndarray:
    """The lowest and the highest of each reading that cost nothing."""
    return np.hstack([np.full((2, BUSES), TARGET), network.reactive_limits])


def excess(values: np.ndarray, limits: np.ndarray) -> np.ndarray:
    return values - np.minimum(np.maximum(values, limits[0]), limits[1])


class PowerEnv(gym.Env):
    """Starts at `options`' `day`, `setpoints` and `outage`, or else at `start`'s.

    Nothing in it is random. A step moves the setpoints, and solves for the next hour's loads.
    """

    setpoints: np.ndarray

    def __init__(self, start: State) -> None:
        sizes = BUSES, len(ZONES), len(PLANTS)
        low, high = np.repeat(
            np.array([[0, 0, LOWEST], [2, 2000, HIGHEST]], np.float32), sizes, axis=1
        )
        self.observation_space = gym.spaces.Box(low, high)
        self.action_space = gym.spaces.Box(-1, 1, (len(PLANTS),), np.float32)
        self.start = start

    @property
    def network(self) -> Network:
        return shared_network(self.outage)

    @property
    def loads(self) -> np.ndarray:
        year = hourly_loads()
        return year[(HORIZON * self.day + self.hour) % len(year)]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.load_state(self.start | (options or {}) | {"hour": 0})
        if (flow := self.network.solve(self.loads, self.setpoints)) is None:
            raise UserError(f"The power flow has no solution at this start: {self.save_state()}.")
        return self._observe(np.abs(flow.phasors)), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        moved = self.setpoints + STRIDE * np.clip(np.asarray(action, np.float64), -1, 1)
        self.setpoints = moved.clip(LOWEST, HIGHEST).astype(np.float32)
        self.hour += 1
        if (flow := self.network.solve(self.loads, self.setpoints)) is None:
            blackout = self._observe(np.zeros(BUSES))
            return blackout, -COLLAPSE * (HORIZON - self.hour + 1), True, False, {}
        values = readings(flow)
        cost = float(np.linalg.norm(excess(values, bands(self.network))))
        return self._observe(values[VOLTAGES]), -cost, False, self.hour >= HORIZON, {}

    def save_state(self) -> State:
        setpoints = self.setpoints.tolist()
        return {"day": self.day, "hour": self.hour, "setpoints": setpoints, "outage": self.outage}

    def load_state(self, state: State) -> None:
        self.day, self.hour, self.outage = state["day"], state["hour"], state["outage"]
        self.setpoints = np.array(state["setpoints"], np.float32)  # the solver's own precision

    def _observe(self, voltages: np.ndarray) -> np.ndarray:
        return np.concatenate([voltages, self.loads, self.setpoints], dtype=np.float32)
