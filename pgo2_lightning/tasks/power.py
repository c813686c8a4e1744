"""Voltage control on a 200-bus grid: a log of ordinary days, and starts on days that are not."""

from functools import cache
from importlib.metadata import version
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from tqdm import tqdm

from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.spaces import BoxActions
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.errors import UserError, unknown_name
from pgo2_lightning.tasks import power_operators as operators
from pgo2_lightning.tasks.cache import Arrays, cached, cached_reference
from pgo2_lightning.tasks.config import TaskConfig
from pgo2_lightning.tasks.deletion import delete_rows
from pgo2_lightning.tasks.power_env import HORIZON, LOADS, SETPOINTS, VOLTAGES, PowerEnv
from pgo2_lightning.tasks.power_network import BUSES, PLANTS, ZONES, hourly_loads
from pgo2_lightning.tasks.task import Controller, Reference, Start, Task

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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

    def __init__(self, config: TaskConfig, seed: int, data: DataConfig | None = None) -> None:
        super().__init__(config, seed, data)
        self.shift = next(iter(SHIFTS)) if config.shift is None else config.shift
        if self.shift not in SHIFTS:
            raise unknown_name("task.shift for power", self.shift, SHIFTS)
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
        states = [(start.seed, self.make_env().start | (start.options or {})) for start in starts]
        each = [(seed, s["day"], s["outage"], *s["setpoints"]) for seed, s in states]
        recipe = {"recipe": _RECIPE, "solver": version("lightsim2grid")}
        return cached_reference("power", recipe, _measure, each)

    def controllers(self) -> dict[str, Controller]:
        return dict(operators.OPERATORS)

    def make_log(self) -> Transitions:
        rows = self.config.log_rows or _LOG_ROWS
        recipe = {
            "recipe": _RECIPE,
            "seed": self.seed,
            "rows": rows,
            "solver": version("lightsim2grid"),
            "starts": [_PEAK_DAYS, _USUAL],
            "behaviour": [operators.RANDOM_SHARE, operators.NOISE],
        }
        arrays: dict[str, Any] = cached("power", recipe, lambda: self._record(rows))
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

    def draw(self, rollouts: dict[str, list[np.ndarray]]) -> "Figure":
        from pgo2_lightning.tasks.power_picture import draw_days

        return draw_days(rollouts)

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

    def _record(self, rows: int) -> Arrays:
        env, days, ended = self.make_env(), map(self._logged_day, count()), True
        steps = []
        for row in tqdm(range(rows), "Running the grid", unit="step", disable=None):
            if ended:
                start, rng = next(days)
                observation, _ = env.reset(seed=start.seed, options=start.options)
            action = operators.behaviour(env, observation, rng)
            after, reward, terminated, truncated, _ = env.step(action)
            ended = terminated or truncated or row == rows - 1
            cut_short = ended and not terminated
            steps.append((observation, action, np.float32(reward), after, terminated, cut_short))
            observation = after
        parts = "observations", "actions", "rewards", "next_observations", "terminated", "truncated"
        return dict(zip(parts, map(np.array, zip(*steps, strict=True)), strict=True))


@cache
def _measure(seed: int, day: int, outage: bool, *setpoints: float) -> Reference:
    env = PowerEnv({"day": day, "setpoints": setpoints, "outage": outage})
    rng = np.random.default_rng([seed, 2])

    def run_day(controller: Controller) -> float:
        observation, _ = env.reset()
        total, terminated, truncated = 0.0, False, False
        while not (terminated or truncated):
            action = controller(env, observation, rng)
            observation, reward, terminated, truncated, _ = env.step(action)
            total += reward
        return total

    random = sum(run_day(operators.uniform) for _ in range(_RANDOM_EPISODES)) / _RANDOM_EPISODES
    return Reference(random, run_day(operators.expert))
