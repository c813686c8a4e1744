import numpy as np
import pytest
import torch

from pgo2_lightning.queries.regression import Problem, draw


def drawn(own, shared, targets, noise, members=5):
    own, shared, targets = (
        torch.tensor(x).expand(members, *x.shape) for x in (own, shared, targets)
    )
    odds = (torch.full(x.shape[-1:], -4.0) for x in (own, shared))
    problem = Problem(own, shared, *odds, targets, torch.tensor(noise))
    return draw(problem, torch.Generator().manual_seed(0))


@pytest.mark.parametrize("seed", range(3))
def test_three_terms_are_found_among_ninety_from_twenty_rows_one_of_them_wrong(seed):
    rng = np.random.default_rng(seed)
    own, shared = rng.normal(size=(2, 2, 20, 30))
    weights, common = np.zeros((2, 30)), np.zeros(30)
    weights[0, 3], weights[1, 7], common[11] = 1.0, -0.5, 2.0
    targets = np.einsum("dnp,dp->dn", own, weights) + shared @ common + rng.normal(0, 0.01, (2, 20))
    targets[:, 5] += 1e4
    found = drawn(own, shared, targets, 0.01)
    assert np.abs(found.own.numpy() - weights).max() < 0.03
    assert np.abs(found.shared.numpy() - common).max() < 0.03


def test_the_draws_spread_as_least_squares_says():
    rng = np.random.default_rng(0)
    x = rng.normal(size=50)
    y = 2 * x + 0.3 * rng.standard_t(3, 50)
    weights = drawn(x[None, :, None], np.zeros((1, 50, 1)), y[None], 0.3, members=200).own
    # Student's noise with 3 degrees has 2/3 of the Fisher information of a normal of that scale.
    error = 0.3 / np.sqrt(2 / 3 * x @ x)
    assert float(weights.mean()) == pytest.approx(2, abs=3 * error)
    assert float(weights.std()) == pytest.approx(error, rel=0.35)


def test_noise_alone_is_seldom_given_a_term():
    rng = np.random.default_rng(0)
    found = drawn(*rng.normal(size=(2, 3, 40, 20)), rng.normal(0, 0.1, (3, 40)), 0.1, members=20)
    assert (found.own != 0).sum() + (found.shared != 0).sum() < 10
