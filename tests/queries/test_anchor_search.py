import numpy as np
import pytest
import torch

from pgo2_lightning.data.spaces import BoxActions
from pgo2_lightning.queries import anchor_cells, anchors


def exhaustive(learner, state, actions):
    """Equation 3 by brute force: every anchor against every one of `actions`."""
    index, network = learner.anchors, learner.policy.network
    points = index.embed(index.rows, iterations=20)[0]
    with torch.no_grad():
        embedded = network.phi(network.encode(state))(actions[None])[0]
    distances = torch.cdist(points.double(), embedded.double())
    return float(distances.min()), float(torch.cdist(points, points).median())


def test_discrete_search_is_exact(room):
    learner = room.learner()
    for cell in room.unseen:
        state, allowed = learner.policy.units.state_of(cell), torch.eye(4)[[0, 2, 3]]
        found = learner.anchors.search(state, allowed, -1.0, 1.0)
        assert found.distance == pytest.approx(exhaustive(learner, state, allowed)[0], abs=1e-5)
        assert found.action[1] == 0


@pytest.mark.parametrize("queries", [0, 6])
def test_box_search_is_near_the_exhaustive_one_before_and_after_updates(valve, queries):
    as_printed = {"strategy": "pseudometric", "avoid_repeats": False}
    learner = valve.learner(**as_printed, metric_lr=3e-3, shortlist=32)
    valve.spend(learner, queries, shift=10)
    for level in np.linspace(420, 580, 5):
        state = learner.policy.units.state_of([level])
        found = learner.anchors.search(state, None, -1.0, 1.0)
        best, typical = exhaustive(learner, state, torch.linspace(-1, 1, 2001)[:, None])
        assert found.distance <= best + 0.01 * typical
        assert found.lower_bound <= found.distance + 1e-6


def test_among_eight_actions_a_short_list_finds_what_solving_for_every_anchor_does(train):
    rng = np.random.default_rng(0)
    states, actions = rng.normal(size=(200, 4)), rng.uniform(-1, 1, (200, 8)).astype(np.float32)
    rewards = -np.square(actions - 0.5 * np.tile(states, 2)).sum(1)
    columns = states, actions, rewards, states, [True] * 200
    system = train(columns, BoxActions((-1.0,) * 8, (1.0,) * 8), steps=60)
    short, whole = (system.learner(shortlist=size).anchors for size in (4, 200))
    typical = float(torch.pdist(whole.embeddings()).median())
    for observation in rng.normal(2, 1, (8, 4)):
        state = system.policy.units.state_of(observation)
        found, best = (index.search(state, None, -1.0, 1.0) for index in (short, whole))
        assert found.distance <= best.distance + 0.01 * typical


def test_a_search_by_guessed_embeddings_is_as_near_after_the_metric_has_moved(valve, monkeypatch):
    monkeypatch.setattr(anchors, "_MOST_EMBEDDED", 100)
    monkeypatch.setattr(anchors, "_LIKELIEST", 100)
    monkeypatch.setattr(anchor_cells, "_AFTER_ROUGH", 1000)
    as_printed = {"strategy": "pseudometric", "avoid_repeats": False}
    learner = valve.learner(**as_printed, metric_lr=3e-3, anchors=None, shortlist=32)
    valve.spend(learner, 6, shift=10)
    assert len(learner.anchors.rows) > 1500
    for level in np.linspace(420, 580, 9):
        state = learner.policy.units.state_of([level])
        best, typical = exhaustive(learner, state, torch.linspace(-1, 1, 2001)[:, None])
        assert learner.anchors.search(state, None, -1.0, 1.0).distance <= best + 0.01 * typical


@pytest.mark.parametrize("shape", [(1000, 3), (1025, 50), (5, 2)])
def test_the_cells_hold_every_row_and_guess_an_affine_embedding(shape):
    generator = torch.Generator().manual_seed(0)
    hidden = torch.randn(shape[0], 2, generator=generator)
    states = hidden @ torch.randn(2, shape[1], generator=generator)
    cells = anchor_cells.AnchorCells(states, torch.randperm(len(states), generator=generator))
    assert len(cells.rows.unique()) == len(states)
    guesses = cells.guesses(lambda rows: hidden[rows] + 5)
    torch.testing.assert_close(guesses.mT, hidden[cells.rows] + 5, atol=0.05, rtol=0)


def test_each_logged_state_is_one_anchor(room):
    rows = room.learner().anchors.rows
    assert sorted(map(tuple, room.log.observations[rows].tolist())) == sorted(room.seen)
