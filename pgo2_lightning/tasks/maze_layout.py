"""D4RL's three mazes (Fu et al. 2020), in its coordinates: a position is (row, column)."""

import math
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from pgo2_lightning.tasks.task import Reference

Cell = tuple[int, int]

# D4RL's walls are off its grid: cell i reaches from i − 0.7 to i + 0.3.
CENTRE = -0.2
GOAL_RADIUS = 0.5


@dataclass(frozen=True)
class MazeLayout:
    plan: tuple[str, ...]  # `#` is a wall, `G` the goal, and `u` the region that the log lacks
    horizon: int
    published: Reference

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
