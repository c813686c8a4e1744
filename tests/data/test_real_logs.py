"""Other projects' files, against a plain walk over their rows and against their physics."""

import csv
from itertools import pairwise

import gymnasium as gym
import h5py
import numpy as np
import pytest

from pgo2_lightning import load_transitions


def assert_rows(log, expected):
    observations, actions, rewards, following, terminated = map(
        np.float32, zip(*expected, strict=True)
    )
    np.testing.assert_array_equal(log.observations, observations)
    np.testing.assert_array_equal(log.actions, actions)
    np.testing.assert_array_equal(log.rewards, rewards)
    np.testing.assert_array_equal(log.next_observations, following)
    np.testing.assert_array_equal(log.terminated, terminated)


@pytest.mark.parametrize(
    ("name", "transitions", "episodes"),
    [("pendulum_random_v1.1.0.h5", 99_000, 500), ("cartpole_v1.1.0.h5", 99_732, 1_582)],
)
def test_d3rlpy_1_files_row_for_row(name, transitions, episodes, real_logs):
    with h5py.File(real_logs / "d3rlpy" / name) as file:
        keys = ("observations", "actions", "rewards", "terminals", "episode_terminals")
        rows = list(zip(*(file[key][()].tolist() for key in keys), strict=True))
    expected = []
    for index, (observation, action, reward, terminal, last) in enumerate(rows):
        if not last:
            expected.append((observation, action, reward, rows[index + 1][0], False))
        elif terminal:
            expected.append((observation, action, reward, observation, True))
    log = load_transitions(real_logs / "d3rlpy" / name)
    assert_rows(log, expected)
    assert (len(log), (log.terminated | log.truncated).sum()) == (transitions, episodes)


def test_cartpoles_terminals_are_where_its_simulator_puts_them(real_logs):
    log = load_transitions(real_logs / "d3rlpy/cartpole_v1.1.0.h5")
    ends = np.flatnonzero(log.terminated | log.truncated)
    env = gym.make("CartPole-v1").unwrapped
    for index in np.concatenate([ends, ends - 1]):
        env.state, env.steps_beyond_terminated = log.observations[index].astype(float), None
        following, _, terminated, _, _ = env.step(int(log.actions[index]))
        assert terminated == log.terminated[index]
        assert terminated or np.abs(following - log.next_observations[index]).max() < 1e-5


def test_coach_table_row_for_row(real_logs):
    path = real_logs / "coach/acrobot_dataset.csv"
    with path.open(newline="") as file:
        rows = list(csv.DictReader(file))

    def state(row):
        return [float(row[f"state_feature_{index}"]) for index in range(6)]

    expected = [
        (state(row), float(row["action"]), float(row["reward"]), state(following), False)
        for row, following in pairwise(rows)
        if row["episode_id"] == following["episode_id"]
    ]
    log = load_transitions(path)
    assert_rows(log, expected)
    assert (len(log), log.truncated.sum()) == (9_804, 30)
