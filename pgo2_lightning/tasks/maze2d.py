"""Maze2D: a log of aimless tours, less one dead end, in which the agent must start.

The mazes and the ball are D4RL's maze2d-v1 (Fu et al. 2020), in its coordinates: a position is
(row, column). A test holds each step to Gymnasium-Robotics' PointMaze. The paper does not say
which maze or region it uses. It scores on D4RL's scale, whose expert figures are low: to convert,
put a run's `return` between its maze's `published` returns.
"""

import math
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from importlib.metadata import version
from itertools import count, cycle, islice
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Rectangle

from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.rows import counted
from pgo2_lightning.data.spaces import BoxActions
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.errors import UserError
from pgo2_lightning.tasks.config import TaskConfig
from pgo2_lightning.tasks.deletion import delete_rows
from pgo2_lightning.tasks.generation import cached, measured_reference, record
from pgo2_lightning.tasks.mujoco_env import MujocoEnv, load_mujoco
from pgo2_lightning.tasks.task import Controller, Reference, Start, Task

Cell = tuple[int, int]

# D4RL's walls are off its grid: cell i reaches from i − 0.7 to i + 0.3.
CENTRE = -0.2
GOAL_RADIUS = 0.5


@dataclass(frozen=True)
class MazeLayout:
    plan: tuple[str, ...]  # `#` is a wall, `G` the goal, and `u` the region that the log lacks
    horizon: int
    published: Reference  # D4RL's random and expert returns

    def cells(self, marks: str) -> list[Cell]:
        rows = enumerate(self.plan)
        return [(i, j) for i, row in rows for j, mark in enumerate(row) if mark in marks]

    @cached_property
    def goal(self) -> Cell:
        return self.cells("G")[0]

    def marks_at(self, observations: np.ndarray) -> np.ndarray:
        """The plan's mark under each observation. All that lies outside it is wall."""
        marks = np.array([list(row) for row in self.plan])
        cells = np.floor(observations[:, :2] + (0.5 - CENTRE)).clip(0, np.subtract(marks.shape, 1))
        return marks[tuple(cells.astype(int).T)]


def cell_at(row: float, column: float) -> Cell:
    return math.floor(row + 0.5 - CENTRE), math.floor(column + 0.5 - CENTRE)


@cache
def routes(layout: MazeLayout, target: Cell) -> dict[Cell, Cell]:
    """Each free cell's successor on a shortest path to `target`, nearest cells first."""
    successors, frontier = {target: target}, [target]
    for i, j in frontier:
        for cell in ((i - 1, j), (i + 1, j), (i, j - 1), (i, j + 1)):
            if layout.plan[cell[0]][cell[1]] != "#" and cell not in successors:
                successors[cell] = i, j
                frontier.append(cell)
    return successors


