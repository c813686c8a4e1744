import os
from pathlib import Path

import gymnasium as gym
import h5py
import numpy as np
import pytest

from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.errors import UserError
from pgo2_lightning.evaluation.rollouts import roll_out
from pgo2_lightning.tasks import walker2d
from pgo2_lightning.tasks.config import TaskConfig
from pgo2_lightning.tasks.walker2d import WalkerTask, load_gait

pytest.importorskip("mujoco")


def make_task(shift=None, path=None):
    return WalkerTask(TaskConfig(shift=shift, log_rows=3000), 200, DataConfig(path=path))


@pytest.fixture(scope="module")
def generated():
    return make_task()._generated()


def from_standing(act):
    task = make_task("none")
    starts = task.starts()["unseen"][:2]
    return np.mean([episode.total() for episode in roll_out(act, task.make_env, starts, 1000)])


@pytest.mark.filterwarnings("ignore:.*out of date")
def test_each_step_is_that_of_gymnasiums_v4(generated):
    (log, states), theirs = generated, gym.make("Walker2d-v4").unwrapped
    theirs.reset(seed=0)
    for row in [*range(0, len(log), 10), *np.flatnonzero(log.terminated)]:
        theirs.set_state(states[row, :9], states[row, 9:])
        observation, reward, terminated, *_ = theirs.step(log.actions[row])
        np.testing.assert_allclose(log.next_observations[row], observation, atol=1e-3)
        assert log.rewards[row] == pytest.approx(reward, abs=1e-4)
        assert log.terminated[row] == terminated
    assert log.terminated.any()


def test_a_stored_state_replays_the_log_exactly(generated):
    (log, states), env = generated, make_task().make_env()
    env.reset(options={"qpos": states[100, :9].tolist(), "qvel": states[100, 9:].tolist()})
    replayed = [env.step(action)[0] for action in log.actions[100:200]]
    assert np.array_equal(replayed, log.next_observations[100:200])


@pytest.mark.parametrize("shift", ["region", "rows"])
def test_a_fifth_is_deleted_and_the_unseen_starts_are_from_it(shift, generated):
    task, whole = make_task(shift), generated[0]
    log, env = task.make_log(), task.make_env()
    assert len(log) / len(whole) == pytest.approx(0.8, abs=0.015)
    kept = {row.tobytes() for row in np.vstack([log.observations, log.next_observations])}
    logged = {row.tobytes() for row in whole.observations}
    for name, among in (("unseen", logged - kept), ("seen", kept)):
        firsts = [env.reset(options=start.options)[0].tobytes() for start in task.starts()[name]]
        assert len(firsts) == 10 and set(firsts) <= among
    if shift == "region":
        assert env.reset()[0][8] < log.observations[:, 8].min()


def test_the_expert_is_one_and_the_behaviour_is_middling():
    expert, behaviour = (
        from_standing(lambda rows, gait=gait: [gait(None, row, None) for row in rows])
        for gait in (load_gait(name, noisy=False) for name in ("expert", "behaviour"))
    )
    assert expert > 4592.3 and 0.2 < behaviour / 4592.3 < 0.7


@pytest.mark.skipif("PGO2_TEST_DATA" not in os.environ, reason="needs PGO2_TEST_DATA")
def test_another_projects_expert_earns_its_published_return():
    saved = np.load(Path(os.environ["PGO2_TEST_DATA"]) / "walker2d_policies" / "cs285.npz")
    assert saved["activation"] == "tanh" and not saved["squash"]

    def act(rows):
        hidden = (rows - saved["obs_mean"]) / saved["obs_std"]
        for layer in range(2):
            hidden = np.tanh(hidden @ saved[f"W{layer}"].T + saved[f"b{layer}"])
        return (hidden @ saved["W2"].T + saved["b2"]).clip(-1, 1)

    assert from_standing(act) == pytest.approx(5434, abs=100)


def write_d4rl(path, log, states):
    parts = "observations", "actions", "rewards", "next_observations"
    with h5py.File(path, "w") as file:
        file.update({part: getattr(log, part) for part in parts})
        file.update(terminals=log.terminated, timeouts=log.truncated)
        if states is not None:
            file.update({"infos/qpos": states[:, :9], "infos/qvel": states[:, 9:]})
    return str(path)


def test_a_d4rl_file_takes_the_generated_logs_place(generated, tmp_path):
    task = make_task(path=write_d4rl(tmp_path / "walker.hdf5", *generated))
    log = task.shifted(task.read_log())
    assert np.array_equal(log.observations, make_task().make_log().observations)
    assert task.starts() == make_task().starts()


def test_a_file_with_no_states_or_the_wrong_ones_is_named(generated, tmp_path):
    log, states = generated
    for stored, words in ((None, "lacks D4RL's infos/qpos"), (states[::-1], "row 0: infos/qpos")):
        task = make_task(path=write_d4rl(tmp_path / "walker.hdf5", log, stored))
        with pytest.raises(UserError, match=words):
            task.shifted(task.read_log())
    task = make_task("none", write_d4rl(tmp_path / "walker.hdf5", log, None))
    assert len(task.shifted(task.read_log())) == len(log)


def test_the_recipe_is_frozen(generated):
    """Published scores rest on these. A change needs a new `_RECIPE`, and new measurements."""
    assert (walker2d._RECIPE, walker2d._LOG_ROWS, walker2d._STARTS) == (1, 200_000, 10)
    assert make_task().shift == "region" and make_task().reference([]) == (1.629008, 4592.3)
    assert [load_gait(name, noisy=True).digest() for name in ("expert", "behaviour")] == [
        "dcd7bd0f5f1b2eaf",
        "ca35f20cb8554ea9",
    ]
    # Only the opening: a gait amplifies the last bits, in which machines may differ.
    assert generated[0].rewards[:20].sum() == pytest.approx(14.087, rel=1e-3)
