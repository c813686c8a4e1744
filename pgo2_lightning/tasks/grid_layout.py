"""The grid world's walls, goal and unseen block, drawn from a seed."""

from collections import deque
from dataclasses import dataclass
from functools import cached_property

import numpy as np

SIZE = 20
BLOCK = 8  # the side of the bottom-right block that the log never enters
MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))  # up, right, down, left, as (row, column)

Cell = tuple[int, int]


@dataclass(frozen=True, eq=False)
class GridLayout:
    walls: np.ndarray  # bool, (SIZE, SIZE)
    goal: Cell

    @property
    def unseen(self) -> np.ndarray:
        block = np.zeros_like(self.walls)
        block[-BLOCK:, -BLOCK:] = True
        return block

    def cells(self, unseen: bool) -> list[Cell]:
        """The free cells inside the block, or outside it; never the goal."""
        chosen = np.argwhere(~self.walls & (self.unseen == unseen)).tolist()
        return [(row, column) for row, column in chosen if (row, column) != self.goal]

    @cached_property
    def query_start(self) -> Cell:
        """The unseen cell from which the goal takes longest to reach."""
        steps = self.steps_to(self.goal)
        return max(self.cells(unseen=True), key=lambda cell: steps[cell])

    def move(self, cell: Cell, action: int) -> Cell:
        row, column = cell[0] + MOVES[action][0], cell[1] + MOVES[action][1]
        inside = 0 <= row < SIZE and 0 <= column < SIZE
        return (row, column) if inside and not self.walls[row, column] else cell

    def steps_to(self, target: Cell, avoid_block: bool = False) -> np.ndarray:
        """Shortest path lengths, infinite where there is no path."""
        allowed = ~self.unseen if avoid_block else np.ones_like(self.walls)
        steps = np.full((SIZE, SIZE), np.inf)
        steps[target] = 0
        frontier = deque([target])
        while frontier:
            cell = frontier.popleft()
            for action in range(len(MOVES)):
                neighbour = self.move(cell, action)
                if allowed[neighbour] and np.isinf(steps[neighbour]):
                    steps[neighbour] = steps[cell] + 1
                    frontier.append(neighbour)
        return steps


def draw_layout(seed: int) -> GridLayout:
    """A layout in which every free cell reaches the goal, and seen cells do without the block."""
    rng = np.random.default_rng([seed, 0])
    while True:
        walls = np.zeros((SIZE, SIZE), dtype=bool)
        for _ in range(8):
            _add_bar(walls, rng, first=0, lengths=(3, 7))
        walls[-BLOCK:, -BLOCK:] = False
        _add_pocket(walls, rng)
        _add_bar(walls, rng, first=SIZE - BLOCK, lengths=(2, 4))
        row, column = rng.integers(0, BLOCK, size=2).tolist()
        layout = GridLayout(walls, (row, column))
        reaches = np.isfinite(layout.steps_to(layout.goal))
        reaches_outside = np.isfinite(layout.steps_to(layout.goal, avoid_block=True))
        seen = ~walls & ~layout.unseen
        if not walls[row, column] and reaches[~walls].all() and reaches_outside[seen].all():
            return layout


def _add_bar(
    walls: np.ndarray, rng: np.random.Generator, first: int, lengths: tuple[int, int]
) -> None:
    row, column = rng.integers(first, SIZE, size=2)
    (walls if rng.random() < 0.5 else walls.T)[row, column : column + rng.integers(*lengths)] = True


def _add_pocket(walls: np.ndarray, rng: np.random.Generator) -> None:
    """Two walls that meet at the corner nearest the goal: heading straight for it is a trap."""
    row, column = SIZE - BLOCK + rng.integers(0, 2, size=2)
    last_row, last_column = SIZE - rng.integers(0, 3, size=2)
    walls[row, column:last_column] = True
    walls[row:last_row, column] = True
