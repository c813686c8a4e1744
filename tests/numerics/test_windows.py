from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.signal import lfilter

from pgo2_lightning.algorithms.pgo2.windows import edges, window_length, windows
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.tasks.deletion import delete_rows


@pytest.mark.parametrize("seed", range(5))
def test_windows_agree_with_a_plain_loop(seed):
    rng = np.random.default_rng(seed)
    length, (terminated, truncated) = int(rng.integers(1, 7)), rng.random((2, 60)) < 0.15
    states, rewards = np.zeros((60, 1), np.float32), rng.normal(size=60).astype(np.float32)
    found = windows(
        Transitions(states, states, rewards, states, terminated, truncated), length, 0.9
    )
    for row in range(60):
        last = row
        while last < min(row + length - 1, 59) and not (terminated[last] or truncated[last]):
            last += 1
        total = sum(0.9 ** (step - row) * rewards[step] for step in range(row, last + 1))
        discount = 0 if terminated[last] else 0.9 ** (last - row + 1)
        assert [part[row] for part in found] == pytest.approx([total, discount, last], abs=1e-5)


@pytest.mark.parametrize(
    ("memory", "shape", "length"),
    [(0.95, "plain", 5), (0.6, "plain", 1), (0.0, "sparse", 5), (0.0, "constant", 5)],
)
def test_a_window_is_one_step_only_where_rewards_are_dense_and_fleeting(memory, shape, length):
    rewards = lfilter([1], [1, -memory], np.random.default_rng(0).normal(size=12_000)) + 100
    rewards = {"plain": rewards, "sparse": rewards > 102, "constant": 0 * rewards + 1}[shape]
    assert window_length(replace(circling(), rewards=rewards.astype(np.float32))) == length


def circling():
    """60 episodes of 200 steps round a ring, each from another angle."""
    rng = np.random.default_rng(0)
    angles = rng.uniform(0, 2 * np.pi, (60, 1)) + 0.02 * np.arange(201)
    points = np.stack([np.cos(angles), np.sin(angles)], -1).astype(np.float32)
    states, following = points[:, :-1].reshape(-1, 2), points[:, 1:].reshape(-1, 2)
    last, nothing = np.arange(12_000) % 200 == 199, np.zeros(12_000, np.float32)
    return Transitions(states, nothing[:, None], nothing, following, last & False, last)


def edges_of(log):
    return edges(log, torch.tensor(log.observations), torch.tensor(log.next_observations))


def test_the_border_of_a_deleted_region_is_an_edge_and_nothing_else_is():
    log = circling()
    cut = delete_rows(log, (log.observations[:, 0] > 0.9) | (log.next_observations[:, 0] > 0.9), "")
    x, y = cut.next_observations.T
    entering = cut.truncated & (x > 0.89) & (y < 0)
    assert entering.sum() > 20
    assert edges_of(cut)[entering].all()
    assert not edges_of(cut)[(x < 0.8) | (y > 0)].any()


@pytest.mark.parametrize("share", [0, 0.005, 0.2])
def test_time_limits_and_scattered_gaps_are_no_edges(share):
    log = delete_rows(circling(), np.random.default_rng(1).random(12_000) < share, "")
    assert not edges_of(log).any()
