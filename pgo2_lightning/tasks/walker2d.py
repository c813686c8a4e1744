"""Walker2d: a middling walker's log, less a fifth, and starts from what was deleted.

The simulator is Gymnasium's Walker2d-v4, stepped directly. The log is an early iterate of a PPO
run, with its action noise: it speeds up, and falls after about 400 steps. The expert is that run's
last iterate. `python benchmarks/train_walker.py FOLDER` trains both in 8 CPU minutes. The paper
deletes rows at random, which is almost no shift, so the default deletes the slowest.
"""

import hashlib
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.metadata import version
from importlib.resources import files
from itertools import chain, count
from typing import Any

import h5py
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pgo2_lightning.data.catalogue import expand, find_dataset
from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.limits import refusing_damage
from pgo2_lightning.data.loading import load_configured
from pgo2_lightning.data.spaces import BoxActions
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.errors import UserError
from pgo2_lightning.tasks.config import TaskConfig
from pgo2_lightning.tasks.deletion import delete_rows
from pgo2_lightning.tasks.generation import Arrays, cached, record
from pgo2_lightning.tasks.mujoco_env import MujocoEnv, load_mujoco
from pgo2_lightning.tasks.task import Controller, Reference, Start, Task

HORIZON = 1000
_POLICIES = files("pgo2_lightning.tasks") / "walker2d_policies.npz"
JOINTS = tuple(
    f"{side}_{joint}" for side in ("right", "left") for joint in ("hip", "knee", "ankle")
)
OBSERVATION_NAMES = (
    *("height", "pitch", *JOINTS),
    *(f"{part}_velocity" for part in ("forward", "upward", "pitch", *JOINTS)),
)
_FRAME_SKIP = 4


@cache
def walker_model() -> Any:
    # Not walker2d_v5.xml, which changes a foot's friction from the one that D4RL's logs had.
    path = files("gymnasium").joinpath("envs", "mujoco", "assets", "walker2d.xml")
    return load_mujoco().MjModel.from_xml_string(path.read_text(encoding="utf-8"))


def observed(qpos: np.ndarray, qvel: np.ndarray) -> np.ndarray:
    """The clipping is why an observation cannot restore a state."""
    return np.concatenate([qpos[..., 1:], qvel.clip(-10, 10)], axis=-1, dtype=np.float32)


class WalkerEnv(MujocoEnv):
    """A step earns the forward speed, plus 1, less 0.001 of the squared torques."""

    def __init__(self, start: dict[str, Any]) -> None:
        super().__init__(walker_model(), len(OBSERVATION_NAMES), HORIZON, start)

    def observe(self) -> np.ndarray:
        return observed(self.data.qpos, self.data.qvel)

    def state(self) -> np.ndarray:
        return np.concatenate([self.data.qpos, self.data.qvel])

    def advance(self) -> tuple[float, bool]:
        before, torques = self.data.qpos[0], self.data.ctrl
        self.mujoco.mj_step(self.model, self.data, _FRAME_SKIP)
        after, height, pitch = self.data.qpos[:3].tolist()
        upright = 0.8 < height < 2 and abs(pitch) < 1
        speed = (after - before) / (_FRAME_SKIP * self.model.opt.timestep)
        return float(speed + 1 - 1e-3 * torques @ torques), not upright


