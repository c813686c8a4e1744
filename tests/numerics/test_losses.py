"""Each loss on arrays small enough to work out on paper."""

import math

import pytest
import torch
from torch import tensor
from torch.testing import assert_close

from pgo2_lightning.losses import value
from pgo2_lightning.losses.pseudometric import pair_distances, phi_loss, psi_loss

EVEN = torch.full((2, 2), 0.25)


def leaf(values):
    return tensor(values, requires_grad=True)


def test_distances_are_exact_far_from_the_origin():
    points = 4096 + torch.arange(40.0)[:, None] * tensor([3.0, 4.0]) / 8
    steps = torch.arange(40.0)
    assert_close(pair_distances(points), (steps[:, None] - steps).abs() * 5 / 8)


def test_phi_loss():
    phi, next_psi = leaf([[0.0, 0.0], [3.0, 4.0]]), leaf([[1.0, 0.0], [1.0, 2.0]])
    loss = phi_loss(phi, tensor([1.0, 3.0]), next_psi, 0.5, EVEN)
    # The distance is 5 and its target 2 + ½·2, on two of the four pairs.
    assert loss.item() == (5 - 3) ** 2 / 2
    loss.backward()
    assert_close(phi.grad, tensor([[-1.2, -1.6], [1.2, 1.6]]))
    assert next_psi.grad is None


def test_psi_loss_compares_the_states_under_the_same_action():
    psi = leaf([[0.0], [1.0]])
    sampled = leaf([[[0.0], [10.0]], [[2.0], [4.0]]])
    loss = psi_loss(psi, sampled, tensor([[0.5, 0.2], [0.1, 0.2]]))
    # The target is the mean of |0 − 2| and |10 − 4|, not the distance between the means.
    assert loss.item() == pytest.approx(0.3 * (1 - 4) ** 2)
    loss.backward()
    assert_close(psi.grad, tensor([[1.8], [-1.8]]))
    assert sampled.grad is None


def test_gradients_are_finite_where_embeddings_coincide():
    points = torch.ones(2, 3, requires_grad=True)
    sampled = torch.arange(6.0).reshape(2, 1, 3)
    loss = phi_loss(points, tensor([0.0, 1.0]), points, 0.9, EVEN) + psi_loss(points, sampled, EVEN)
    assert loss.item() == pytest.approx(1 / 2 + 27 / 2)
    loss.backward()
    assert points.grad.isfinite().all()


def test_the_bellman_target_stops_at_a_terminal_and_carries_no_gradient():
    after = leaf([10.0, math.nan])
    target = value.bellman_target(tensor([1.0, 2.0]), after, tensor([False, True]), 0.5, -8.0)
    assert target.tolist() == [6.0, -2.0]
    assert not target.requires_grad


def test_the_expectile_loss_weighs_a_shortfall_more():
    values, targets = leaf([0.0, 0.0]), leaf([2.0, -1.0])
    loss = value.expectile_loss(values, targets, 0.75)
    assert loss.item() == (0.75 * 4 + 0.25 * 1) / 2
    loss.backward()
    assert values.grad.tolist() == [-1.5, 0.25]
    assert targets.grad is None


@pytest.mark.parametrize(
    ("advantages", "sharpness", "expected"),
    [
        ([100.0, 300.0], math.log(2), [0.4, 1.6]),  # ½ and 2, over their mean
        ([1.0, 5.0], 0.0, [1.0, 1.0]),
        ([7.0, 7.0], 1.0, [1.0, 1.0]),
        ([7.0], 1.0, [1.0]),
        ([0.0, 1.0], 1000.0, [0.0, 2.0]),
    ],
)
def test_advantage_weights(advantages, sharpness, expected):
    assert_close(value.advantage_weights(tensor(advantages), sharpness), tensor(expected))


def test_the_prior_loss():
    weights, actions = tensor([0.5, 1.5]), tensor([[1.0, 0.0], [0.0, 1.0]])
    chances = tensor([[0.5, 0.5], [0.75, 0.25]])
    entropy = value.prior_loss(chances.log(), actions, weights, discrete=True)
    assert entropy.item() == pytest.approx((0.5 * math.log(2) + 1.5 * math.log(4)) / 2)
    squares = value.prior_loss(chances, actions, weights, discrete=False)
    assert squares.item() == (0.5 * 0.5**2 + 1.5 * 0.75**2) / 2


def test_a_prior_past_the_bound_that_the_log_sits_on_costs_nothing():
    prior, actions = tensor([[1.5], [0.5], [1.5]]), tensor([[1.0], [1.0], [0.5]])
    loss = value.prior_loss(prior, actions, tensor([1.0, 1.0, 1.0]), discrete=False)
    assert loss.item() == pytest.approx((0 + 0.5**2 + 1) / 3)


def test_the_ranking_loss_counts_only_leads_below_the_margin():
    values = tensor([[1.0, 0.75, -5.0], [0.0, 2.0, 0.0]])
    best = tensor([[1.0, 0.0, 0.0], [0.0, 0.0, 1.0]])
    assert value.ranking_loss(values, best, 0.5).item() == (0.25 + 0.5 + 2.5) / 2


@pytest.mark.parametrize(
    ("pull", "expected"),
    [(0.0, 3.0), (1.0, math.log(0.75 * math.e + 0.25 * math.e**3)), (1e4, 1.5)],
)
def test_the_soft_value_runs_from_the_maximum_to_the_priors_mean(pull, expected):
    values, prior = tensor([[1.0, 3.0]]).double(), tensor([[0.75, 0.25]]).double()
    soft = value.soft_value(values, prior.log(), tensor(pull).double())
    assert soft.item() == pytest.approx(expected, abs=1e-3)
