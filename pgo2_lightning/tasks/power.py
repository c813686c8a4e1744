"""Voltage control on a 200-bus grid: a log of ordinary days, and starts on days that are not.

The paper names the grid and defines no task, so this one is ours. Each hour, an action moves eight
plants' voltage setpoints. The cost is the norm of the voltages' errors and of the reactive-limit
violations. The expert solves the current hour, so a policy that looks ahead can pass it. `peak`
starts on the 36 days of highest load, `low` adds setpoints under 1.00 pu, and `outage` also opens
a line. Tests hold the voltages to PYPOWER's.
"""

from functools import partial
from importlib.metadata import version
from itertools import count
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure

from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.spaces import BoxActions
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.errors import UserError
from pgo2_lightning.tasks.config import TaskConfig
from pgo2_lightning.tasks.deletion import delete_rows
from pgo2_lightning.tasks.generation import cached, measured_reference, record
from pgo2_lightning.tasks.power_network import (
    BUSES,
    PLANTS,
    ZONES,
    Flow,
    Network,
    hourly_loads,
    shared_network,
)
from pgo2_lightning.tasks.task import Controller, Reference, Start, Task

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


RANDOM_SHARE = 0.3
NOISE = 0.3  # standard deviation, in strides
_PROBE = 0.1  # in strides
_ROUNDS = 30