@dataclass(frozen=True)
class Gait:
    """A controller: a network with tanh between its layers, and Gaussian noise on its output."""

    layers: list[tuple[np.ndarray, np.ndarray]]
    noise: np.ndarray | None

    def __call__(self, env: Any, observation: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        value = observation
        for weight, bias in self.layers[:-1]:
            value = np.tanh(weight @ value + bias)
        weight, bias = self.layers[-1]
        action = weight @ value + bias
        if self.noise is not None:
            action += self.noise * rng.standard_normal(len(action))
        return action.clip(-1, 1).astype(np.float32)

    def digest(self) -> str:
        arrays = [*chain(*self.layers), *([] if self.noise is None else [self.noise])]
        return hashlib.sha256(b"".join(a.astype("<f4").tobytes() for a in arrays)).hexdigest()[:16]


@cache
def load_gait(name: str, *, noisy: bool) -> Gait:
    with _POLICIES.open("rb") as file, np.load(file) as arrays:
        # In float64, the order of a BLAS's sums seldom reaches the bits that an action keeps.
        layers = [
            (arrays[f"{name}_w{i}"].astype(float), arrays[f"{name}_b{i}"].astype(float))
            for i in range(3)
        ]
        return Gait(layers, arrays[f"{name}_noise"] if noisy else None)


_RECIPE = 1
_LOG_ROWS = 200_000
_DELETED_SHARE = 0.2
_STARTS = 10
_SPEED = OBSERVATION_NAMES.index("forward_velocity")
_POSITIONS = 9  # a state is this many of qpos, then as many of qvel
_POSES, _SPACING = 12, 0.9  # in the picture; metres between two


class WalkerTask(Task):
    """Queries reset to the first unseen start, which is the slowest of them in the region."""

    shifts = ("region", "rows", "none")

    def __init__(self, config: TaskConfig, seed: int, data: DataConfig | None = None) -> None:
        super().__init__(config, seed, data)
        walker_model()  # a missing extra is named before any work is done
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

    def draw(self, rollouts: dict[str, list[np.ndarray]]) -> Figure:
        """For each set: poses spread over its first episode, and every episode's forward speed."""
        figure = Figure(figsize=(11, 2 * len(rollouts)), layout="constrained")
        panels = figure.subplots(len(rollouts), 2, squeeze=False, sharey="col", width_ratios=(5, 2))
        for (film, chart), (name, episodes) in zip(panels, rollouts.items(), strict=True):
            steps = np.linspace(0, len(episodes[0]) - 1, _POSES).round().astype(int)
            places = _SPACING * np.arange(_POSES)
            for step, place in zip(steps, places, strict=True):
                _draw_pose(film, episodes[0][step], place)
            film.set_xticks(places, map(str, steps))
            film.set(xlim=(-_SPACING, _SPACING * _POSES), ylim=(0, 1.9), yticks=[], aspect="equal")
            film.set(title=f"From the first {name} start", xlabel="step")
            film.spines[["left", "right", "top"]].set_visible(False)
            for index, episode in reversed(list(enumerate(episodes))):
                speed = episode[:, _SPEED]
                chart.plot(speed, color="0.75" if index else "C0", linewidth=0.8)
            chart.set(title=f"From all {name} starts", xlabel="step", ylabel="speed (m/s)")
        return figure

    def _generated(self) -> tuple[Transitions, np.ndarray]:
        """The whole log, and the state before each row."""
        rows = self.config.log_rows or _LOG_ROWS
        behaviour = load_gait("behaviour", noisy=True)

        def make() -> Arrays:
            env, rng = WalkerEnv({}), np.random.default_rng([self.seed, 1])
            episodes = ((_standing(rng), rng) for _ in count())
            return record(env, behaviour, episodes, rows, "Walker2d's log", states=env.state)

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
        path, *more = map(find_dataset, expand(str(self.data.path)))
        if more or not h5py.is_hdf5(path):
            return log, None
        with refusing_damage(path, "a D4RL Walker2d log"), h5py.File(path, "r") as file:
            if "infos/qpos" not in file or "infos/qvel" not in file:
                return log, None
            qpos, qvel = (
                np.asarray(file[f"infos/{part}"], float)[log.source_rows]
                for part in ("qpos", "qvel")
            )
            agree = np.isclose(observed(qpos, qvel), log.observations, atol=1e-4)
        if not agree.all():
            raise UserError(
                f"{log.source}, row {log.row_number(agree.all(axis=1).argmin())}: infos/qpos and "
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
    state = np.append(walker_model().qpos0, np.zeros(_POSITIONS))
    return _start_at(state + rng.uniform(-5e-3, 5e-3, len(state)), rng)


def _start_at(state: np.ndarray, rng: np.random.Generator) -> Start:
    options = {"qpos": state[:_POSITIONS].tolist(), "qvel": state[_POSITIONS:].tolist()}
    return Start(int(rng.integers(2**31)), options)


def _draw_pose(axes: Axes, observation: np.ndarray, place: float) -> None:
    mujoco, model = load_mujoco(), walker_model()
    data = mujoco.MjData(model)
    data.qpos = [place, *observation[: model.nq - 1]]
    mujoco.mj_kinematics(model, data)
    for index in reversed(range(1, model.ngeom)):  # the first is the floor; the rest are capsules
        half = model.geom_size[index, 1] * data.geom_xmat[index].reshape(3, 3)[:, 2]
        x, _, z = np.transpose([data.geom_xpos[index] - half, data.geom_xpos[index] + half])
        colour = "C1" if "left" in model.geom(index).name else "C0"
        axes.plot(x, z, color=colour, linewidth=3.5, solid_capstyle="round")
