import numpy as np
import pytest
import torch


def exhaustive(learner, state, actions):
    """Equation 3 by brute force: every anchor against every one of `actions`."""
    index, network = learner.anchors, learner.policy.network
    anchors = index.embed(network, index.rows, iterations=20)[0]
    with torch.no_grad():
        embedded = network.phi(network.encode(state))(actions[None])[0]
    distances = torch.cdist(anchors.double(), embedded.double())
    return float(distances.min()), float(torch.cdist(anchors, anchors).median())


def test_discrete_search_is_exact(room):
    learner = room.learner()
    for cell in room.unseen:
        state, allowed = learner.policy.units.state_of(cell), torch.eye(4)[[0, 2, 3]]
        found = learner.anchors.search(state, allowed, -1.0, 1.0)
        assert found.distance == pytest.approx(exhaustive(learner, state, allowed)[0], abs=1e-5)
        assert found.action[1] == 0


@pytest.mark.parametrize("queries", [0, 6])
def test_box_search_is_near_the_exhaustive_one_before_and_after_updates(valve, queries):
    learner = valve.learner(metric_lr=3e-3, shortlist=32)
    valve.spend(learner, queries, shift=10)
    for level in np.linspace(420, 580, 5):
        state = learner.policy.units.state_of([level])
        found = learner.anchors.search(state, None, -1.0, 1.0)
        best, typical = exhaustive(learner, state, torch.linspace(-1, 1, 2001)[:, None])
        assert found.distance <= best + 0.05 * typical
        assert found.lower_bound <= found.distance + 1e-6


def test_the_cache_is_rebuilt_only_once_it_has_drifted(valve):
    learner = valve.learner()
    index = learner.anchors
    assert index.refresh() == 0
    assert index.rebuilds == 0
    with torch.no_grad():
        learner.policy.network.phi_own.path[-1].bias += 1
    assert index.refresh() > learner.config.anchor_drift
    assert index.rebuilds == 1
    assert index.refresh() == 0


def test_each_logged_state_is_one_anchor(room):
    rows = room.learner().anchors.rows
    assert sorted(map(tuple, room.log.observations[rows].tolist())) == sorted(room.seen)
