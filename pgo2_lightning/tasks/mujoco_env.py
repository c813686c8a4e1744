"""What the maze and the walker share: MuJoCo stepped directly, with a state that can be saved."""

from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np

from pgo2_lightning.errors import missing_extra


def load_mujoco() -> ModuleType:
    try:
        import mujoco
    except ModuleNotFoundError as error:
        raise missing_extra("This task", "mujoco") from error
    return mujoco


class MujocoEnv(gym.Env):
    """Starts at `options`' `qpos` and `qvel`, or else at `start`'s. Nothing in it is random.

    The model is only read, so many environments can share one.
    """

    def __init__(self, model: Any, size: int, horizon: int, start: dict[str, Any]) -> None:
        self.mujoco = load_mujoco()
        self.model, self.data = model, self.mujoco.MjData(model)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (size,), np.float32)
        self.action_space = gym.spaces.Box(-1, 1, (model.nu,), np.float32)
        self.horizon, self.start, self.steps = horizon, start, 0

    def observe(self) -> np.ndarray:
        raise NotImplementedError

    def advance(self) -> tuple[float, bool]:
        """Simulate one step under `data.ctrl`. Its reward, and whether it ends the episode."""
        raise NotImplementedError

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        start = options or self.start
        self.mujoco.mj_resetData(self.model, self.data)
        self.data.qpos, self.data.qvel, self.steps = start["qpos"], start["qvel"], 0
        return self.observe(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        # The solver's first guess changes the last bits of its answer, and a gait amplifies them.
        # Without one, qpos and qvel are the whole state.
        self.data.ctrl, self.data.qacc_warmstart = action, 0
        reward, terminated = self.advance()
        self.steps += 1
        return self.observe(), reward, terminated, self.steps >= self.horizon, {}

    def save_state(self) -> dict[str, Any]:
        return {
            "qpos": self.data.qpos.tolist(),
            "qvel": self.data.qvel.tolist(),
            "steps": self.steps,
        }

    def load_state(self, state: dict[str, Any]) -> None:
        self.reset(options=state)
        self.steps = state["steps"]
