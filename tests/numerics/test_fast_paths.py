"""Each fast path against the plain one."""

from unittest.mock import Mock

import numpy as np
import pytest
import torch

from pgo2_lightning import PGO2
from pgo2_lightning.algorithms import baseline
from pgo2_lightning.algorithms.config import OfflineConfig
from pgo2_lightning.data.spaces import BoxActions
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.datamodules.spec import Spec
from pgo2_lightning.losses.descent import descend
from pgo2_lightning.networks import products
from pgo2_lightning.networks.config import ModelConfig
from pgo2_lightning.networks.ensemble import Ensemble
from pgo2_lightning.networks.folded import FoldedObjective
from pgo2_lightning.networks.pgo2 import PGO2Network
from pgo2_lightning.networks.precision import mixed_precision
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.solvers.box import projected_gradient, settled_ascent
from pgo2_lightning.solvers.greedy import greedy


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def one_by_one(ensemble, features, actions):
    outputs = []
    for member in range(ensemble.members):
        own = actions[member] if actions.ndim == 4 else actions
        beside = features if own.ndim == 2 else features[:, None].expand(-1, own.shape[1], -1)
        hidden = torch.cat([beside, own], -1)
        for depth, (weight, bias) in enumerate(zip(ensemble.weights, ensemble.biases, strict=True)):
            hidden = (hidden.relu() if depth else hidden) @ weight[member] + bias[member, 0]
        outputs.append(hidden)
    return torch.stack(outputs)


@pytest.mark.parametrize("features", [5, 50])
@pytest.mark.parametrize("shape", [(7, 2), (7, 4, 2), (3, 7, 4, 2)])
def test_an_ensemble_and_its_gradients_are_those_of_its_members(features, shape):
    ensemble = Ensemble(features, 2, 16, 2, members=3, action_size=2).double()
    inputs = [
        torch.randn(s, dtype=torch.float64, requires_grad=True) for s in ((7, features), shape)
    ]
    both = ensemble(*inputs), one_by_one(ensemble, *inputs)
    torch.testing.assert_close(*both)
    wrt = [*inputs, *ensemble.parameters()]
    torch.testing.assert_close(*(torch.autograd.grad(out.sin().sum(), wrt) for out in both))
    if len(shape) < 4:
        torch.testing.assert_close(ensemble(*inputs, only_first=True), both[1][:1])


@pytest.mark.skipif(not products.HAS_ONEDNN, reason="needs oneDNN and AVX-512")
@pytest.mark.parametrize("loss", [torch.sum, lambda x: x.sin().sum(), lambda x: x.mT[0, 1].sum()])
@pytest.mark.parametrize("shared", [False, True])
def test_onednn_gives_the_products_and_gradients_of_float64(loss, shared):
    parts = torch.randn(2, 33, 20), torch.randn(2, 20, 7), torch.randn(2, 1, 7)
    found = []
    for kind in (torch.float32, torch.float64):
        inputs, weight, bias = leaves = [part.to(kind).requires_grad_() for part in parts]
        inputs = inputs[:1].expand(2, -1, -1) if shared else inputs
        fast = kind == torch.float32
        out = products.OneDnnAffine.apply(inputs, weight, bias) if fast else inputs @ weight + bias
        first = torch.autograd.grad(loss(out), leaves, retain_graph=True)
        slope = torch.autograd.grad(loss(out), leaves[0], create_graph=True)[0]
        second = torch.autograd.grad(slope.square().mean(), weight)
        found.append([x.float() for x in (out, *first, *second)])
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)


def test_mixed_precision_keeps_a_large_values_small_differences_and_its_gradient():
    ensemble = Ensemble(5, 1, 128, 2, members=2)
    ensemble.biases[-1].data += 300  # where bfloat16's own step is 2
    features, found = torch.randn(256, 5), []
    for mixed in (False, True):
        with mixed_precision(features.device, mixed):
            outputs = ensemble(features)
        gradients = torch.autograd.grad((outputs - 299).square().mean(), [*ensemble.parameters()])
        found.append((outputs, torch.cat([gradient.flatten() for gradient in gradients])))
    (plain, plain_gradient), (outputs, gradient) = found
    assert 0 < (outputs - plain).abs().max() < 0.005
    assert (gradient - plain_gradient).norm() < 0.02 * plain_gradient.norm()


