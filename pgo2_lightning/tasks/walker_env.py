"""Walker2d as Gymnasium's v4 has it, and the two policies that `train_walker.py` trained on it."""

import hashlib
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from itertools import chain
from typing import Any

import numpy as np

from pgo2_lightning.tasks.mujoco_env import MujocoEnv, load_mujoco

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
