"""A policy takes and returns the user's units, whatever they are."""

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pgo2_lightning.data.spaces import BoxActions, DiscreteActions
from pgo2_lightning.networks.config import ModelConfig
from pgo2_lightning.policies.concave import ConcavePolicy
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.policies.units import Units

LARGEST = float(np.finfo(np.float32).max)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(low=st.floats(-1e12, 1e12), share=st.floats(1e-5, 1e5))
@example(low=-0.1, share=0.2 / 1.1)
@example(low=0.0, share=1e-20)
def test_actions_keep_within_any_bounds_and_come_back(make_log, low, share):
    high = low + share * (1 + abs(low))
    units = Units.fit(make_log([0, 1]), BoxActions((low,), (high,)), 0.9)
    inner = torch.tensor([[-5.0], [-1.0], [-0.3], [1.0], [5.0]])
    outer = units.user_action(inner)
    assert low <= outer.double().min() and outer.double().max() <= high
    grain = 2.5e-7 * max(abs(low), abs(high))
    expected = [low, low, low + 0.35 * (high - low), high, high]
    np.testing.assert_allclose(outer[:, 0].double(), expected, rtol=0, atol=2 * grain)
    rounding = 8 * grain / (high - low)
    np.testing.assert_allclose(units.action(outer), inner.clamp(-1, 1), atol=rounding)
    np.testing.assert_allclose(units.action_of([[low], [high]]), [[-1], [1]], atol=rounding)


def test_discrete_actions_keep_their_first_number(make_log):
    units = Units.fit(make_log([0, 1]), DiscreteActions(3, start=-1), 0.9)
    one_hot = units.action_of([1, -1, 0])
    assert one_hot.tolist() == [[0, 0, 1], [1, 0, 0], [0, 1, 0]]
    assert units.user_action(one_hot).tolist() == [1, -1, 0]


def test_columns_are_standardised_whatever_their_size(make_log):
    noise = np.random.default_rng(0).normal(size=(500, 4))
    log = make_log(np.zeros(500), observations=noise * [1e-20, 1, 1e25, 10] + [0, 0, 0, 1e5])
    states = Units.fit(log, DiscreteActions(2), 0.9).state(torch.tensor(log.observations))
    np.testing.assert_allclose(states, (noise - noise.mean(0)) / noise.std(0), atol=2e-3)


@pytest.mark.parametrize("constant", [0.0, 0.1, -3e7])
def test_a_small_change_in_a_constant_column_stays_small(make_log, constant):
    units = Units.fit(make_log(np.zeros(7), observations=[constant] * 7), DiscreteActions(2), 0.9)
    assert units.state_of([constant]).item() == 0
    assert 0 < units.state_of([constant + 0.01 * (1 + abs(constant))]).item() < 0.02


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("weight_scale", [1, 10])
def test_extreme_observations_give_actions_within_bounds(make_log, seed, weight_scale):
    rng = np.random.default_rng(seed)
    log = make_log(np.zeros(50), observations=rng.normal(size=(50, 3)) * [1e-30, 0, 1e30])
    space = BoxActions((-0.1, 1e6, 0.0), (0.1, 1e6 + 0.7, 1e-9))
    torch.manual_seed(seed)
    policy = ConcavePolicy(Units.fit(log, space, 0.9), ModelConfig(), 20).requires_grad_(False)
    for parameter in policy.parameters():
        parameter *= weight_scale
    actions = policy.act(rng.choice([-LARGEST, -1e9, 0, 1e-45, 1, LARGEST], (200, 3)))
    assert ((space.low <= actions.astype(float)) & (actions.astype(float) <= space.high)).all()


def test_a_saved_policy_acts_the_same(make_log, tmp_path):
    observations = np.random.default_rng(0).normal(50, 9, (20, 2))
    log = make_log(np.arange(20), observations=observations)
    torch.manual_seed(0)
    units = Units.fit(log, BoxActions((0.1,), (70.0,)), 0.9)
    policy = ConcavePolicy(units, ModelConfig(fourier_features=4), 20)
    policy.network.pull.fill_(0.3)
    policy.save(tmp_path / "policy.pt")
    loaded = Policy.load(tmp_path / "policy.pt")
    assert np.ptp(policy.act(observations)) > 0
    np.testing.assert_array_equal(loaded.act(observations), policy.act(observations))
    assert loaded.units.value == units.value
