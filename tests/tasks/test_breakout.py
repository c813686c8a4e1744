import json

import gymnasium as gym
import numpy as np
import pytest

from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.errors import UserError
from pgo2_lightning.evaluation.rollouts import roll_out
from pgo2_lightning.tasks.config import TaskConfig
from pgo2_lightning.tasks.snapshots import restore_snapshot, take_snapshot

pytest.importorskip("ale_py")
pytest.importorskip("cv2")

from pgo2_lightning.tasks import breakout
from pgo2_lightning.tasks.breakout import BALL_Y, LIVES, NOOP, Breakout, BreakoutTask

ROWS = 4000


@pytest.fixture(scope="module", autouse=True)
def _two_starts():
    """Each start costs a game's opening."""
    with pytest.MonkeyPatch.context() as patch:
        full = breakout._STARTS
        patch.setattr(breakout, "_STARTS", 2)
        yield full


def make_task(shift=None, seed=200, rows=ROWS, path=None):
    return BreakoutTask(TaskConfig(shift=shift, log_rows=rows), seed, DataConfig(path=path))


@pytest.fixture(scope="module")
def whole():
    return make_task("none").make_log()


def holds(stacks, stack):
    newest = (stacks.frames == stack[-1]).all(axis=(1, 2))
    return (stacks[newest[stacks.places[:, -1]]] == stack).all(axis=(1, 2, 3)).any()


def test_frames_and_rewards_equal_those_of_gymnasiums_atari_wrappers():
    theirs = gym.make("ALE/Breakout-v5", frameskip=1, repeat_action_probability=0.0)
    theirs = gym.wrappers.AtariPreprocessing(theirs, noop_max=0)
    theirs = gym.wrappers.FrameStackObservation(theirs, 4)
    ours, rng = Breakout(sticky=0), np.random.default_rng(0)
    stack, _ = ours.reset(seed=0)
    theirs.reset(seed=0)
    theirs.unwrapped.ale.act(0)  # the frame that draws our first screen
    step, total, over = 0, 0, False
    while not over:
        action = breakout.follower(ours, stack, rng) if total < 3 else 1
        stack, reward, over, *_ = ours.step(action)
        expected, their_reward, their_over, *_ = theirs.step(action)
        assert (reward, over) == (their_reward, their_over)
        step, total = step + 1, total + reward
        if step >= 4 and not over:
            np.testing.assert_array_equal(stack, expected)
    assert total >= 3


def test_a_policy_that_never_fires_is_served_and_loses():
    env = Breakout()
    env.reset(seed=0)
    in_play = []
    while not env.step(NOOP)[2] and len(in_play) < 400:
        in_play.append(env.ram[BALL_Y] > 0)
    assert env.ram[LIVES] == 0
    assert in_play.index(True) == 10


def test_the_cap_truncates_and_the_expert_keeps_its_lives_until_then(monkeypatch):
    monkeypatch.setattr(breakout, "HORIZON", 300)
    env = Breakout()
    (stack, _), total = env.reset(seed=0), 0
    for step in range(1, 301):
        action = breakout.expert(env, stack, None)
        stack, reward, terminated, truncated, _ = env.step(action)
        assert (terminated, truncated) == (False, step == 300)
        total += reward
    assert total >= 5
    assert env.ram[LIVES] >= 4


def test_logged_stacks_are_the_games_own_and_never_span_two(whole):
    ends = np.flatnonzero(whole.terminated | whole.truncated)
    assert len(ends) >= 3
    for first in (0, *(ends[:-1] + 1)):
        assert (whole.observations[first] == whole.observations[0][0]).all()
    stack, steps = make_task()._play(Breakout(), 1)
    for row, step in enumerate(steps, start=ends[0] + 1):
        assert np.array_equal(whole.observations[row], stack)
        assert np.array_equal(whole.next_observations[row], stack := step.after)
        assert (whole.actions[row], whole.rewards[row]) == (step.action, step.reward)
    assert row == ends[1]
    assert whole.observations.frames is whole.next_observations.frames
    assert whole.observations.frames.nbytes == (ROWS + len(ends)) * 84 * 84


def test_the_default_shift_deletes_a_fifth_and_ends_an_episode_at_each_gap(whole):
    log = make_task().make_log()
    assert len(log) / ROWS == pytest.approx(0.8, abs=0.03)
    rows = np.searchsorted(whole.observations.places[:, -1], log.observations.places[:, -1])
    for part in ("actions", "rewards", "terminated"):
        np.testing.assert_array_equal(getattr(log, part), getattr(whole, part)[rows])
    np.testing.assert_array_equal(
        log.next_observations.places, whole.next_observations.places[rows]
    )
    gaps = np.append(np.diff(rows) > 1, True)
    np.testing.assert_array_equal(log.truncated, gaps & ~log.terminated)


def test_the_region_shift_leaves_no_ball_by_the_left_wall(whole):
    log = make_task("region").make_log()
    assert 0.6 < len(log) / ROWS < 0.95
    for stacks in (log.observations, log.next_observations):
        assert not stacks.frames[np.unique(stacks.places), 38:75, 5:15].any()


