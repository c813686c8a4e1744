"""Walker2d: a middling walker's log, less a fifth, and starts from what was deleted."""

from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np

from pgo2_lightning.data.catalogue import find_dataset
from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.loading import load_configured
from pgo2_lightning.data.readers.damage import refusing_damage
from pgo2_lightning.data.spaces import BoxActions
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.errors import UserError, unknown_name
from pgo2_lightning.tasks import walker_env
from pgo2_lightning.tasks.cache import Arrays, cached
from pgo2_lightning.tasks.config import TaskConfig
from pgo2_lightning.tasks.deletion import delete_rows
from pgo2_lightning.tasks.mujoco_log import record
from pgo2_lightning.tasks.task import Controller, Reference, Start, Task
from pgo2_lightning.tasks.walker_env import JOINTS, OBSERVATION_NAMES, WalkerEnv, load_gait

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHIFTS = ("region", "rows", "none")
_RECIPE = 1
_LOG_ROWS = 200_000
_DELETED_SHARE = 0.2
_STARTS = 10
_SPEED = OBSERVATION_NAMES.index("forward_velocity")
_POSITIONS = 9  # a state is this many of qpos, then as many of qvel


class WalkerTask(Task):
    """Queries reset to the first unseen start, which is the slowest of them in the region."""

    def __init__(self, config: TaskConfig, seed: int, data: DataConfig | None = None) -> None:
        super().__init__(config, seed, data)
        self.shift = SHIFTS[0] if config.shift is None else config.shift
        if self.shift not in SHIFTS:
            raise unknown_name("task.shift for walker2d", self.shift, SHIFTS)
        walker_env.walker_model()  # a missing extra is named before any work is done
        self.space = BoxActions((-1.0,) * len(JOINTS), (1.0,) * len(JOINTS))
        self.state_size = len(OBSERVATION_NAMES)

    def make_env(self) -> WalkerEnv:
        return WalkerEnv(self._starts["unseen"][0].options or {})

    def starts(self) -> dict[str, list[Start]]:
        return self._starts

    def reference(self, starts: list[Start]) -> Reference:
        """D4RL's, which are for episodes that begin standing."""
        return Reference(random=1.629008, expert=4592.3)

    def controllers(self) -> dict[str, Controller]:
        return {
            "expert": load_gait("expert", noisy=False),
            "behaviour": load_gait("behaviour", noisy=True),
            "noiseless_behaviour": load_gait("behaviour", noisy=False),
            "do_nothing": lambda *_: np.zeros(len(JOINTS), dtype=np.float32),
        }

    def make_log(self) -> Transitions:
        return self.shifted(self._generated()[0])

    def shifted(self, log: Transitions) -> Transitions:
        if self.data.path is not None:
            self.starts()  # refuses a file that cannot give them, before training begins
        reason = "at random"
        if self.shift == "region":
            reason = f"that touch a forward speed under {_slow(log):.2f} m/s"
        return delete_rows(log, self._split(log)[0], reason)

    def draw(self, rollouts: dict[str, list[np.ndarray]]) -> "Figure":
        from pgo2_lightning.tasks.walker_picture import draw_strides

        return draw_strides(rollouts)

    def _generated(self) -> tuple[Transitions, np.ndarray]:
        """The whole log, and the state before each row."""
        rows = self.config.log_rows or _LOG_ROWS
        behaviour = load_gait("behaviour", noisy=True)

        def make() -> Arrays:
            rng = np.random.default_rng([self.seed, 1])
            return record(WalkerEnv({}), behaviour, _standing, rows, rng, "Walker2d's log")

        recipe = {"recipe": _RECIPE, "seed": self.seed, "rows": rows, "mujoco": version("mujoco")}
        recipe["behaviour"] = behaviour.digest()
        arrays: dict[str, Any] = cached("walker2d", recipe, make)
        states = arrays.pop("states")
        names: dict[str, Any] = {"observation_names": OBSERVATION_NAMES, "action_names": JOINTS}
        return Transitions(**arrays, **names, source=f"Walker2d, log {self.seed}"), states

    def _split(self, log: Transitions) -> tuple[np.ndarray, np.ndarray]:
        """The rows to delete, and those of them whose observation is then nowhere in the log."""
        if self.shift == "region":
            before, after = (
                part[:, _SPEED] < _slow(log) for part in (log.observations, log.next_observations)
            )
            return before | after, before
        share = _DELETED_SHARE if self.shift == "rows" else 0
        deleted = np.random.default_rng([self.seed, 2]).permutation(len(log)) < share * len(log)
        # An observation is also the outcome of the row before.
        return deleted, deleted & np.roll(deleted, 1)

    @cached_property
    def _starts(self) -> dict[str, list[Start]]:
        rng = np.random.default_rng([self.seed, 3])
        log, states = self._generated() if self.data.path is None else self._users_log()
        starts = {"unseen": [_standing(rng) for _ in range(_STARTS)]}
        if states is None:
            if self.shift == "none":
                return starts
            raise UserError(
                f"{log.source} lacks D4RL's infos/qpos and infos/qvel, which task.shift="
                f"{self.shift} needs for its starts: an observation's velocities are clipped. "
                "With task.shift=none, the walker starts standing."
            )
        deleted, unseen = self._split(log)
        if self.shift != "none":
            rows = _choose_rows(log, unseen, rng)
            if self.shift == "region":
                rows = rows[log.observations[rows, _SPEED].argsort()]
            starts["unseen"] = [_start_at(state, rng) for state in states[rows]]
        starts["seen"] = [_start_at(s, rng) for s in states[_choose_rows(log, ~deleted, rng)]]
        return starts

    def _users_log(self) -> tuple[Transitions, np.ndarray | None]:
        """Read here, and not kept by `shifted`, because a resumed run calls only `starts`."""
        log = load_configured(self.data, self.space)
        path = Path(str(self.data.path)).expanduser()
        path = path if path.exists() else find_dataset(str(self.data.path))
        if not h5py.is_hdf5(path):
            return log, None
        with refusing_damage(path, "a D4RL Walker2d log"), h5py.File(path, "r") as file:
            if "infos/qpos" not in file or "infos/qvel" not in file:
                return log, None
            qpos, qvel = (
                np.asarray(file[f"infos/{part}"], float)[log.source_rows]
                for part in ("qpos", "qvel")
            )
            agree = np.isclose(walker_env.observed(qpos, qvel), log.observations, atol=1e-4)
        if not agree.all():
            assert log.source_rows is not None
            raise UserError(
                f"{log.source}, row {log.source_rows[agree.all(axis=1).argmin()]}: infos/qpos and "
                "infos/qvel are not the state that gave this row's observation."
            )
        return log, np.concatenate([qpos, qvel], axis=1)


def _slow(log: Transitions) -> float:
    """The region's edge. A quantile, so that the same share goes from any walker's log."""
    return float(np.quantile(log.observations[:, _SPEED], _DELETED_SHARE))


def _choose_rows(log: Transitions, offered: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """From the half with the longest episodes ahead of them, so that none is already a fall."""
    rows, ends = np.flatnonzero(offered), np.flatnonzero(log.terminated | log.truncated)
    if not len(rows):
        raise UserError(f"{log.source} has too few different rows to take starts from.")
    ahead = ends[np.searchsorted(ends, rows)] - rows
    rows = rows[ahead >= np.median(ahead)]
    return rng.choice(rows, _STARTS, replace=len(rows) < _STARTS)


def _standing(rng: np.random.Generator) -> Start:
    """Gymnasium's own reset."""
    state = np.append(walker_env.walker_model().qpos0, np.zeros(_POSITIONS))
    return _start_at(state + rng.uniform(-5e-3, 5e-3, len(state)), rng)


def _start_at(state: np.ndarray, rng: np.random.Generator) -> Start:
    options = {"qpos": state[:_POSITIONS].tolist(), "qvel": state[_POSITIONS:].tolist()}
    return Start(int(rng.integers(2**31)), options)
