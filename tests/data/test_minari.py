"""Datasets written by the minari package, against what it reads back."""

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

from pgo2_lightning import UserError, load_transitions

minari = pytest.importorskip("minari")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

BOX = spaces.Box(-1, 1, (2,))
# A space, and how a batch of it becomes rows.
OBSERVATIONS = {
    "box": (spaces.Box(-1, 1, (2, 3), np.float64), lambda batch: [batch]),
    "discrete": (spaces.Discrete(9), lambda batch: [batch]),
    "dict": (
        spaces.Dict([("z", BOX), ("a", spaces.Dict([("y", spaces.Discrete(4)), ("x", BOX)]))]),
        lambda batch: [batch["a"]["x"], batch["a"]["y"], batch["z"]],
    ),
    "tuple": (spaces.Tuple([spaces.Discrete(50) for _ in range(12)]), list),
    "jpeg": (spaces.Box(0, 255, (32, 32, 3), np.uint8), lambda batch: [batch]),
}


def draw(space, count):
    samples = [space.sample() for _ in range(count)]
    return concatenate(space, samples, create_empty_array(space, count))


def create(observation_space, action_space, data_format="hdf5", lengths=(3, 1, 4) * 4, nan=False):
    observation_space.seed(0)
    action_space.seed(1)
    buffers = [
        minari.data_collector.EpisodeBuffer(
            observations=draw(observation_space, length + 1),
            actions=draw(action_space, length),
            rewards=[np.nan if nan and index == 2 else index + t / 4 for t in range(length)],
            terminations=[False] * (length - 1) + [index % 3 == 0],
            truncations=[False] * (length - 1) + [index % 3 == 1],
        )
        for index, length in enumerate(lengths)
    ]
    return minari.create_dataset_from_buffers(
        "plant/test-v0",
        buffers,
        observation_space=observation_space,
        action_space=action_space,
        data_format=data_format,
    )


@pytest.mark.parametrize("data_format", ["hdf5", "arrow", "parquet"])
@pytest.mark.parametrize("kind", OBSERVATIONS)
def test_every_step_is_read_in_order(kind, data_format):
    space, members = OBSERVATIONS[kind]
    actions = spaces.Discrete(3) if kind == "discrete" else BOX
    episodes = list(create(space, actions, data_format).iterate_episodes())
    observed = [
        np.hstack([part.reshape(len(part), -1) for part in members(episode.observations)])
        for episode in episodes
    ]
    log = load_transitions("plant/test-v0")
    for found, expected in (
        (log.observations, [rows[:-1].astype(np.float32) for rows in observed]),
        (log.next_observations, [rows[1:].astype(np.float32) for rows in observed]),
        (log.actions, [episode.actions for episode in episodes]),
        (log.rewards, [episode.rewards for episode in episodes]),
        (log.terminated, [episode.terminations for episode in episodes]),
    ):
        np.testing.assert_array_equal(found, np.concatenate(expected))
    ends = np.cumsum([len(episode) for episode in episodes]) - 1
    assert np.flatnonzero(log.terminated ^ log.truncated).tolist() == ends.tolist()


def test_the_folder_and_the_file_inside_it_are_the_same_log(tmp_path, assert_same):
    create(BOX, BOX)
    folder = tmp_path / "minari/plant/test-v0"
    for source in (folder, folder / "data", folder / "data/main_data.hdf5"):
        assert_same(load_transitions(source), load_transitions("plant/test-v0"))


def test_a_part_of_a_dict_can_be_chosen():
    episode = create(OBSERVATIONS["dict"][0], BOX)[0]
    log = load_transitions("plant/test-v0", columns={"observations": ["observations/z"]})
    np.testing.assert_array_equal(log.next_observations[:3], episode.observations["z"][1:])


def test_a_bad_cell_is_placed_in_its_episode():
    create(BOX, BOX, nan=True)
    with pytest.raises(UserError, match=r"row 4 \(episode 2, step 0\), column 'rewards'"):
        load_transitions("plant/test-v0")


@pytest.mark.parametrize("data_format", ["hdf5", "arrow", "parquet"])
def test_a_cut_dataset_is_refused(data_format, tmp_path):
    create(BOX, BOX, data_format)
    path = max((tmp_path / "minari").rglob(f"*.{data_format}"))
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(UserError, match="cut short"):
        load_transitions("plant/test-v0")