# Each region is a dead end, so the rest stays connected, and its way out leads away from the goal.
MAZES = {
    "umaze": MazeLayout(
        (
            "#####",
            "#G..#",
            "###.#",
            "#uu.#",
            "#####",
        ),
        horizon=300,
        published=Reference(23.85, 161.86),
    ),
    "medium": MazeLayout(
        (
            "########",
            "#..##uu#",
            "#..#.uu#",
            "##...###",
            "#..#...#",
            "#.#..#.#",
            "#...#.G#",
            "########",
        ),
        horizon=600,
        published=Reference(13.13, 277.39),
    ),
    "large": MazeLayout(
        (
            "############",
            "#....#.....#",
            "#.##.#.#.#.#",
            "#......#...#",
            "#.####.###.#",
            "#uu#.#.....#",
            "##u#.#.#.###",
            "#uu#...#.G.#",
            "############",
        ),
        horizon=800,
        published=Reference(6.7, 273.99),
    ),
}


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

    shifts = ("region", "none")

    def __init__(self, config: TaskConfig, seed: int, data: DataConfig | None = None) -> None:
        super().__init__(config, seed, data)
        load_mujoco()
        self.space, self.state_size = BoxActions((-1.0,) * 2, (1.0,) * 2), 4
        self.layout = layout = MAZES[config.maze]

        rng, seen = np.random.default_rng([self.seed, 0]), layout.cells(".")
        unseen = [cell for cell in routes(layout, layout.goal) if cell in layout.cells("u")]
        cells = {"unseen": unseen[::-1], "seen": [seen[i] for i in rng.permutation(len(seen))]}
        self._starts = {
            name: [_start_in(cell, rng) for cell in islice(cycle(group), _STARTS)]
            for name, group in cells.items()
        }

    def make_env(self) -> MazeEnv:
        return MazeEnv(self.layout, self._starts["unseen"][0].options or {})

    def starts(self) -> dict[str, list[Start]]:
        return self._starts

    def reference(self, starts: list[Start]) -> Reference:
        """Measured from these starts: a uniform policy, and the shortest-path controller."""
        return measured_reference(
            self, self._recipe(), starts, lambda _, __, rng: rng.uniform(-1, 1, 2), _RANDOM_EPISODES
        )

    def make_log(self) -> Transitions:
        cells, rng = self.layout.cells(".uG"), np.random.default_rng([self.seed, 1])
        rows = self.config.log_rows or _LOG_EPISODES * self.layout.horizon
        episodes = ((_start_in(cells[rng.integers(len(cells))], rng), rng) for _ in count())
        arrays: dict[str, Any] = cached(
            f"maze2d-{self.config.maze}",
            self._recipe() | {"rows": rows, "seed": self.seed, "noise": NOISE, "legs": LEGS},
            lambda: record(self.make_env(), behaviour, episodes, rows, "Maze2D's log"),
        )
        source = f"maze2d {self.config.maze}, seed {self.seed}"
        return self._cut(Transitions(**arrays, **_NAMES, source=source))

    def _recipe(self) -> dict[str, Any]:
        maze = {"plan": self.layout.plan, "horizon": self.layout.horizon}
        return maze | {"recipe": _RECIPE, "mujoco": version("mujoco")}

    def shifted(self, log: Transitions) -> Transitions:
        """Also mends a D4RL file's known faults, so that each row is a step of this maze."""
        # MuJoCo moves the ball by its new velocity, even against a wall. D4RL's generator breaks
        # this twice at each waypoint, by writing an observation again in place of the next one.
        moved = (log.next_observations - log.observations)[:, :2]
        error = np.abs(moved - TIME_STEP * log.next_observations[:, 2:]).max(axis=1)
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
            "expert": expert,
            "behaviour": behaviour,
            "straight_to_goal": straight_to_goal,
            "do_nothing": lambda *_: np.zeros(2, dtype=np.float32),
        }

    def draw(self, rollouts: dict[str, list[np.ndarray]]) -> Figure:
        layout, cut = self.layout, self.shift == "region"
        rows, columns, edge = len(layout.plan), len(layout.plan[0]), CENTRE - 0.5
        size = 3.6 * columns / rows * len(rollouts), 4.2
        figure = Figure(figsize=size, layout="constrained")
        panels = figure.subplots(1, len(rollouts), squeeze=False)[0]
        for axes, (name, episodes) in zip(panels, rollouts.items(), strict=True):
            for i, j in layout.cells("#"):
                axes.add_patch(Rectangle((j + edge, i + edge), 1, 1, color="0.35"))
            key: dict[str, Artist] = {}
            for i, j in layout.cells("u" if cut else ""):
                region = Rectangle((j + edge, i + edge), 1, 1, color="moccasin", zorder=0)
                key["cut from the log"] = axes.add_patch(region)
            goal = Circle(layout.goal[::-1], GOAL_RADIUS, color="lightgreen", zorder=0)
            key["goal"] = axes.add_patch(goal)
            for path in episodes:
                axes.plot(path[:, 1], path[:, 0], color="C0", linewidth=1, alpha=0.5)
                (key["start"],) = axes.plot(*path[0, 1::-1], "o", color="C0", markersize=3)
                (key["end"],) = axes.plot(*path[-1, 1::-1], "x", color="C3", markersize=5, zorder=3)
            axes.set(xlim=(edge, columns + edge), ylim=(rows + edge, edge), aspect="equal")
            axes.set(title=f"From {name} starts", xlabel="column", ylabel="row")
            axes.set(xticks=range(columns), yticks=range(rows))
        figure.legend(key.values(), key, loc="outside lower center", ncols=len(key), frameon=False)
        return figure


def _start_in(cell: Cell, rng: np.random.Generator) -> Start:
    """With the noise of D4RL's own reset."""
    position, velocity = rng.uniform(-0.1, 0.1, 2) + cell, rng.normal(0, 0.1, 2)
    return Start(int(rng.integers(2**31)), {"qpos": position.tolist(), "qvel": velocity.tolist()})


def _in_walls(layout: MazeLayout, log: Transitions) -> float:
    return float((layout.marks_at(log.observations) == "#").mean())
