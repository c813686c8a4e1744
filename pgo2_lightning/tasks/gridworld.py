"""The paper's grid world: a log that never enters the block in which the agent must start.

The paper gives no layout or reward. Ours has walls inside the block, since plain extrapolation
crosses an open one.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import gymnasium as gym
import numpy as np

from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.spaces import DiscreteActions
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.tasks.config import TaskConfig
from pgo2_lightning.tasks.grid_layout import MOVES, SIZE, Cell, GridLayout, draw_layout
from pgo2_lightning.tasks.task import Controller, Reference, Start, Task

HORIZON = 100
_LOG_ROWS = 20_000
_LOG_EPISODE = 40
_LOG_NOISE = 0.4
_LOG_GOAL_SHARE = 0.1


class GridWorld(gym.Env):
    """The observation is (row, column). A move into a wall stays put. The goal ends the episode.

    Dense reward is minus the straight-line distance to the goal, over the grid's side. Sparse
    reward is 1 on reaching the goal, less 0.01 for every step.
    """

    def __init__(self, layout: GridLayout, reward: str) -> None:
        self.observation_space = gym.spaces.Box(0, SIZE - 1, (2,), np.float32)
        self.action_space = gym.spaces.Discrete(len(MOVES))
        self.layout = layout
        self.dense = reward == "dense"
        self.start = self.first = self.cell = layout.query_start
        self.steps = 0

    def reward_at(self, cell: Cell) -> float:
        if self.dense:
            return -math.dist(cell, self.layout.goal) / SIZE
        return (cell == self.layout.goal) - 0.01

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.first = self.cell = (options or {}).get("cell", self.start)
        self.steps = 0
        return np.array(self.cell, dtype=np.float32), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.cell, self.steps = self.layout.move(self.cell, int(action)), self.steps + 1
        arrived = self.cell == self.layout.goal
        return np.array(self.cell, dtype=np.float32), self.reward_at(self.cell), arrived, False, {}


class GridTask(Task):
    """Queries reset to one cell deep in the block. Evaluation starts once from every free cell."""

    def __init__(self, config: TaskConfig, seed: int, data: DataConfig | None = None) -> None:
        super().__init__(config, seed, data)
        self.space = DiscreteActions(len(MOVES))
        self.state_size = 2
        self.seed = self.seed if config.layout is None else config.layout
        self.layout = draw_layout(self.seed)
        self.world = GridWorld(self.layout, config.reward)
        self.reward = config.reward

    def make_env(self) -> gym.Env:
        return gym.wrappers.TimeLimit(GridWorld(self.layout, self.reward), HORIZON)

    def starts(self) -> dict[str, list[Start]]:
        return {
            name: [Start(0, {"cell": cell}) for cell in self.layout.cells(unseen)]
            for name, unseen in (("unseen", True), ("seen", False))
        }

    def reference(self, starts: list[Start]) -> Reference:
        """Exact: a uniform policy's expected return, and the best of the shortest paths."""
        layout = self.layout
        cells = sorted(layout.cells(True) + layout.cells(False))
        steps = layout.steps_to(layout.goal)
        successors = {c: [layout.move(c, a) for a in range(len(MOVES))] for c in cells}
        reward = {cell: self.world.reward_at(cell) for cell in [*cells, layout.goal]}

        expert = {layout.goal: 0.0}
        for cell in sorted(cells, key=lambda cell: steps[cell]):
            nearer = [after for after in successors[cell] if steps[after] < steps[cell]]
            expert[cell] = max(reward[after] + expert[after] for after in nearer)
        random = dict.fromkeys(reward, 0.0)
        for _ in range(HORIZON):
            random |= {
                cell: sum(reward[after] + random[after] for after in successors[cell]) / len(MOVES)
                for cell in cells
            }
        chosen = [(start.options or {})["cell"] for start in starts]
        return Reference(
            random=float(np.mean([random[cell] for cell in chosen])),
            expert=float(np.mean([expert[cell] for cell in chosen])),
        )

    def controllers(self) -> dict[str, Controller]:
        layout, steps_to = self.layout, cache(self.layout.steps_to)

        def best_move(env: Any, cost: Callable[[Cell], Any]) -> int:
            return min(range(len(MOVES)), key=lambda a: cost(layout.move(env.unwrapped.cell, a)))

        def expert(env: Any, observation: np.ndarray, rng: np.random.Generator) -> int:
            return best_move(env, lambda c: (steps_to(layout.goal)[c], -self.world.reward_at(c)))

        def behaviour(env: Any, observation: np.ndarray, rng: np.random.Generator) -> int:
            """The log's walker, let into the block. Each stretch of an episode has its waypoint."""
            if rng.random() <= _LOG_NOISE:
                return int(rng.integers(len(MOVES)))
            world, seen = env.unwrapped, layout.cells(unseen=False)
            trip = np.random.default_rng([self.seed, *world.first, world.steps // _LOG_EPISODE])
            to_goal = trip.random() < _LOG_GOAL_SHARE
            steps = steps_to(layout.goal if to_goal else seen[trip.integers(len(seen))])
            return best_move(env, lambda cell: steps[cell])

        def straight_to_goal(env: Any, observation: np.ndarray, rng: np.random.Generator) -> int:
            return best_move(env, partial(math.dist, layout.goal))

        return {"expert": expert, "behaviour": behaviour, "straight_to_goal": straight_to_goal}

    def make_log(self) -> Transitions:
        """A noisy walker that visits random seen cells and never steps into the block.

        Only one trip in ten is to the goal, so cloning it does not solve the task.
        """
        layout, rng = self.layout, np.random.default_rng([self.seed, 1])
        seen, unseen = layout.cells(unseen=False), layout.unseen
        steps_to = cache(partial(layout.steps_to, avoid_block=True))
        rows: list[tuple[Cell, int, float, Cell, bool, bool]] = []
        while len(rows) < (self.config.log_rows or _LOG_ROWS):
            cell, waypoint = (seen[index] for index in rng.integers(len(seen), size=2))
            if rng.random() < _LOG_GOAL_SHARE:
                waypoint = layout.goal
            steps = steps_to(waypoint)
            for step in range(1, _LOG_EPISODE + 1):
                moves = [(a, layout.move(cell, a)) for a in rng.permutation(len(MOVES)).tolist()]
                moves = [(action, after) for action, after in moves if not unseen[after]]
                if rng.random() > _LOG_NOISE:
                    moves.sort(key=lambda move: steps[move[1]])
                action, after = moves[0]
                arrived = after == layout.goal
                stopped = not arrived and (after == waypoint or step == _LOG_EPISODE)
                rows.append((cell, action, self.world.reward_at(after), after, arrived, stopped))
                cell = after
                if arrived or stopped:
                    break
        cells, actions, rewards, afters, terminated, truncated = zip(*rows, strict=True)
        return Transitions(
            observations=np.array(cells, dtype=np.float32),
            actions=np.array(actions, dtype=np.int64),
            rewards=np.array(rewards, dtype=np.float32),
            next_observations=np.array(afters, dtype=np.float32),
            terminated=np.array(terminated),
            truncated=np.array(truncated),
            observation_names=("row", "column"),
            action_names=("move",),
            source=f"grid world, layout {self.seed}",
        )