def expert(env: Any, observation: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The best move for this hour's loads, on the true grid made linear about its state."""
    env = env.unwrapped
    probes = STRIDE * _PROBE * np.eye(len(PLANTS) + 1, len(PLANTS), k=-1)
    flows = env.network.solve_nearby(env.loads, env.setpoints + probes)
    if None in flows:
        return all_to_nominal(env, observation, rng)
    values = np.array([readings(flow) for flow in flows])
    room = (np.array([[LOWEST], [HIGHEST]]) - env.setpoints) / STRIDE
    slopes = (values[1:] - values[0]).T / _PROBE
    move = _gauss_newton(values[0], slopes, bands(env.network), *room.clip(-1, 1))
    return move.astype(np.float32)


def _gauss_newton(
    values: np.ndarray, slopes: np.ndarray, limits: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """The move between `low` and `high` with the least ‖excess(values + slopes @ move)‖."""
    move, residual = np.zeros(len(low)), excess(values, limits)
    for _ in range(_ROUNDS):
        gradient = residual @ slopes
        free = ~np.where(gradient > 0, move <= low + 1e-6, move >= high - 1e-6)
        if np.abs(gradient[free]).max(initial=0) < 1e-8:
            break
        jacobian = slopes[residual != 0][:, free]
        step = np.zeros(len(move))
        step[free] = np.linalg.solve(jacobian.T @ jacobian, gradient[free])
        # A full step may cross a bound or a reactive limit, so shorter ones compete with it.
        trials = (move - 0.5 ** np.arange(16)[:, None] * step).clip(low, high)
        residuals = excess(values + trials @ slopes.T, limits)
        best = np.square(residuals).sum(axis=1).argmin()
        move, residual = trials[best], residuals[best]
    return move


def uniform(env: Any, observation: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return rng.uniform(-1, 1, len(PLANTS)).astype(np.float32)


def behaviour(env: Any, observation: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if rng.random() < RANDOM_SHARE:
        return uniform(env, observation, rng)
    noisy = expert(env, observation, rng) + rng.normal(0, NOISE, len(PLANTS))
    return noisy.clip(-1, 1).astype(np.float32)


def all_to_nominal(env: Any, observation: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Head for 1.04 pu, the setpoint of every unit in the published case."""
    return ((1.04 - observation[SETPOINTS]) / STRIDE).clip(-1, 1)


class _Level(NamedTuple):
    peak_day: bool
    setpoints: tuple[float, float]  # each starts uniformly between these
    outage: bool


_USUAL, _LOW = (1.02, 1.06), (0.97, 1.00)
# The default comes first. The log's days are those of `none`.
SHIFTS = {
    "outage": _Level(True, _LOW, True),
    "low": _Level(True, _LOW, False),
    "peak": _Level(True, _USUAL, False),
    "none": _Level(False, _USUAL, False),
}
_RECIPE = 1
_LOG_ROWS = 1000 * HORIZON
_PEAK_DAYS = 36
_STARTS = 20
_RANDOM_EPISODES = 5  # for each start
_NAMES: dict[str, Any] = {
    "observation_names": (
        *(f"voltage_{bus + 1}" for bus in range(BUSES)),
        *(f"load_{zone}" for zone in ZONES),
        *(f"setpoint_{buses[0]}" for buses in PLANTS),
    ),
    "action_names": tuple(f"move_{buses[0]}" for buses in PLANTS),
}


class PowerTask(Task):
    """Queries reset to the first of the unseen starts."""

    shifts = tuple(SHIFTS)

    def __init__(self, config: TaskConfig, seed: int, data: DataConfig | None = None) -> None:
        super().__init__(config, seed, data)
        self.space = BoxActions((-1.0,) * len(PLANTS), (1.0,) * len(PLANTS))
        self.state_size = SETPOINTS.stop

        peaks = hourly_loads().sum(axis=1).reshape(-1, HORIZON).max(axis=1)
        self._usual_days, self._peak_days = np.split(peaks.argsort(kind="stable"), [-_PEAK_DAYS])
        # Halfway, so that rounding in a user's file moves no hour across it.
        self._peak_load = (peaks[self._usual_days[-1]] + peaks[self._peak_days[0]]) / 2
        rng = np.random.default_rng([self.seed, 0])
        self._starts = {
            "unseen": [self._draw_start(SHIFTS[self.shift], rng) for _ in range(_STARTS)],
            "seen": [self._logged_day(episode)[0] for episode in range(_STARTS)],
        }

    def make_env(self) -> PowerEnv:
        return PowerEnv(self._starts["unseen"][0].options or {})

    def starts(self) -> dict[str, list[Start]]:
        return self._starts

    def reference(self, starts: list[Start]) -> Reference:
        """Measured from these starts: a uniform policy, and the expert."""
        recipe = {"recipe": _RECIPE, "solver": version("lightsim2grid")}
        return measured_reference(self, recipe, starts, uniform, _RANDOM_EPISODES)

    def controllers(self) -> dict[str, Controller]:
        return {
            "expert": expert,
            "behaviour": behaviour,
            "all_to_1.04": all_to_nominal,
            "do_nothing": lambda *_: np.zeros(len(PLANTS), np.float32),
        }

    def make_log(self) -> Transitions:
        rows = self.config.log_rows or _LOG_ROWS
        recipe = {
            "recipe": _RECIPE,
            "seed": self.seed,
            "rows": rows,
            "solver": version("lightsim2grid"),
            "starts": [_PEAK_DAYS, _USUAL],
            "behaviour": [RANDOM_SHARE, NOISE],
        }
        days = map(self._logged_day, count())
        make = partial(record, self.make_env(), behaviour, days, rows, "Running the grid")
        arrays: dict[str, Any] = cached("power", recipe, make)
        return Transitions(**arrays, **_NAMES, source=f"ACTIVSg200, log {self.seed}")

    def shifted(self, log: Transitions) -> Transitions:
        """No column says that a line is out, so a user's rows with an outage stay."""
        voltages, setpoints = log.observations[:, VOLTAGES], log.observations[:, SETPOINTS]
        if max(np.median(np.abs(part - 1), axis=0).max() for part in (voltages, setpoints)) > 0.3:
            raise UserError(
                f"{log.source} is not a power log: its observations must be {BUSES} voltages in "
                f"pu, then {len(ZONES)} loads in MW, then {len(PLANTS)} setpoints in pu."
            )
        level, deleted = SHIFTS[self.shift], np.zeros(len(log), bool)
        for states in (log.observations, log.next_observations):
            if level.peak_day:
                deleted |= states[:, LOADS].sum(axis=1) > self._peak_load
            if level.setpoints == _LOW:
                deleted |= states[:, SETPOINTS].max(axis=1) <= _LOW[1]
        return delete_rows(log, deleted, f"that task.shift={self.shift} holds out")

    def draw(self, rollouts: dict[str, list[np.ndarray]]) -> Figure:
        """Each set's first day: every bus's voltage above, and the plants' setpoints below."""
        figure = Figure(figsize=(1.2 + 3.4 * len(rollouts), 5), layout="constrained")
        grid = figure.subplots(2, len(rollouts), sharex=True, sharey="row", squeeze=False)
        for (above, below), (name, episodes) in zip(grid.T, rollouts.items(), strict=True):
            day = episodes[0]
            buses = above.plot(day[:, VOLTAGES], color="tab:blue", alpha=0.2, linewidth=0.6)
            target = above.axhline(TARGET, color="black", linestyle="--", linewidth=1)
            above.set_title(name)
            plants = below.plot(day[:, SETPOINTS], linewidth=1.3)
            below.set(xlabel="hour", xlim=(0, HORIZON), xticks=range(0, HORIZON + 1, 6))
            below.set_ylim(LOWEST - 0.003, HIGHEST + 0.003)
        grid[0, 0].set_ylabel("voltage (pu)")
        grid[1, 0].set_ylabel("setpoint (pu)")
        beside = {"loc": "center left", "bbox_to_anchor": (1, 0.5), "frameon": False}
        above.legend([buses[0], target], ["a bus", "target"], **beside)
        below.legend(
            plants, [str(numbers[0]) for numbers in PLANTS], title="plant at bus", **beside
        )
        return figure

    def _draw_start(self, level: _Level, rng: np.random.Generator) -> Start:
        options = {
            "day": int(rng.choice(self._peak_days if level.peak_day else self._usual_days)),
            "setpoints": rng.uniform(*level.setpoints, len(PLANTS)).tolist(),
            "outage": level.outage,
        }
        return Start(int(rng.integers(2**31)), options)

    def _logged_day(self, episode: int) -> tuple[Start, np.random.Generator]:
        """Each has its own generator, so that a start can be found without the log."""
        rng = np.random.default_rng([self.seed, 1, episode])
        return self._draw_start(SHIFTS["none"], rng), rng
