import h5py
import numpy as np
import pytest

from pgo2_lightning.data.config import ColumnsConfig, DataConfig
from pgo2_lightning.data.readers import pixels
from pgo2_lightning.data.spaces import DiscreteActions
from pgo2_lightning.errors import UserError

# Three episodes: one that terminates, one that times out, and one that the file cuts short.
# Every pixel of frame i is i.
STACKS = [
    *([0, 0, 0], [0, 0, 1], [0, 1, 2], [1, 2, 3]),
    *([4, 4, 4], [4, 4, 5], [4, 5, 6]),
    *([7, 7, 7], [7, 7, 8]),
]
KEPT = [0, 1, 2, 3, 4, 5, 7]


def pictures(numbers):
    return np.tile(np.uint8(numbers)[..., None, None], (5, 6))


def arrays(**changes):
    rows = np.arange(9)
    usual = {"observations": pictures(rows), "actions": rows % 4, "rewards": rows / 2}
    return usual | {"terminals": rows == 3, "timeouts": rows == 6} | changes


def write(path, content):
    if path.suffix == ".npz":
        np.savez_compressed(path, **content)
    else:
        with h5py.File(path, "w") as file:
            file.update(content)
    return path


def read(path, most=100, **settings):
    config = DataConfig(path=str(path), **settings)
    return pixels.read_pixels(config, DiscreteActions(4), (3, 5, 6), most)


@pytest.fixture(params=["log.npz", "log.hdf5"])
def path(request, tmp_path):
    return tmp_path / request.param


@pytest.mark.parametrize("stored", [np.arange(9), np.arange(9)[:, None], STACKS], ids=np.shape)
def test_frames_and_stacks_give_the_same_log_and_no_stack_spans_two_episodes(path, stored):
    log = read(write(path, arrays(observations=pictures(stored))))
    np.testing.assert_array_equal(log.observations[:], pictures(STACKS)[KEPT])
    going_on = ~log.terminated
    expected = pictures(STACKS)[np.add(KEPT, 1)]
    np.testing.assert_array_equal(log.next_observations[going_on], expected[going_on])
    assert (log.actions.tolist(), (2 * log.rewards).tolist()) == ([0, 1, 2, 3, 0, 1, 3], KEPT)
    assert log.terminated.nonzero()[0].tolist() == [3]
    assert log.truncated.nonzero()[0].tolist() == [5, 6]
    assert log.observations.frames is log.next_observations.frames
    assert len(log.observations.frames) <= 9 + 3 * 2


def test_stacks_that_were_padded_with_black_stay_so(path):
    stacks = np.add(STACKS, 1)
    stacks[[0, 4, 7], :2] = stacks[[1, 5, 8], :1] = 0
    log = read(write(path, arrays(observations=pictures(stacks))))
    np.testing.assert_array_equal(log.observations[:], pictures(stacks)[KEPT])


def test_other_names_episode_ids_and_next_observations_are_understood(path):
    content = {"screen": pictures(range(9)), "next_screen": pictures(range(1, 10))}
    content |= {"action": np.ones((9, 1)), "reward": np.ones(9), "episode": [5] * 4 + [2] * 5}
    log = read(write(path, content), columns=ColumnsConfig(observations=["screen"]))
    assert log.observations[:][:, 0, 0, 0].tolist() == [0, 0, 0, 4, 4, 4, 5]
    assert log.next_observations[:][:, -1, 0, 0].tolist() == [1, 2, 3, 5, 6, 7, 8]
    assert "Not used: 'next_screen'." in log.notes


def test_a_dropped_row_keeps_its_frame_in_the_stacks_that_follow(path):
    write(path, arrays(rewards=np.where(np.arange(9) == 1, np.nan, 0)))
    with pytest.raises(UserError, match=r"row 1\b.*drop_bad_rows"):
        read(path)
    log = read(path, drop_bad_rows=True)
    np.testing.assert_array_equal(log.observations[:], pictures(STACKS)[[0, 2, 3, 4, 5, 7]])


def test_a_row_with_only_a_frame_closes_its_episode(path):
    idle = np.where(np.isin(np.arange(9), [3, 8]), np.nan, 0)
    flags = {"terminals": np.arange(9) == 2, "timeouts": np.zeros(9)}
    log = read(write(path, arrays(actions=idle, rewards=idle, **flags)))
    after = log.next_observations[[2, 3, 6]][..., 0, 0]
    assert after.tolist() == [[1, 2, 3], [4, 4, 5], [6, 7, 8]]


def test_interleaved_episodes_are_stacked_apart(path):
    content = arrays(episode=np.arange(9) % 2)
    del content["terminals"], content["timeouts"]
    log = read(write(path, content), interleaved=True)
    assert log.observations[[2, 4, 6]][..., 0, 0].tolist() == [[0, 2, 4], [1, 1, 1], [1, 3, 5]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observations": pictures(range(9)) / 255}, "float64, but frames must be uint8"),
        ({"observations": pictures(STACKS).transpose(0, 2, 3, 1)}, r"\(9, 5, 6, 3\), but frames"),
        ({"observations": pictures(STACKS)[:, ::-1]}, "row 1: this stack does not continue"),
        ({"observations": pictures(STACKS), "timeouts": np.zeros(9)}, "row 7: this stack"),
        ({"observations": pictures(range(7))}, "7 rows, but 'rewards' has 9"),
        ({"observations": pictures(range(101))}, "too large"),
        ({"observation_2": pictures(range(9))}, "several arrays of observations"),
        ({"actions": np.arange(9)}, r"row 4\b"),
    ],
)
def test_a_mistake_in_the_file_is_named(path, changes, message):
    with pytest.raises(UserError, match=message):
        read(write(path, arrays(**changes)))


def test_a_file_that_is_absent_damaged_or_of_another_kind_is_named(path):
    with pytest.raises(UserError, match="does not exist"):
        read(path)
    path.write_bytes(write(path, arrays()).read_bytes()[:300])
    with pytest.raises(UserError, match="cut short, damaged"):
        read(path)
    with pytest.raises(UserError, match=r"must be an \.hdf5, \.h5 or \.npz"):
        read(path.with_suffix(".csv"))


def test_fortran_order_is_refused_rather_than_scrambled(tmp_path):
    frames = np.asfortranarray(pictures(range(9)))
    with pytest.raises(UserError, match="Fortran order"):
        read(write(tmp_path / "log.npz", arrays(observations=frames)))
