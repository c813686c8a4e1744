import numpy as np
import pytest
import torch

from datamodules.weighted import BestEpisodes, RecentRows
from pgo2_lightning import Transitions, UserError


def log_of(rewards, ends):
    rows = np.arange(len(rewards))
    states = np.float32(rows)[:, None]
    return Transitions(states, 0 * rows, np.float32(rewards), states, np.isin(rows, ends), rows < 0)


def draw(datamodule, count):
    return datamodule.sample_rows(count, torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("datamodule", "weights"),
    [
        (RecentRows(log_of([0] * 4, []), half_life=0.25), [1, 2, 4, 8]),
        (RecentRows(log_of([0] * 4, []), half_life=1e-9), [0, 0, 0, 1]),
        (BestEpisodes(log_of([1, 1, 1e6, -3, 0], [1, 2]), ratio=9), [3, 3, 9, 1, 1]),
        (BestEpisodes(log_of([1, 1, 2], [1])), [1, 1, 1]),
    ],
)
def test_rows_are_drawn_in_proportion_to_their_weights(datamodule, weights):
    shares = np.bincount(draw(datamodule, 40_000)) / 40_000
    np.testing.assert_allclose(shares, np.divide(weights, sum(weights)), atol=0.01)
    assert torch.equal(draw(datamodule, 50), draw(datamodule, 50))


@pytest.mark.parametrize(("kind", "name"), [(RecentRows, "half_life"), (BestEpisodes, "ratio")])
@pytest.mark.parametrize("value", [0, -1.0, float("nan")])
def test_a_bad_setting_is_named(kind, name, value):
    with pytest.raises(UserError, match=f"datamodule.{name} must"):
        kind(log_of([0, 1], []), **{name: value})
