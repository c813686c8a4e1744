import numpy as np
import pytest
import torch

from pgo2_lightning.queries.afterstates import _NATS as NATS
from pgo2_lightning.queries.afterstates import Inputs, RewardModel


def draw(count, seed):
    generator = torch.Generator().manual_seed(seed)
    rest, afterstate, action = (torch.randn(count, 2, generator=generator) for _ in range(3))
    noise = torch.randn(count, generator=generator).double()
    return Inputs(rest.double(), afterstate.double(), 0.3 * action.double()), noise


def test_leave_one_out_error_equals_refitting_without_each_query():
    inputs, noise = draw(15, seed=0)
    model = RewardModel(inputs, inputs.afterstate[:, 0] + 0.1 * noise, action_terms=True)
    covariance, targets, errors = np.linalg.inv(model.precision.numpy()), model.targets.numpy(), []
    for left in range(15):
        rest = np.arange(15) != left
        weights = np.linalg.solve(covariance[rest][:, rest], targets[rest])
        errors.append(targets[left] - covariance[left, rest] @ weights)
    expected = float(model.unit) * np.sqrt(np.mean(np.square(errors)))
    assert model.leave_one_out_error() == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(3))
def test_the_evidence_is_reached_when_the_action_matters_and_not_on_noise(seed):
    inputs, noise = draw(60, seed)

    def evidence(rewards):
        full, null = (RewardModel(inputs, rewards, terms) for terms in (True, False))
        return 60 * np.log(null.leave_one_out_error() / full.leave_one_out_error())

    assert evidence(4 * inputs.afterstate[:, 0] + noise) > NATS > evidence(noise)


def test_doubt_about_a_difference_is_zero_for_one_action_and_grows_with_the_step():
    inputs, noise = draw(30, seed=2)
    model = RewardModel(inputs, inputs.afterstate[:, 0] + 0.1 * noise, action_terms=True)
    stay = Inputs(*(torch.zeros(3, 2, dtype=torch.float64) for _ in range(3)))
    steps = stay._replace(
        afterstate=torch.tensor([[0.0, 0], [0.2, 0], [2, 0]], dtype=torch.float64)
    )
    none, small, large = model.difference_spread(steps, stay).tolist()
    assert none == pytest.approx(0, abs=1e-6)
    assert none < small < large
