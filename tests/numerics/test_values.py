"""Returns, the critic's units and the log's table, against loops and linear solves."""

from itertools import product

import numpy as np
import pytest
import torch

from pgo2_lightning.data.spaces import DiscreteActions
from pgo2_lightning.data.table import tabulate
from pgo2_lightning.policies.units import ValueScale, discounted_returns


def test_returns_worked_by_hand(make_log):
    # The mean reward is 3, so what follows a cut is worth 3 / (1 − ½).
    log = make_log([1, 2, 3, 4, 5], terminated=[1], truncated=[1, 3])
    assert discounted_returns(log, 0.5).tolist() == [2, 2, 6.5, 7, 8]


@pytest.mark.parametrize("gamma", [0.0, 0.5, 0.99, 0.9999])
@pytest.mark.parametrize(("rows", "ends"), [(1, 0), (1, 1), (2, 0), (1025, 0), (3000, 20)])
def test_returns_against_a_backward_loop(make_log, gamma, rows, ends):
    rng = np.random.default_rng(rows)
    log = make_log(rng.normal(1, 3, rows), *rng.integers(rows, size=(2, ends)))
    rewards, truncated = log.rewards.astype(float), log.truncated.copy()
    later = unknown = rewards.mean() / (1 - gamma)
    expected = np.empty(rows)
    for row in reversed(range(rows)):
        later = 0 if log.terminated[row] else unknown if log.truncated[row] else later
        expected[row] = later = rewards[row] + gamma * later
    np.testing.assert_allclose(discounted_returns(log, gamma), expected, rtol=1e-9, atol=1e-9)
    assert (log.rewards == rewards).all() and (log.truncated == truncated).all()


def test_a_backup_in_the_critics_units_is_the_backup_in_the_users(make_log):
    scale = ValueScale.fit(make_log([100, 130, 90, 170], terminated=[1]), 0.9)
    rewards, after = torch.tensor([[5.0, 7.0], [200.0, 300.0]], dtype=torch.float64)
    target = scale.backup(rewards, scale.value(after), torch.tensor([False, True]))
    assert scale.user_value(target).tolist() == pytest.approx([5 + 0.9 * 200, 7])


@pytest.mark.parametrize("unit", [1e-20, 1e-3, 1e20])
def test_the_critic_sees_the_same_targets_in_any_unit_of_reward(make_log, unit):
    def targets(unit):
        log = make_log(unit * np.array([1, -3, 2, 8]), terminated=[1])
        scale, rewards = ValueScale.fit(log, 0.9), torch.tensor(log.rewards)
        backed_up = scale.backup(rewards, torch.ones(4), torch.tensor(log.terminated))
        return backed_up, rewards / scale.reward_spread

    torch.testing.assert_close(targets(unit), targets(1.0))


@pytest.mark.parametrize("reward", [0.0, 0.1, -1e6])
@pytest.mark.parametrize("terminated", [(), (4,), range(10)])
def test_a_constant_reward_gives_targets_of_ordinary_size(make_log, reward, terminated):
    log = make_log([reward] * 10, terminated)
    scale, rewards = ValueScale.fit(log, 0.99), torch.tensor(log.rewards)
    assert scale.scale > 0 and scale.reward_spread > 0
    assert scale.backup(rewards, torch.zeros(10), torch.tensor(log.terminated)).abs().max() < 10


@pytest.mark.parametrize("gamma", [0.0, 0.9, 0.99])
@pytest.mark.parametrize("seed", range(3))
def test_action_values_against_the_best_policys_linear_solve(make_log, seed, gamma):
    """A random MDP of 4 states and 3 actions, one of which the log never takes in state 0."""
    rng = np.random.default_rng(seed)
    states, actions = np.divmod(rng.integers(1, 12, 400), 3)
    after, ended = (states + actions + rng.integers(2, size=400)) % 4, rng.random(400) < 0.05
    rewards = rng.normal(size=(4, 3))[states, actions] + rng.normal(size=400)
    log = make_log(rewards, np.flatnonzero(ended), (), 10 - states, actions + 5, 10 - after)

    mean_reward, moves = np.full((4, 3), np.nan), np.zeros((4, 3, 4))
    for state, action in set(zip(states, actions, strict=True)):
        rows = (states == state) & (actions == action)
        mean_reward[state, action] = log.rewards[rows].mean(dtype=float)
        moves[state, action] = np.bincount(after[rows & ~ended], minlength=4) / rows.sum()
    values = [
        np.linalg.solve(np.eye(4) - gamma * moves[range(4), plan], mean_reward[range(4), plan])
        for plan in product((1, 2), *[range(3)] * 3)
    ]
    expected = mean_reward + gamma * moves @ np.max(values, axis=0)

    table = tabulate(log, DiscreteActions(3, start=5))
    order = 10 - table.states[:, 0].astype(int)
    np.testing.assert_allclose(table.action_values(gamma), expected[order], atol=1e-5)


def test_a_state_that_the_log_never_leaves_is_as_bad_as_any_can_be(make_log):
    log = make_log([-1, 2] * 2, [0, 2], [1, 3], [0] * 4, [0, 1] * 2, [0, 1] * 2)
    values = tabulate(log, DiscreteActions(2)).action_values(0.5)
    np.testing.assert_allclose(values, [[-1, 2 + 0.5 * -2], [np.nan, np.nan]])