@pytest.mark.parametrize("shift", ["rows", "region"])
def test_unseen_starts_are_deleted_states_and_seen_ones_are_logged(shift):
    task = make_task(shift, rows=ROWS)
    log, whole, env = task.make_log(), make_task("none").make_log(), task.make_env()
    assert list(task.starts()) == ["unseen", "seen"]
    for name, (start, *_) in task.starts().items():
        stack, _ = env.reset(seed=start.seed, options=start.options)
        assert env.ram[LIVES] == 5
        assert holds(whole.observations, stack)
        kept = holds(log.observations, stack) or holds(log.next_observations, stack)
        assert kept == (name == "seen")


def test_a_position_goes_on_exactly_as_the_game_that_it_was_taken_from():
    env, other, rng = Breakout(), Breakout(), np.random.default_rng(0)
    stack, _ = env.reset(seed=0)
    for _ in range(60):
        stack = env.step(breakout.behaviour(env, stack, rng))[0]
    position = json.loads(json.dumps(env.position()))
    env.np_random, actions = np.random.default_rng(7), rng.integers(4, size=60)
    expected = [env.step(action) for action in actions]
    np.testing.assert_array_equal(other.reset(seed=7, options={"position": position})[0], stack)
    np.testing.assert_equal([other.step(action) for action in actions], expected)


def test_games_that_share_the_emulator_do_not_disturb_each_other():
    task = make_task()
    starts = [*task.starts()["unseen"], task.starts()["seen"][0]]

    def act(stacks):
        return stacks.sum(axis=(1, 2, 3)) % 4

    together = roll_out(act, task.make_env, starts, 400)
    for start, episode in zip(starts, together, strict=True):
        (alone,) = roll_out(act, task.make_env, [start], 400)
        assert np.array_equal(alone.observations[-1], episode.observations[-1])
        assert (alone.rewards, alone.terminated) == (episode.rewards, episode.terminated)
    np.testing.assert_array_equal(task.make_env().reset()[0], together[0].observations[0])
    figure = task.draw({"unseen": [np.array(together[0].observations)]})
    assert figure.axes[-1].get_title() == f"step {len(together[0].rewards)}"


def test_a_snapshot_resumes_exactly_with_its_sticky_actions_and_its_clock(monkeypatch):
    monkeypatch.setattr(breakout, "HORIZON", 60)
    env, other, actions = Breakout(), Breakout(), np.random.default_rng(0).integers(2, 4, size=60)
    env.reset(seed=1)
    other.reset(seed=2)
    for action in actions[:6]:  # while the serve is still awaited
        env.step(action)
    assert restore_snapshot(other, json.loads(json.dumps(take_snapshot(env))))
    for action in actions[6:]:
        np.testing.assert_equal(outcome := other.step(action), env.step(action))
    assert outcome[3]


def test_a_log_written_to_a_file_reads_back_and_shifts_alike(whole, tmp_path):
    first = int(whole.terminated.argmax()) + 1
    rows = slice(0, first + 50)
    columns = {"actions": whole.actions, "rewards": whole.rewards, "terminals": whole.terminated}
    frames = whole.observations.frames[whole.observations.places[rows, -1]]
    np.savez(tmp_path / "log.npz", observations=frames, **{k: v[rows] for k, v in columns.items()})
    task = make_task(path=str(tmp_path / "log.npz"))
    read, expected = task.shifted(task.read_log()), task.make_log()
    assert first * 0.7 < len(read) < first + 49
    assert np.array_equal(read.observations[:], expected.observations[: len(read)])
    np.testing.assert_array_equal(read.actions, expected.actions[: len(read)])


def test_a_log_is_seeded_and_made_once(whole, monkeypatch):
    short, other = (make_task("none", seed, 100).make_log() for seed in (200, 201))
    assert np.array_equal(short.next_observations[:], whole.next_observations[:100])
    assert (other.actions != short.actions).any()
    monkeypatch.setattr(BreakoutTask, "_record", None)
    assert len(make_task("none").make_log()) == ROWS


def test_the_recipe_is_frozen(whole, _two_starts):
    """Published scores rest on these. A change needs a new `_RECIPE`, and new measurements."""
    task = make_task(rows=None)
    assert (task.shift, task.rows, _two_starts) == ("rows", 200_000, 10)
    assert task.reference([]) == (1.7, 30.5)
    recipe = {key: task._recipe()[key] for key in ("recipe", "rules", "behaviour")}
    assert recipe == {"recipe": 1, "rules": [2000, 0.25, 10], "behaviour": [0.3, 0.1]}
    # The emulator works in whole numbers, so these are the same on every machine.
    summary = np.flatnonzero(whole.terminated).tolist(), np.bincount(whole.actions).tolist()
    assert (*summary, whole.rewards.sum(), len(make_task().make_log())) == (
        [872, 1737, 2456, 3198],
        [2000, 128, 919, 953],
        105,
        3189,
    )


def test_wrong_settings_are_named():
    with pytest.raises(UserError, match="Did you mean 'rows'"):
        make_task("row")
    with pytest.raises(UserError, match="log_rows is at most 2,000,000"):
        make_task(rows=3_000_000)
