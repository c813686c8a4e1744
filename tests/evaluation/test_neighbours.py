import numpy as np
import pytest
import torch
from scipy import stats
from scipy.spatial import KDTree

from pgo2_lightning.evaluation.intervals import mean_return
from pgo2_lightning.evaluation.neighbours import convex_weights, nearest


def test_neighbours_agree_with_a_tree_and_their_mean_lies_nearer_than_any_of_them():
    generator = torch.Generator().manual_seed(0)
    points, queries = torch.randn(2, 8000, 3, generator=generator)
    places = nearest(points, queries, 16, generator)
    assert (places.numpy() == KDTree(points).query(queries, 16)[1]).mean() > 0.98

    weights = convex_weights(points, queries, places)
    assert weights.min() >= 0
    np.testing.assert_allclose(weights.sum(1), 1)
    missed = ((weights[..., None] * points[places]).sum(1) - queries).norm(dim=1)
    assert (missed / (points[places[:, 0]] - queries).norm(dim=1)).median() < 0.1


@pytest.mark.parametrize("count", [2, 3, 5, 50])
def test_a_mean_has_students_interval(count):
    returns = np.random.default_rng(count).normal(size=count)
    expected = stats.t.interval(0.95, count - 1, returns.mean(), stats.sem(returns))
    estimate = mean_return(returns, 0.9)
    assert [estimate.low, estimate.high] == pytest.approx(expected, abs=0.005 * np.ptp(expected))
