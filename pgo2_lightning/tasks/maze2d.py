"""Maze2D: a log of aimless tours, less one dead end, in which the agent must start."""

from dataclasses import replace
from functools import cache, partial
from importlib.metadata import version
from itertools import cycle, islice
from typing import TYPE_CHECKING, Any

import numpy as np

from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.rows import counted
from pgo2_lightning.data.spaces import BoxActions
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.errors import UserError, unknown_name
from pgo2_lightning.tasks import maze_env
from pgo2_lightning.tasks.cache import Arrays, cached, cached_reference
from pgo2_lightning.tasks.config import TaskConfig
from pgo2_lightning.tasks.deletion import delete_rows
from pgo2_lightning.tasks.maze_layout import GOAL_RADIUS, MAZES, Cell, MazeLayout, routes
from pgo2_lightning.tasks.mujoco_env import load_mujoco
from pgo2_lightning.tasks.mujoco_log import record
from pgo2_lightning.tasks.task import Controller, Reference, Start, Task

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHIFTS = ("region", "none")
_RECIPE = 1
_STARTS = 10
_LOG_EPISODES = 500
_RANDOM_EPISODES = 10  # for each start
_NAMES: dict[str, Any] = {
    "observation_names": ("row", "column", "row_velocity", "column_velocity"),
    "action_names": ("row_force", "column_force"),
}


