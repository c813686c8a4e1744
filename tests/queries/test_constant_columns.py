import numpy as np
import pytest
import torch

from pgo2_lightning.data.spaces import BoxActions
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.networks.config import ModelConfig
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.policies.concave import ConcavePolicy
from pgo2_lightning.policies.units import Units


def untrained(states, fourier_features=0):
    """A bandit log whose reward peaks at the action 0.5, and a policy that has not read it."""
    torch.manual_seed(0)
    actions = np.linspace(-1, 1, len(states), dtype=np.float32)[:, None]
    ended = np.ones(len(states), dtype=bool)
    log = Transitions(states, actions, -((actions[:, 0] - 0.5) ** 2), states, ended, ~ended)
    units = Units.fit(log, BoxActions((-1.0,), (1.0,)), gamma=0.9)
    policy = ConcavePolicy(units, ModelConfig(fourier_features=fourier_features), iterations=10)
    return policy, Batch.of(log, units)


@pytest.mark.parametrize("fourier_features", [0, 8])
def test_a_column_that_the_log_never_varied_does_not_steer_the_policy(fourier_features):
    states = np.column_stack([np.arange(20), np.zeros(20)]).astype(np.float32)
    policy = untrained(states, fourier_features)[0]
    policy.network.pull.fill_(10)
    assert policy.act([3, 20]) == policy.act([3, 0]) != policy.act([15, 0])
