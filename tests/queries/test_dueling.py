"""The dueling critic on a linear-quadratic system, whose values scipy gives."""

from functools import partial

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
def train_cart(train):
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
    return partial(train, log, BoxActions((-1,), (1,)), gamma=GAMMA, dueling_expectile=0.5)


@pytest.fixture(scope="module", params=["together", "value first"])
def cart(train_cart, request):
    if request.param == "together":
        return train_cart(steps=900)
    return train_cart(steps=500, value_steps=900, weight_decay=0.1)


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


def test_a_value_that_learned_first_is_neither_trained_nor_decayed_again(train_cart):
    short, long = (
        train_cart(steps=steps, value_steps=20, weight_decay=1).policy.network for steps in (10, 20)
    )
    torch.testing.assert_close(short.group("value"), long.group("value"), atol=0, rtol=0)
    assert not torch.equal(short.readout, long.readout)


@pytest.mark.parametrize("value_steps", [0, 10])
def test_weights_decay_as_in_adamw(train_cart, value_steps):
    """Each stage is one period long, and its decay comes last."""
    plain, decayed = (
        train_cart(steps=10, value_steps=value_steps, weight_decay=amount).policy.network
        for amount in (0, 50)
    )
    weight = torch.ones((), requires_grad=True)
    weight.grad = torch.zeros(())
    last_rate = 5e-3 * (1 + np.cos(0.9 * np.pi)) / 2
    adamw = torch.optim.AdamW([weight], last_rate, weight_decay=50)
    for _ in range(10):
        adamw.step()
    pairs = [(plain.value_path, decayed.value_path), (plain.q_own.path, decayed.q_own.path)]
    for before, after in pairs:
        shrunk = after[0].weight.norm() / before[0].weight.norm()
        assert shrunk.item() == pytest.approx(weight.item(), abs=2e-3)
    spared = decayed.prior_path[0].weight.norm() / plain.prior_path[0].weight.norm()
    assert spared.item() == pytest.approx(1, abs=2e-3)
