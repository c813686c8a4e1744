"""Replay buffers with several environments side by side."""

import numpy as np
import pytest

from pgo2_lightning import load_transitions

RANDOM = np.random.default_rng(0)
SEEN = np.float32(RANDOM.normal(size=(31, 3, 2)).cumsum(0) + np.array([[0], [50], [100]]))
BUFFER = {
    "observations": SEEN[:-1],
    "actions": RANDOM.random((30, 3, 1)),
    "rewards": RANDOM.random((30, 3)),
    "dones": np.zeros((30, 3)),
}


def in_turn(array):
    return array.swapaxes(0, 1).reshape(-1, *array.shape[2:])


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize(
    ("change", "steps"),
    [({}, 29), ({"observations": SEEN}, 30), ({"next_observations": SEEN[1:]}, 30)],
)
def test_each_environment_is_followed_on_its_own(change, steps, batch_first):
    arrays = BUFFER | change
    log = load_transitions(
        {k: a.swapaxes(0, 1) for k, a in arrays.items()} if batch_first else arrays
    )
    assert (log.observations == in_turn(SEEN[:steps])).all()
    assert (log.next_observations == in_turn(SEEN[1 : steps + 1])).all()
    assert (log.rewards == np.float32(in_turn(BUFFER["rewards"][:steps]))).all()
    assert log.truncated.sum() == 3


@pytest.mark.parametrize(("full", "steps"), [(True, 29), (False, 11)])
def test_a_ring_buffer_is_read_from_its_oldest_step(full, steps, tmp_path):
    ring = {key: np.roll(array, 12 * full, axis=0) for key, array in BUFFER.items()}
    np.savez(tmp_path / "buffer.npz", **ring, pos=12, full=full)
    assert (load_transitions(tmp_path / "buffer.npz").observations == in_turn(SEEN[:steps])).all()


@pytest.mark.parametrize("following", [{}, {"next_observations": SEEN[1:]}])
def test_a_vector_environments_reset_is_no_step(following):
    ends = np.zeros((30, 3), dtype=bool)
    ends[[5, 9, 20], [0, 1, 2]] = True
    rewards = np.where(np.roll(ends, 1, axis=0), 0, BUFFER["rewards"])
    log = load_transitions(BUFFER | following | {"dones": ends, "rewards": rewards})
    assert len(log) == (87 if following else 84) and log.rewards.all()
    assert (log.next_observations[log.terminated] == SEEN[[6, 10, 21], [0, 1, 2]]).all()


def test_tianshous_names():
    arrays = {"obs": [1, 2], "act": [0, 1], "rew": [3, 4], "obs_next": [2, 5]}
    log = load_transitions(arrays)
    assert (log.actions.tolist(), log.rewards.tolist()) == ([0, 1], [3, 4])
