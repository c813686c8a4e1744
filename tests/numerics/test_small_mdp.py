"""Offline training on a corridor whose Q and pseudometric can be computed exactly."""

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.spatial.distance import pdist, squareform

# Action 0 goes left and action 1 right. Right from the last cell ends the episode. Every step
# costs, and from the first two cells it is cheaper to stay at the left wall than to leave.
END = 5
AFTER = np.array([[0, 1], [0, 2], [1, 3], [2, 4], [3, END], [END, END]])
REWARDS = np.array([[-1, -2], [-1.5, -3], [-2.5, -2], [-2, -2.5], [-2, -1], [0, 0]])
GAMMA = 0.8
SETTINGS = (
    f"task.action_count=2 algo.gamma={GAMMA} metric.gamma={GAMMA} offline.steps=400 "
    "offline.batch_size=64 algo.target_period=5 metric.batch_size=32 metric.lr=1e-2 "
    "metric.updates=12 model.width=32 model.metric_width=32 model.convex_width=16 "
    "model.embedding_size=8"
)


def value_iteration():
    q = np.zeros_like(REWARDS)
    for _ in range(200):
        q = REWARDS + GAMMA * q.max(1)[AFTER]
    return q[:END]


def fixed_point(successors):
    """The paper's equation 4, among the 12 (state, action) pairs and among the 6 states."""
    rewards, after = REWARDS.ravel(), successors.ravel()
    states = np.zeros((END + 1, END + 1))
    for _ in range(200):
        pairs = np.abs(rewards[:, None] - rewards) + GAMMA * states[np.ix_(after, after)]
        states = (pairs[::2, ::2] + pairs[1::2, 1::2]) / 2
    return pairs, states


def best_euclidean_fit(distances, size=8):
    wanted = squareform(distances)

    def stress(flat):
        points = flat.reshape(-1, size)
        errors = pdist(points) - wanted
        springs = squareform(errors / np.maximum(pdist(points), 1e-12))
        return errors @ errors, 2 * (springs.sum(1)[:, None] * points - springs @ points).ravel()

    starts = np.random.default_rng(0).normal(size=(3, len(distances) * size))
    best = min((minimize(stress, start, jac=True) for start in starts), key=lambda fit: fit.fun)
    return pdist(best.x.reshape(-1, size))


def relative_error(found, wanted):
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


# The soft backup converges to a regularised value, which is not value iteration's.
HARD_MAXIMUM = "algo.backup=max algo.soft_backup=false"


@pytest.fixture(scope="module", params=[HARD_MAXIMUM, "algo=pgo2", "algo=pgo2_paper"])
def policy(request, train_offline):
    states, actions = np.divmod(np.tile(np.arange(2 * END), 30), 2)
    after = AFTER[states, actions]
    columns = {
        "obs_0": states,
        "action": actions,
        "reward": REWARDS[states, actions],
        # A terminal row's next observation means nothing, so here it misleads.
        "next_obs_0": np.where(after == END, 0, after),
        "terminated": after == END,
        "truncated": after != END,
    }
    return train_offline(columns, f"{SETTINGS} {request.param}")


def features_of(policy):
    return policy.network.encode(policy.units.state(torch.arange(float(END))[:, None]))


def test_q_comes_close_to_value_iteration(policy):
    q = policy.network.objective(features_of(policy)).q(torch.eye(2)[None])[..., 0]
    exact = value_iteration()
    np.testing.assert_allclose(policy.units.value.user_value(q), exact, atol=0.05)
    assert policy.act(np.arange(END)[:, None]).tolist() == [0, 0, 1, 1, 1]
    assert exact.argmax(1).tolist() == [0, 0, 1, 1, 1]


def test_the_metric_comes_close_to_the_best_euclidean_fit_of_the_fixed_point(policy):
    network, features = policy.network, features_of(policy)
    phi = network.phi(features)(torch.eye(2)[None]).flatten(0, 1)
    phi = torch.cat([phi, network.absorbing_phi[None]])
    psi = torch.cat([network.psi(features), network.absorbing_psi[None]])
    unit = policy.units.value.reward_spread / (1 - GAMMA)

    def errors(successors):
        pairs, states = fixed_point(successors)
        return [
            relative_error(unit * pdist(learned), best_euclidean_fit(exact))
            for learned, exact in ((phi, pairs[:-1, :-1]), (psi, states))
        ]

    assert max(errors(AFTER)) < 0.1
    # The tolerance is tight enough to tell this corridor from one whose episode never ends.
    endless = AFTER.copy()
    endless[END - 1, 1] = 0
    assert min(errors(endless)) > 0.2
