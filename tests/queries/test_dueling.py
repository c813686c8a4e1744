"""The dueling critic on a linear-quadratic system, whose values scipy gives."""

import numpy as np
import pytest
import torch
from scipy.linalg import solve_discrete_lyapunov

from pgo2_lightning.data.spaces import BoxActions
from pgo2_lightning.policies.batch import Batch

GAMMA, NOISE = 0.95, 0.25
DRIFT, PUSH = np.array([[0.97, 0.1], [0, 0.9]]), np.array([[0], [0.1]])
LOGGED = np.array([[-0.05, -0.05]])


def costs(gain):
    """P, where the discounted cost from s is s·Ps plus what noise adds."""
    return solve_discrete_lyapunov(GAMMA**0.5 * (DRIFT + PUSH @ gain).T, np.diag([1.0, 0]))


@pytest.fixture(scope="module")
def cart(train):
    rng = np.random.default_rng(0)
    states, rows = rng.normal(0, 0.6, (400, 2)), []
    for step in range(20):
        pushes = (states @ LOGGED.T + rng.normal(0, NOISE, (400, 1))).clip(-1, 1)
        after = states @ DRIFT.T + pushes @ PUSH.T
        rows.append((states, pushes, -(states[:, 0] ** 2), after, np.full(400, step == 19)))
        states = after
    *columns, last = (np.concatenate(np.stack(column, 1)) for column in zip(*rows, strict=True))
    columns[1] = columns[1].astype(np.float32)
    log = *columns, last & False, last
    return train(log, BoxActions((-1,), (1,)), steps=900, gamma=GAMMA, dueling_expectile=0.5)


def test_its_values_and_its_slope_in_the_action_are_the_logged_policys(cart):
    units, network = cart.policy.units, cart.policy.network
    states, p = cart.log.observations[::41], costs(LOGGED)
    with torch.no_grad():
        objective = network.objective(Batch.of(cart.log, units).states[::41])
        values, slopes = objective.value_and_gradient(objective.prior)
        level = units.value.user_value(network.value(Batch.of(cart.log, units).states[::41]))
    exact = -np.einsum("ni,ij,nj->n", states, p, states)
    exact_slopes = -2 * GAMMA * states @ (DRIFT + PUSH @ LOGGED).T @ p @ PUSH
    assert np.abs(level.numpy() - exact).mean() < 0.2 * exact.std()
    assert np.corrcoef(values[:, 0], exact)[0, 1] > 0.97
    assert np.corrcoef(slopes[:, 0, 0], exact_slopes[:, 0])[0, 1] > 0.8


def test_its_policy_costs_far_less_than_a_perfect_clone(cart):
    states = first = np.random.default_rng(1).normal(0, 0.6, (100, 2))
    cost = 0.0
    for step in range(60):
        cost += GAMMA**step * (states[:, 0] ** 2).mean()
        states = states @ DRIFT.T + cart.policy.act(states) @ PUSH.T
    assert cost < 0.7 * np.einsum("ni,ij,nj->n", first, costs(LOGGED), first).mean()
