import json

import gymnasium as gym
import h5py
import numpy as np
import pytest

from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.errors import UserError
from pgo2_lightning.evaluation.rollouts import roll_out
from pgo2_lightning.tasks import maze2d
from pgo2_lightning.tasks.config import TaskConfig
from pgo2_lightning.tasks.maze2d import MazeTask
from pgo2_lightning.tasks.snapshots import restore_snapshot, take_snapshot

pytest.importorskip("mujoco")


def make_task(seed=200, path=None, **settings):
    return MazeTask(TaskConfig(log_rows=6000, **settings), seed, DataConfig(path=path))


@pytest.fixture(scope="module")
def whole():
    return make_task(shift="none").make_log()


@pytest.mark.parametrize(
    ("maze", "name"), [("umaze", "UMaze"), ("medium", "Medium"), ("large", "Large")]
)
def test_each_step_is_that_of_gymnasium_robotics(maze, name):
    gym.register_envs(pytest.importorskip("gymnasium_robotics"))
    theirs, task = gym.make(f"PointMaze_{name}-v3").unwrapped, make_task(maze=maze)
    theirs.reset(seed=0)
    ours, rng, bounces = task.make_env(), np.random.default_rng(0), 0
    rows, columns = len(task.layout.plan), len(task.layout.plan[0])
    assert [[mark == "#" for mark in row] for row in task.layout.plan] == [
        [cell == 1 for cell in row] for row in theirs.maze.maze_map
    ]
    ours.reset()
    for action in rng.uniform(-1, 1, (15, 2)).repeat(40, axis=0):
        (row, column), before = ours.data.qpos, ours.data.qvel.copy()
        place = np.array([column - columns / 2 + 0.7, rows / 2 - 0.7 - row])
        theirs.point_env.set_state(place, np.array([before[1], -before[0]]))
        x, y, vx, vy = theirs.step(np.array([action[1], -action[0]]))[0]["observation"]
        expected = rows / 2 - 0.7 - y, x + columns / 2 - 0.7, -vy, vx
        np.testing.assert_allclose(ours.step(action)[0], expected, atol=1e-5)
        bounces += np.abs(ours.data.qvel - before).max() > 0.5
    assert bounces


def test_the_log_never_enters_the_region_in_which_the_unseen_starts_lie(whole):
    task = make_task()
    log, marks = task.make_log(), task.layout.marks_at
    assert "u" in marks(whole.observations)
    assert "u" not in marks(np.vstack([log.observations, log.next_observations]))
    going_on = ~log.truncated[:-1]
    assert np.array_equal(log.next_observations[:-1][going_on], log.observations[1:][going_on])
    for name, mark in (("unseen", "u"), ("seen", ".")):
        places = np.array([start.options["qpos"] for start in task.starts()[name]])
        assert set(marks(places)) == {mark}


def test_the_reward_is_one_near_the_goal_and_nothing_ends_an_episode_early(whole):
    near = np.linalg.norm(whole.next_observations[:, :2] - (6, 6), axis=1) <= 0.5
    assert near.any() and np.array_equal(whole.rewards, near)
    assert not whole.terminated.any()
    assert np.flatnonzero(whole.truncated).tolist() == list(range(599, 6000, 600))


def test_starts_and_snapshots_restore_exactly():
    task, actions = make_task(), np.random.default_rng(0).uniform(-1, 1, (200, 2))
    env, other, start = task.make_env(), task.make_env(), task.starts()["unseen"][0]
    assert env.reset()[0].tolist() == np.float32([*start.options.values()]).flatten().tolist()
    path = [env.step(action)[0] for action in actions[:100]]
    other.reset()
    assert restore_snapshot(other, json.loads(json.dumps(take_snapshot(env))))
    for action in actions[100:]:
        assert np.array_equal(env.step(action)[0], other.step(action)[0])
    env.reset(options=start.options)
    assert np.array_equal(path, [env.step(action)[0] for action in actions[:100]])


@pytest.mark.parametrize("maze", ["umaze", "medium", "large"])
def test_the_expert_scores_100_and_heading_straight_for_the_goal_fails(maze):
    task = make_task(maze=maze)
    starts, env = task.starts()["unseen"][:2], task.make_env()

    def score(name):
        def act(observations):
            return [task.controllers()[name](env, row, None) for row in observations]

        episodes = roll_out(act, task.make_env, starts, 1000)
        return task.reference(starts).score(np.mean([episode.total() for episode in episodes]))

    assert score("expert") == pytest.approx(100) and score("straight_to_goal") <= 0
    assert task.reference(starts).expert > 0.3 * task.layout.horizon


def write_d4rl(path, log, **changes):
    """As D4RL has it: no next observations, and a reward that belongs to the observation."""
    rewards = np.linalg.norm(log.observations[:, :2] - (6, 6), axis=1) <= 0.5
    arrays = {"observations": log.observations, "actions": log.actions, "timeouts": log.truncated}
    with h5py.File(path, "w") as file:
        file.update(
            arrays | {"rewards": np.float64(rewards), "terminals": log.terminated} | changes
        )
    return str(path)


def test_a_d4rl_file_gives_the_same_rows_as_the_generated_log(whole, tmp_path):
    task = make_task(path=write_d4rl(tmp_path / "maze.hdf5", whole))
    log = task.shifted(task.read_log())
    assert 0 <= len(make_task().make_log()) - len(log) <= 10
    for part in ("observations", "actions", "rewards", "next_observations"):
        assert np.array_equal(getattr(log, part), getattr(whole, part)[log.source_rows]), part


def test_another_mazes_file_and_another_systems_are_named(whole, tmp_path):
    task = make_task(path=write_d4rl(tmp_path / "maze.hdf5", whole), maze="large")
    with pytest.raises(UserError, match=r"It fits task\.maze=medium"):
        task.shifted(task.read_log())
    shuffled = np.random.default_rng(0).permutation(whole.observations)
    task = make_task(path=write_d4rl(tmp_path / "other.hdf5", whole, observations=shuffled))
    with pytest.raises(UserError, match="not a maze2d log"):
        task.shifted(task.read_log())


def test_the_recipe_is_frozen(whole, monkeypatch):
    """Published scores rest on these. A change needs a new `_RECIPE`, and new measurements."""
    assert (maze2d._RECIPE, maze2d._LOG_EPISODES, maze2d._STARTS) == (1, 500, 10)
    assert (maze2d.NOISE, maze2d.LEGS) == (0.5, 4)
    task = make_task()
    summary = whole.observations.mean(), whole.actions.std(), len(task.make_log())
    summary += (
        *task.starts()["unseen"][0].options["qpos"],
        *task.reference(task.starts()["seen"][:1]),
    )
    assert summary == pytest.approx(
        (1.9238, 0.72425, 4916.0, 0.94831, 5.9088, 0.0, 399.0), rel=1e-3
    )
    assert not np.array_equal(make_task(201, shift="none").make_log().actions, whole.actions)
    monkeypatch.delattr(maze2d, "record")  # so this one comes from the cache
    assert np.array_equal(make_task(shift="none").make_log().actions, whole.actions)
