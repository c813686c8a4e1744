"""The hand-written derivatives against autograd."""

import pytest
import torch
from torch.nn.functional import softplus
from torch.testing import assert_close

SHAPES = [(1, 1, True), (3, 2, True), (3, 2, False), (5, 4, True)]
shapes = pytest.mark.parametrize(("action_size", "depth", "centred"), SHAPES)


def by_autograd(function, actions):
    """Each row's gradient and Hessian. Rows are independent, so their sum serves for all."""
    actions = actions.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(function(actions).sum(), actions, create_graph=True)
    columns = gradient.unbind(-1)
    rows = [torch.autograd.grad(part.sum(), actions, retain_graph=True)[0] for part in columns]
    return gradient.detach(), torch.stack(rows, -2)


@shapes
@pytest.mark.parametrize("pull", [0.0, 0.7])
def test_the_objective(random_network, action_size, depth, centred, pull):
    network = random_network(1, action_size, 1.5, pull, convex_depth=depth, centred=centred)
    objective = network.objective(torch.randn(6, 3).double())
    actions = 2 * torch.rand(6, 4, action_size).double() - 1
    gradient, hessian = by_autograd(objective, actions)
    assert_close(objective.value_and_gradient(actions), (objective(actions), gradient))
    assert_close(objective.hessian(actions), hessian)


@shapes
@pytest.mark.parametrize("states", [1, 6])
def test_phi_under_weights_of_either_sign(random_network, action_size, depth, centred, states):
    network = random_network(2, action_size, 1.5, convex_depth=depth, centred=centred)
    phi = network.phi(torch.randn(states, 3).double())
    actions, weights = torch.randn(6, 2, action_size).double(), torch.randn(6, 2, 4).double()
    gradient, hessian = by_autograd(lambda a: weights * phi(a), actions)
    local = phi.linearise(actions)
    assert_close(local.outputs, phi(actions))
    assert_close(local.pullback(weights), gradient)
    assert_close(local.hessian(weights), hessian)


def test_q_reads_the_shared_part_that_phi_adds(random_network):
    network = random_network(3, 2, centred=False)
    states, actions = torch.randn(5, 3).double(), torch.randn(5, 7, 2).double()
    shared = network.phi(states)(actions) - network.phi_own(states)(actions)
    read = (shared * softplus(network.readout)).mean(-1, keepdim=True)
    assert_close(network.objective(states).q(actions), read + network.q_own(states)(actions))


def test_a_dueling_q_is_its_value_plus_its_advantage_in_its_unit(random_network):
    network = random_network(4, 2, pull=0.5, dueling=True)
    network.unit.fill_(0.03)
    states, actions = torch.randn(5, 3).double(), torch.randn(5, 7, 2).double()
    objective, advantage = (
        network.objective(states),
        network.advantage(states, network.prior(states)[0]),
    )
    expected = network.value(states)[:, None, None] + network.unit * advantage(actions)
    assert_close(objective.q(actions), expected)
    gradient, hessian = by_autograd(objective, actions)
    assert_close(objective.value_and_gradient(actions)[1], gradient)
    assert_close(objective.hessian(actions), hessian)


def test_every_parameter_is_in_exactly_one_group(random_network):
    network = random_network(0, 2, dueling=True)
    groups = [network.group(name) for name in ("shared", "q", "phi", "psi", "prior", "value")]
    assert sorted(id(p) for g in groups for p in g) == sorted(map(id, network.parameters()))