@pytest.mark.parametrize(
    ("choice", "device", "width", "mixed"),
    [
        ("auto", "cpu", 256, True),
        ("auto", "cpu", 128, False),
        ("auto", "cuda", 256, False),
        ("bf16", "cuda", 128, True),
        ("fp32", "cpu", 256, False),
    ],
)
def test_where_a_baseline_mixes_precisions(choice, device, width, mixed, monkeypatch):
    monkeypatch.setattr(baseline, "has_bf16", lambda device: True)
    monkeypatch.setattr(baseline, "mixed_precision", lambda device, enabled: enabled)
    given = Mock(offline=OfflineConfig(precision=choice), model=ModelConfig(width=width))
    units = Mock(state_shape=(17,), mean=Mock(device=torch.device(device)))
    assert baseline.Baseline.precision(Mock(given=given, units=units, actions_per_row=1)) is mixed


@pytest.mark.parametrize("backup", ["max", "in_sample"])
def test_a_periods_targets_are_those_of_its_batches_solved_apart(backup):
    rng, space = np.random.default_rng(0), BoxActions((-1.0,) * 3, (1.0,) * 3)
    shapes = (60, 4), (60, 3), 60, (60, 4)
    columns = (rng.uniform(-1, 1, shape).astype(np.float32) for shape in shapes)
    log = Transitions(*columns, rng.random(60) < 0.1, np.zeros(60, bool))
    module = PGO2(Spec.of(log, space), backup=backup, pull=1.0, dueling=False)
    stack = Batch.of(log, module.units)
    together = module.solve_targets(stack)
    for rows in (slice(start, start + 20) for start in (0, 20, 40)):
        apart = module.solve_targets(stack[rows])
        torch.testing.assert_close(together.of(rows).returns, apart.returns)
        torch.testing.assert_close(together.of(rows).logged_q, apart.logged_q)


def test_a_step_leaves_other_optimizers_parameters_alone():
    first, second = torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=True)
    optimizer = torch.optim.SGD([first], 0.25)
    for _ in range(2):
        descend(optimizer, (first * second).sum())
    assert first.tolist() == [0.5, 0.5] and second.grad is None


def test_a_dead_units_moments_reach_zero_and_other_arithmetic_is_left_alone():
    weight = torch.zeros(40, requires_grad=True)
    adam = torch.optim.Adam([weight], 0.1, fused=True)
    for step in range(200):
        descend(adam, weight.sum() * (0 if step else 1e-30))
    assert not adam.state[weight]["exp_avg"].any()
    assert (torch.tensor(1e-38) / 100).item() > 0


def test_the_exported_solver_does_not_stop_at_the_foot_of_a_gentle_slope():
    slopes = torch.logspace(-7, -3, 200)[:, None]

    def ridge(actions):
        across, along = actions[..., 0] - 0.3, actions[..., 1]
        return slopes * along - across.square(), torch.stack([-2 * across, slopes], -1)

    start = torch.zeros(200, 1, 2)
    found = settled_ascent(ridge, start, 20)
    torch.testing.assert_close(found, projected_gradient(ridge, start, 20)[0], atol=1e-4, rtol=0)


@pytest.mark.parametrize(("size", "depth", "centred"), [(1, 2, True), (4, 1, False), (6, 3, True)])
@torch.no_grad()
def test_the_exported_objective_and_solver_are_the_policys(size, depth, centred):
    network = PGO2Network((3,), size, False, ModelConfig(convex_depth=depth, centred=centred))
    network.pull.fill_(0.05)
    objective, actions = network.objective(torch.randn(200, 3)), 2 * torch.rand(200, 5, size) - 1
    ascend = FoldedObjective(objective).value_and_gradient
    torch.testing.assert_close(ascend(actions), objective.value_and_gradient(actions))
    found = settled_ascent(ascend, objective.prior, 20)[:, 0]
    torch.testing.assert_close(found, greedy(objective, 20).action, atol=1e-4, rtol=0)
