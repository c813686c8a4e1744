"""max Q against scipy, and against optima known in closed form."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from scipy.optimize import lsq_linear, minimize
from torch.testing import assert_close

from pgo2_lightning.solvers.box import optimality_gap, projected_gradient, projected_newton
from pgo2_lightning.solvers.config import SolverConfig
from pgo2_lightning.solvers.greedy import greedy

methods = pytest.mark.parametrize("method", ["gradient", "newton"])


def scipy_maximum(objective, size):
    def negated(x):
        action = torch.tensor(x[None, None], requires_grad=True)
        loss = -objective(action).sum()
        return loss.item(), torch.autograd.grad(loss, action)[0].numpy().ravel()

    options = {"ftol": 1e-15, "gtol": 1e-10}
    bounds = [(-1, 1)] * size
    return -minimize(negated, np.zeros(size), jac=True, bounds=bounds, options=options).fun


@pytest.fixture(
    scope="module",
    params=[(1, 1.0, 0.0), (2, 1.0, 0.0), (6, 1.0, 0.0), (6, 1.0, 1.0), (3, 2.0, 0.0)],
    ids=str,
)
def problem(request, random_network):
    network = random_network(0, *request.param)
    states = torch.randn(10, 3).double()
    best = [scipy_maximum(network.objective(s[None]), network.action_size) for s in states]
    return network, states, torch.tensor(best, dtype=torch.float64)


@methods
def test_agrees_with_scipy_and_closes_its_gap(problem, method):
    network, states, best = problem
    objective = network.objective(states)
    solution = greedy(objective, 500, method, tolerance=1e-7)
    assert_close(solution.value, best, rtol=0, atol=1e-6)
    assert_close(solution.value, objective(solution.action[:, None])[:, 0])
    assert solution.gap.max() <= 1e-7


@methods
@pytest.mark.parametrize("iterations", [0, 1, 2, 5, 20])
def test_the_gap_bounds_the_shortfall_however_early_it_stops(problem, method, iterations):
    network, states, best = problem
    solution = greedy(network.objective(states), iterations, method)
    assert solution.action.abs().max() <= 1
    assert (best - solution.value <= solution.gap + 1e-9).all()


@methods
def test_the_default_iterations_leave_a_thousandth_of_the_climb(problem, method):
    network, states, best = problem
    start = greedy(network.objective(states), 0).value
    reached = greedy(network.objective(states), SolverConfig.iterations, method).value
    assert (best - reached <= 1e-3 * (best - start) + 1e-9).all()


@methods
def test_float32_does_as_well_however_long_it_runs(problem, method):
    network, states, best = problem
    solution = greedy(deepcopy(network).float().objective(states.float()), 150, method)
    assert_close(solution.value.double(), best, rtol=1e-5, atol=1e-5)
    assert (solution.gap <= 1e-4 * (1 + best.abs())).all()


@methods
def test_a_row_does_not_depend_on_its_batch(problem, method):
    network, states, _ = problem
    together = greedy(network.objective(states), 6, method).action
    assert_close(greedy(network.objective(states[3:4]), 6, method).action, together[3:4])


def test_discrete_actions_are_enumerated_with_the_pull(random_network):
    network = random_network(0, 5, pull=0.8, discrete=True)
    states = torch.randn(40, 3).double()
    objective = network.objective(states)
    q = torch.cat([objective.q(a[None, None])[..., 0] for a in torch.eye(5).double()], dim=1)
    pulled = q + 0.8 * network.prior(states)[0]
    assert (pulled.argmax(1) != q.argmax(1)).any()
    solution = greedy(objective, 0)
    assert_close(solution.action, torch.eye(5).double()[pulled.argmax(1)])
    assert_close(solution.value, pulled.amax(1))
    assert not solution.gap.any()


class Squares:
    """−‖Ma − t‖²."""

    def __init__(self, matrix, target):
        self.matrix, self.target = torch.as_tensor(matrix), torch.as_tensor(target)

    def value_and_gradient(self, actions):
        residual = actions @ self.matrix.T - self.target
        return -residual.square().sum(-1), -2 * residual @ self.matrix

    def hessian(self, actions):
        return (-2 * self.matrix.T @ self.matrix).expand(*actions.shape, -1)


def solve(method, objective, *arguments):
    if method == "newton":
        return projected_newton(objective, *arguments)
    return projected_gradient(objective.value_and_gradient, *arguments)


@methods
@pytest.mark.parametrize("size", [1e-3, 1.0, 1e3])
def test_least_squares_in_an_uneven_box(method, size):
    rng = np.random.default_rng(0)
    matrix, targets = size * rng.normal(size=(6, 4)), 2 * size * rng.normal(size=(20, 6))
    low, high = np.array([-0.5, 0.2, -3.0, -1.0]), np.array([0.5, 0.9, 0.0, 4.0])
    expected = np.array([lsq_linear(matrix, t, (low, high), "bvls", 1e-16).x for t in targets])
    assert 0.2 < (np.isclose(expected, low) | np.isclose(expected, high)).mean() < 0.8
    start, bounds = torch.zeros(20, 4).double(), map(torch.tensor, (low, high))
    solution = solve(method, Squares(matrix, targets), start, 100, *bounds)
    assert_close(solution.action, torch.tensor(expected), rtol=0, atol=1e-5)


@methods
def test_a_flat_objective_stays_where_it_starts(method):
    start = torch.tensor([[0.3, -1.0]])
    solution = solve(method, Squares(torch.zeros(2, 2), torch.ones(2)), start, 200)
    assert_close(tuple(solution), (start, torch.tensor([-2.0]), torch.tensor([0.0])))


def test_the_gap_worked_by_hand():
    action, gradient = torch.tensor([0.5, 0.5, 1.0]), torch.tensor([2.0, -2.0, 7.0])
    assert optimality_gap(action, gradient, -1.0, 1.0) == 2 * 0.5 + 2 * 1.5 + 0
