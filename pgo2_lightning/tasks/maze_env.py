"""D4RL's maze2d-v1: a ball pushed through a maze, and the controllers that can push it."""

import math
from functools import cache, lru_cache
from typing import Any

import numpy as np

from pgo2_lightning.tasks.maze_layout import CENTRE, GOAL_RADIUS, Cell, MazeLayout, cell_at, routes
from pgo2_lightning.tasks.mujoco_env import MujocoEnv, load_mujoco

TIME_STEP = 0.01
NOISE = 0.5
LEGS = 4  # of an episode of the behaviour, each toward a random cell
_TOP_SPEED = 5.0
_STIFFNESS = 10.0


@cache
def _model(layout: MazeLayout) -> Any:
    walls = "".join(
        f'<geom type="box" size="0.5 0.5 0.2" pos="{i + CENTRE} {j + CENTRE} 0"/>'
        for i, j in layout.cells("#")
    )
    return load_mujoco().MjModel.from_xml_string(f"""
        <mujoco>
          <option timestep="{TIME_STEP}" gravity="0 0 0" iterations="20"/>
          <default>
            <geom condim="1" margin="0.002"/>
            <joint type="slide" damping="1"/>
            <motor gear="100" ctrlrange="-1 1"/>
          </default>
          <worldbody>
            <body>
              <geom size="0.1"/><joint name="row" axis="1 0 0"/><joint name="column" axis="0 1 0"/>
            </body>
            {walls}
          </worldbody>
          <actuator><motor joint="row"/><motor joint="column"/></actuator>
        </mujoco>
    """)


class MazeEnv(MujocoEnv):
    """The observation is position and velocity. A step that ends near the goal earns 1."""

    def __init__(self, layout: MazeLayout, start: dict[str, Any]) -> None:
        super().__init__(_model(layout), 4, layout.horizon, start)
        self.layout = layout

    def observe(self) -> np.ndarray:
        return np.concatenate([self.data.qpos, self.data.qvel], dtype=np.float32)

    def advance(self) -> tuple[float, bool]:
        self.data.qvel = np.minimum(np.maximum(self.data.qvel, -_TOP_SPEED), _TOP_SPEED)
        self.mujoco.mj_step(self.model, self.data)
        return float(math.dist(self.data.qpos.tolist(), self.layout.goal) <= GOAL_RADIUS), False


def expert(env: Any, observation: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    layout = env.unwrapped.layout
    return _follow_route(layout, observation, layout.goal)


def behaviour(env: Any, observation: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A noisy tour that ignores the goal. The seed of the episode's `reset` picks its stops."""
    env = env.unwrapped
    stop = _tour(env.layout, env.np_random_seed)[env.steps * LEGS // env.horizon % LEGS]
    action = _follow_route(env.layout, observation, stop) + rng.normal(0, NOISE, 2)
    return action.clip(-1, 1).astype(np.float32)


def straight_to_goal(env: Any, observation: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return _push_toward(observation, env.unwrapped.layout.goal)


@lru_cache
def _tour(layout: MazeLayout, seed: int) -> list[Cell]:
    cells = layout.cells(".uG")
    return [cells[index] for index in np.random.default_rng(seed).integers(len(cells), size=LEGS)]


def _follow_route(layout: MazeLayout, observation: np.ndarray, target: Cell) -> np.ndarray:
    row, column = routes(layout, target).get(cell_at(*observation[:2].tolist()), target)
    offset = 0 if (row, column) == target else CENTRE
    return _push_toward(observation, (row + offset, column + offset))


def _push_toward(observation: np.ndarray, point: tuple[float, float]) -> np.ndarray:
    """A PD controller, with D4RL's gains."""
    row, column, down, right = observation.tolist()
    force = _STIFFNESS * (point[0] - row) - down, _STIFFNESS * (point[1] - column) - right
    return np.array([min(max(part, -1), 1) for part in force], dtype=np.float32)
