"""Q and every output of Φ lie on or above their chords."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pgo2_lightning.networks import picnn


def worst_dip(function, states, action_size, reach=1.0):
    """How far any output falls below a random chord, as a share of the outputs' size."""
    generator = torch.Generator().manual_seed(0)
    ends = 2 * torch.rand(2, states, 64, action_size, generator=generator).double() - 1
    first, second = reach * ends
    share = torch.rand(states, 64, 1, generator=generator).double()
    chord = share * function(first) + (1 - share) * function(second)
    between = function(share * first + (1 - share) * second)
    return float(((chord - between) / (1 + chord.abs().amax(1, keepdim=True))).max())


def worst_dips(network, states, reach=1.0):
    objective = network.objective(states)
    functions = objective.q, network.phi(states), lambda actions: objective(actions)[..., None]
    return [worst_dip(f, len(states), network.action_size, reach) for f in functions]


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(
    seed=st.integers(0, 2**31),
    action_size=st.integers(1, 6),
    scale=st.sampled_from([0.3, 1.0, -1.0, 3.0, 10.0, 100.0]),
    depth=st.integers(1, 3),
    fourier=st.sampled_from([0, 4]),
    centred=st.booleans(),
    discrete=st.booleans(),
    reach=st.sampled_from([0.1, 1.0, 10.0]),
)
def test_concave_for_any_weights(
    random_network, seed, action_size, scale, depth, fourier, centred, discrete, reach
):
    shapes = {"convex_depth": depth, "fourier_features": fourier, "centred": centred}
    network = random_network(
        seed, action_size, scale, 0.5, discrete, dueling=seed % 2 == 0, **shapes
    )
    assert max(worst_dips(network, 5 * torch.randn(8, 3).double(), reach)) < 1e-9


def test_the_check_catches_a_network_whose_hidden_weights_may_be_negative(
    random_network, monkeypatch
):
    monkeypatch.setattr(picnn, "softplus", lambda weights: weights)
    assert min(worst_dips(random_network(0, 2), torch.randn(8, 3).double())) > 1e-4


@pytest.mark.parametrize("algo", ["pgo2", "pgo2_paper"])
def test_concave_after_training_on_a_convex_reward(train_offline, algo):
    state, action, after = np.random.default_rng(0).uniform(-1, 1, (3, 600))
    columns = {
        "obs_0": state,
        "action_0": action,
        "reward": action**2 + state,
        "next_obs_0": after,
        "terminated": False,
        "truncated": True,
    }
    policy = train_offline(
        columns,
        f"algo={algo} task.action_low=[-1] task.action_high=[1] algo.gamma=0.1 offline.steps=200 "
        "offline.batch_size=64 offline.lr=0.02 metric.lr=0.02 model.width=32 model.metric_width=32",
    ).double()
    states = torch.linspace(-3, 3, 31).double()[:, None]
    q = policy.network.objective(states).q(torch.zeros(1, 1, 1).double())[:, 0, 0]
    # It did learn: the reward rises by 1.15 from one deviation below the mean to one above.
    assert float(q[20] - q[10]) * policy.units.value.scale == pytest.approx(1.15, abs=0.25)
    assert max(worst_dips(policy.network, states)) < 1e-9


@pytest.mark.parametrize("shared", [True, False])
def test_the_metrics_weights_reach_q_only_if_they_are_shared(random_network, shared):
    network, states = random_network(0, 2, shared=shared), torch.randn(5, 3).double()
    actions = torch.rand(5, 3, 2).double()
    before = network.objective(states).q(actions)
    for parameter in network.group("shared", "phi", "psi"):
        parameter.mul_(1.5)
    assert torch.equal(network.objective(states).q(actions), before) != shared
    assert max(worst_dips(network, states)) < 1e-12
