"""Equation 3 against a dense grid of actions."""

from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

from pgo2_lightning.solvers.config import SolverConfig
from pgo2_lightning.solvers.matching import match_enumerated, match_in_box

ITERATIONS = SolverConfig.iterations


@pytest.fixture(scope="module", params=[(1, 0), (1, 1), (1, 2), (2, 0), (2, 1), (2, 2)], ids=str)
def problem(request, random_network):
    """Φ at one state, and anchors from other states, each with its own and a second action."""
    size, seed = request.param
    network = random_network(seed, size)
    states, starts = torch.randn(101, 3).double(), 2 * torch.rand(100, 2, size).double() - 1
    return network.phi(states[:1]), network.phi(states[1:])(starts)[:, 0], starts


def nearest_on_grid(phi, anchors, size, low=-1.0, high=1.0):
    axis = torch.linspace(low, high, {1: 4001, 2: 201}[size], dtype=torch.float64)
    grid = torch.cartesian_prod(*[axis] * size).reshape(1, -1, size)
    return torch.cdist(anchors, phi(grid)[0]).amin(1)


@pytest.mark.parametrize("box", [(-1.0, 1.0), (0.2, 0.7)], ids=str)
def test_it_finds_the_minimum_of_a_dense_grid(problem, box):
    phi, anchors, starts = problem
    match = match_in_box(phi, anchors, starts, ITERATIONS, *box)
    truth = nearest_on_grid(phi, anchors, starts.shape[-1], *box)
    assert box[0] <= match.action.min() and match.action.max() <= box[1]
    assert_close(match.distance, (phi(match.action[None])[0] - anchors).norm(dim=-1))
    # The problem is not convex, so a few anchors may end in another local minimum.
    assert (match.distance <= truth + 1e-4).sum() >= 95
    assert match.distance.min() <= truth.min() + 1e-4


@pytest.mark.parametrize("iterations", [0, 1, 3, ITERATIONS, 200])
def test_the_lower_bound_is_never_above_the_truth(problem, iterations):
    phi, anchors, starts = problem
    match = match_in_box(phi, anchors, starts, iterations)
    truth = torch.minimum(nearest_on_grid(phi, anchors, starts.shape[-1]), match.distance)
    assert (match.lower_bound <= truth + 1e-9).all()


def test_the_bound_closes_for_an_anchor_above_every_output(problem):
    phi, anchors, starts = problem
    match = match_in_box(phi, anchors + 20, starts, 100)
    assert_close(match.lower_bound, match.distance, rtol=1e-5, atol=0)


class Parabola:
    def linearise(self, actions):
        return SimpleNamespace(outputs=-(actions**2), pullback=lambda w: -2 * actions * w)


def test_it_escapes_the_local_maximum_at_which_the_paper_starts():
    """f(a) = −a² and c = −¼: the minima are at ±½, and zero is stationary."""
    anchor = torch.tensor([[-0.25]])
    stuck = match_in_box(Parabola(), anchor, torch.zeros(1, 1, 1), ITERATIONS)
    assert stuck.distance.item() == 0.25
    match = match_in_box(Parabola(), anchor, torch.tensor([[[-0.1]]]), ITERATIONS)
    assert match.action.item() == pytest.approx(-0.5, abs=1e-3)
    assert match.lower_bound.item() == 0


def test_enumeration_keeps_to_the_allowed_actions(random_network):
    network = random_network(0, 4, discrete=True)
    phi, actions = network.phi(torch.randn(1, 3).double()), torch.eye(4).double()
    embedded = phi(actions[None])[0]
    match = match_enumerated(phi, embedded, actions[1:])
    assert_close(match.action[1:], actions[1:])
    assert_close(match.distance, torch.cdist(embedded, embedded[1:]).amin(1), rtol=0, atol=1e-7)
    assert match.distance[0] > 0 and match.action[0, 0] == 0