class MazeTask(Task):
    """Queries reset to the first unseen start, in the region's cell farthest from the goal."""

    def __init__(self, config: TaskConfig, seed: int, data: DataConfig | None = None) -> None:
        super().__init__(config, seed, data)
        self.shift = SHIFTS[0] if config.shift is None else config.shift
        if self.shift not in SHIFTS:
            raise unknown_name("task.shift for maze2d", self.shift, SHIFTS)
        load_mujoco()
        self.space, self.state_size = BoxActions((-1.0,) * 2, (1.0,) * 2), 4
        self.layout = layout = MAZES[config.maze]
        self.published_reference: Reference = layout.published

        rng, seen = np.random.default_rng([self.seed, 0]), layout.cells(".")
        unseen = [cell for cell in routes(layout, layout.goal) if cell in layout.cells("u")]
        cells = {"unseen": unseen[::-1], "seen": [seen[i] for i in rng.permutation(len(seen))]}
        self._starts = {
            name: [_start_in(cell, rng) for cell in islice(cycle(group), _STARTS)]
            for name, group in cells.items()
        }

    def make_env(self) -> maze_env.MazeEnv:
        return maze_env.MazeEnv(self.layout, self._starts["unseen"][0].options or {})

    def starts(self) -> dict[str, list[Start]]:
        return self._starts

    def reference(self, starts: list[Start]) -> Reference:
        """Measured from these starts: a uniform policy, and the shortest-path controller."""
        query_start = self.make_env().start
        states = [(start.seed, start.options or query_start) for start in starts]
        layout, each = self.layout, [(seed, *s["qpos"], *s["qvel"]) for seed, s in states]
        recipe = {"recipe": _RECIPE, "plan": layout.plan, "horizon": layout.horizon}
        recipe |= {"mujoco": version("mujoco")}
        return cached_reference("maze2d", recipe, partial(_measure, layout), each)

    def make_log(self) -> Transitions:
        layout, cells = self.layout, self.layout.cells(".uG")
        rows = self.config.log_rows or _LOG_EPISODES * layout.horizon

        def draw_start(rng: np.random.Generator) -> Start:
            return _start_in(cells[rng.integers(len(cells))], rng)

        def make() -> Arrays:
            env, rng = self.make_env(), np.random.default_rng([self.seed, 1])
            arrays = record(env, maze_env.behaviour, draw_start, rows, rng, "Maze2D's log")
            del arrays["states"]
            return arrays

        recipe = {"recipe": _RECIPE, "plan": layout.plan, "horizon": layout.horizon, "rows": rows}
        recipe |= {"seed": self.seed, "noise": maze_env.NOISE, "legs": maze_env.LEGS}
        recipe |= {"mujoco": version("mujoco")}
        arrays: dict[str, Any] = cached(f"maze2d-{self.config.maze}", recipe, make)
        source = f"maze2d {self.config.maze}, seed {self.seed}"
        return self._cut(Transitions(**arrays, **_NAMES, source=source))

    def shifted(self, log: Transitions) -> Transitions:
        """Also mends a D4RL file's known faults, so that each row is a step of this maze."""
        # MuJoCo moves the ball by its new velocity, even against a wall. D4RL's generator breaks
        # this twice at each waypoint, by writing an observation again in place of the next one.
        moved = (log.next_observations - log.observations)[:, :2]
        error = np.abs(moved - maze_env.TIME_STEP * log.next_observations[:, 2:]).max(axis=1)
        broken = (error > 1e-4) | log.terminated
        if broken.mean() > 0.5:
            raise UserError(
                f"{log.source} is not a maze2d log: in most rows, the first two observation "
                "columns are not positions that move at the velocities in the last two."
            )
        fits = [name for name, maze in MAZES.items() if _in_walls(maze, log) < 0.01]
        if self.config.maze not in fits:
            raise UserError(
                f"{log.source} is not from the {self.config.maze} maze: "
                f"{_in_walls(self.layout, log):.0%} of its positions are inside walls."
                + "".join(f" It fits task.maze={name}." for name in fits)
            )
        log = delete_rows(log, broken, "flagged terminal, or not followed by the true next state")
        distance = np.linalg.norm(log.next_observations[:, :2] - self.layout.goal, axis=1)
        rewards = (distance <= GOAL_RADIUS).astype(np.float32)
        if changed := int((rewards != log.rewards).sum()):
            note = f"Relabelled {counted(changed, 'reward')}: a step that ends at the goal earns 1."
            log = replace(log, notes=(*log.notes, note))
        return self._cut(replace(log, rewards=rewards, **_NAMES))

    def _cut(self, log: Transitions) -> Transitions:
        if self.shift == "none":
            return log
        before, after = map(self.layout.marks_at, (log.observations, log.next_observations))
        return delete_rows(log, (before == "u") | (after == "u"), "that touch the unseen region")

    def controllers(self) -> dict[str, Controller]:
        return {
            "expert": maze_env.expert,
            "behaviour": maze_env.behaviour,
            "straight_to_goal": maze_env.straight_to_goal,
            "do_nothing": lambda *_: np.zeros(2, dtype=np.float32),
        }

    def draw(self, rollouts: dict[str, list[np.ndarray]]) -> "Figure":
        from pgo2_lightning.tasks.maze_picture import draw_paths

        return draw_paths(self.layout, rollouts, cut=self.shift == "region")


def _start_in(cell: Cell, rng: np.random.Generator) -> Start:
    """With the noise of D4RL's own reset."""
    position, velocity = rng.uniform(-0.1, 0.1, 2) + cell, rng.normal(0, 0.1, 2)
    return Start(int(rng.integers(2**31)), {"qpos": position.tolist(), "qvel": velocity.tolist()})


def _in_walls(layout: MazeLayout, log: Transitions) -> float:
    return float((layout.marks_at(log.observations) == "#").mean())


@cache
def _measure(layout: MazeLayout, seed: int, *state: float) -> Reference:
    env = maze_env.MazeEnv(layout, {"qpos": state[:2], "qvel": state[2:]})
    rng, random, expert = np.random.default_rng([seed, 2]), 0.0, 0.0
    for actions in rng.uniform(-1, 1, (_RANDOM_EPISODES, layout.horizon, 2)):
        env.reset()
        random += sum(env.step(action)[1] for action in actions)
    observation, _ = env.reset()
    for _ in range(layout.horizon):
        observation, reward, *_ = env.step(maze_env.expert(env, observation, rng))
        expert += reward
    return Reference(random / _RANDOM_EPISODES, expert)
