import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy.sparse.csgraph import shortest_path

from pgo2_lightning.evaluation.rollouts import roll_out
from pgo2_lightning.tasks.config import TaskConfig
from pgo2_lightning.tasks.grid_layout import SIZE, draw_layout
from pgo2_lightning.tasks.gridworld import HORIZON, GridTask, GridWorld


@pytest.mark.parametrize("seed", range(6))
def test_path_lengths_equal_scipys_and_every_free_cell_reaches_the_goal(seed):
    layout = draw_layout(seed)
    free = np.argwhere(~layout.walls)
    adjacent = np.abs(free[:, None] - free).sum(-1) == 1
    goal = free.tolist().index(list(layout.goal))
    expected = shortest_path(adjacent, unweighted=True, indices=goal)
    assert np.isfinite(expected).all()
    np.testing.assert_array_equal(layout.steps_to(layout.goal)[~layout.walls], expected)


@pytest.mark.parametrize("seed", range(6))
def test_the_block_holds_a_trap_for_a_walker_who_heads_straight_for_the_goal(seed):
    layout = draw_layout(seed)
    straight = {cell: np.abs(np.subtract(cell, layout.goal)).sum() for cell in layout.cells(True)}
    trapped = [
        cell
        for cell in straight
        if layout.move(cell, 0) == cell and layout.move(cell, 3) == cell  # up and left are walls
    ]
    assert trapped
    assert layout.steps_to(layout.goal)[trapped[0]] > straight[trapped[0]]


def test_the_log_follows_the_rules_and_never_enters_the_block():
    task = GridTask(TaskConfig(), seed=3)
    log, layout = task.make_log(), task.layout
    for states in (log.observations, log.next_observations):
        assert not layout.unseen[tuple(states.astype(int).T)].any()
    env = GridWorld(layout, "dense")
    for row in range(0, len(log), 37):
        env.reset(options={"cell": tuple(log.observations[row].astype(int).tolist())})
        after, reward, terminated, _, _ = env.step(log.actions[row])
        np.testing.assert_array_equal(after, log.next_observations[row])
        assert (reward, terminated) == (pytest.approx(log.rewards[row]), log.terminated[row])
    going_on = ~(log.terminated | log.truncated)[:-1]
    assert (log.next_observations[:-1] == log.observations[1:]).all(1)[going_on].all()


def test_queries_and_the_headline_evaluation_start_inside_the_block():
    task = GridTask(TaskConfig(), seed=4)
    name, starts = next(iter(task.starts().items()))
    cells = [start.options["cell"] for start in starts]
    assert name == "unseen"
    assert len(set(cells)) == (task.layout.unseen & ~task.layout.walls).sum()
    assert all(task.layout.unseen[cell] for cell in cells)
    env = task.make_env()
    assert {tuple(env.reset(seed=seed)[0]) for seed in range(5)} == {task.layout.query_start}


def test_the_sparse_reference_is_the_shortest_paths_return():
    task = GridTask(TaskConfig(reward="sparse"), seed=5)
    starts, steps = task.starts()["unseen"], task.layout.steps_to(task.layout.goal)
    expected = np.mean([1 - 0.01 * steps[start.options["cell"]] for start in starts])
    assert task.reference(starts).expert == pytest.approx(expected)


def test_the_random_reference_matches_random_rollouts():
    task, rng = GridTask(TaskConfig(), seed=5), np.random.default_rng(0)
    starts = task.starts()["seen"]
    episodes = roll_out(lambda s: rng.integers(4, size=len(s)), task.make_env, starts * 2, HORIZON)
    assert np.mean([episode.total() for episode in episodes]) == pytest.approx(
        task.reference(starts).random, rel=0.03
    )


def test_layouts_follow_their_seed():
    assert np.array_equal(draw_layout(7).walls, GridTask(TaskConfig(layout=7), seed=1).layout.walls)
    assert not np.array_equal(draw_layout(7).walls, draw_layout(8).walls)
    assert draw_layout(7).walls.shape == (SIZE, SIZE)


def test_it_is_a_gymnasium_environment():
    env = GridWorld(draw_layout(0), "dense")
    check_env(env, skip_render_check=True)
    assert env.observation_space.contains(env.reset()[0])
