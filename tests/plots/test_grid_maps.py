"""What each map shows, read back from its artists. A map's x is the column and its y the row."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from matplotlib.quiver import Quiver

from pgo2_lightning.evaluation import plot_grid
from pgo2_lightning.evaluation.rollouts import roll_out
from pgo2_lightning.tasks.config import TaskConfig
from pgo2_lightning.tasks.gridworld import GridTask

UP, RIGHT, DOWN, LEFT = range(4)


@pytest.fixture(scope="module")
def task():
    return GridTask(TaskConfig(), seed=3)


@pytest.fixture(scope="module")
def planner(task):
    """Takes a shortest path, except that it pushes down in the last column."""
    steps = task.layout.steps_to(task.layout.goal)

    def choose(cell):
        nearest = min(range(4), key=lambda action: steps[task.layout.move(cell, action)])
        return DOWN if cell[1] == 19 else nearest

    return SimpleNamespace(
        act=lambda cells, **_: np.array([choose(tuple(map(int, c))) for c in cells]),
        guard=SimpleNamespace(limits=SimpleNamespace(start=None)),
    )


def arrows(figure):
    (quiver,) = [artist for artist in figure.axes[0].collections if isinstance(artist, Quiver)]
    return np.c_[quiver.Y, quiver.X], np.c_[quiver.V, quiver.U]


def test_each_free_cell_has_an_arrow_the_way_its_action_moves(task, planner):
    figure = plot_grid.policy_figure(task, planner)
    tails, moves = arrows(figure)
    cells = [tuple(cell) for cell in np.rint(tails + moves / 2).astype(int).tolist()]
    assert sorted(cells) == sorted(task.layout.cells(True) + task.layout.cells(False))
    directions = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])
    np.testing.assert_array_equal(np.sign(moves), directions[planner.act(cells)])

    starts = [start for group in task.starts().values() for start in group]
    arrived = sum(e.terminated for e in roll_out(planner.act, task.make_env, starts, 1000))
    assert 0 < arrived < len(cells)
    assert f"{arrived} of {len(cells)} cells" in figure.axes[0].get_title()
    np.testing.assert_array_equal(~figure.axes[0].images[0].get_array().mask, task.layout.walls)


def test_visits_are_those_of_the_evaluation_rollouts(task, planner):
    episodes = roll_out(planner.act, task.make_env, task.starts()["unseen"], 1000)
    expected = Counter(tuple(cell) for episode in episodes for cell in episode.observations)
    shown = plot_grid.visits_figure(task, planner).axes[0].images[-1].get_array().filled(0)
    assert {cell: count for cell, count in np.ndenumerate(shown) if count} == expected


def test_query_paths_tell_moves_from_bumps(task):
    steps = [((15, 18), (15, 17)), ((15, 17), (15, 17)), ((15, 17), (16, 17))]
    figure = plot_grid.query_paths_figure(task, steps)
    tails, moves = arrows(figure)
    assert np.rint(tails).tolist() == [[15, 18], [15, 17]]
    assert np.sign(moves).tolist() == [[0, -1], [1, 0]]
    assert figure.axes[0].collections[-1].get_offsets().tolist() == [[17, 15]]
    only_bumps = plot_grid.query_paths_figure(task, steps[1:2])
    assert len(only_bumps.axes[0].collections) == 1


def test_the_distance_map_measures_psi_from_the_query_start(task, untrained):
    policy, start = untrained(task.make_log(), task.space), task.layout.query_start
    shown = plot_grid.distance_maps_figure(task, policy).axes[0].images[-1].get_array()
    cells = torch.tensor([start, task.layout.goal], dtype=torch.float32)
    first, second = policy.network.psi(policy.units.state(cells))
    assert shown[start] == 0
    assert shown[task.layout.goal] == pytest.approx(float((first - second).norm()), rel=1e-4)
