"""Comparing methods over a few seeds on several tasks, after Agarwal et al. (2021).

A statistic takes one array for each stratum, with the seeds along the last axis. The other axes
broadcast, so one call evaluates every resample.
"""

from collections.abc import Callable, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from pgo2_lightning.evaluation.intervals import student_quantile

Strata = Sequence[np.ndarray]
Statistic = Callable[[Strata], np.ndarray]

_RESAMPLES = 4000


class Summary(NamedTuple):
    """A statistic and its 95% interval, if the sample can give one."""

    value: float
    low: float | None = None
    high: float | None = None


def mean(strata: Strata) -> np.ndarray:
    """Each stratum counts once, whatever its size."""
    return np.asarray(sum(stratum.mean(-1) for stratum in strata) / len(strata))


def interquartile_mean(strata: Strata) -> np.ndarray:
    """Of all the scores together, less the lowest quarter and the highest."""
    shape = np.broadcast_shapes(*(stratum.shape[:-1] for stratum in strata))
    scores = np.concatenate([np.broadcast_to(s, (*shape, s.shape[-1])) for s in strata], axis=-1)
    count = scores.shape[-1]
    return np.sort(scores)[..., count // 4 : count - count // 4].mean(-1)


def probability_of_improvement(strata: Strata) -> np.ndarray:
    """That a run of ours beats a run of theirs on a random task. A tie counts half.

    The strata alternate: our scores on the first task, theirs on it, ours on the second...
    """
    signs = [
        np.sign(ours[..., :, None] - theirs[..., None, :]).mean((-2, -1))
        for ours, theirs in zip(strata[::2], strata[1::2], strict=True)
    ]
    return np.asarray((1 + sum(signs) / len(signs)) / 2)


def percentile_interval(
    statistic: Statistic, strata: Strata, resamples: int = _RESAMPLES
) -> tuple[float, float]:
    """The stratified bootstrap: each stratum is resampled on its own. It is seeded."""
    rng = np.random.default_rng(0)
    drawn = [rng.choice(stratum, (resamples, len(stratum))) for stratum in strata]
    low, high = np.quantile(statistic(drawn), [0.025, 0.975])
    return float(low), float(high)


def widening(statistic: Statistic, strata: Strata) -> float:
    """How much too narrow a percentile interval is, with so few seeds.

    Resampling n values loses 1/n of their variance, and takes what is left as known. So a normal
    quantile gives way to Student's, at Satterthwaite's degrees of freedom for the jackknife's
    estimate of each stratum's part in the variance.
    """
    counts, parts = np.array([len(stratum) for stratum in strata]), np.zeros(len(strata))
    for index, stratum in enumerate(strata):
        less_one = np.array([np.delete(stratum, seed) for seed in range(len(stratum))])
        values = statistic([*strata[:index], less_one, *strata[index + 1 :]])
        parts[index] = (len(stratum) - 1) * values.var()
    shares = parts / parts.sum() if parts.any() else np.full(len(parts), 1 / len(parts))
    degrees = max(1, int(1 / np.sum(shares**2 / (counts - 1)) + 1e-9))
    kept = np.sum(shares * (counts - 1) / counts)
    return student_quantile(degrees) / NormalDist().inv_cdf(0.975) / float(np.sqrt(kept))


def summarise(statistic: Statistic, strata: Strata, resamples: int = _RESAMPLES) -> Summary:
    """A stratum with one seed says nothing of its spread, so there is then no interval."""
    value = float(statistic(strata))
    if min(map(len, strata)) < 2:
        return Summary(value)
    low, high = percentile_interval(statistic, strata, resamples)
    factor = widening(statistic, strata)
    return Summary(
        value, value - factor * max(value - low, 0), value + factor * max(high - value, 0)
    )


def summarise_improvement(ours: Strata, theirs: Strata, resamples: int = _RESAMPLES) -> Summary:
    """Where no resample changes any ranking, the bootstrap is blind, and there is no interval."""
    strata = [scores for pair in zip(ours, theirs, strict=True) for scores in pair]
    value, low, high = summarise(probability_of_improvement, strata, resamples)
    if low is None or high is None or low == high:
        return Summary(value)
    return Summary(value, max(low, 0.0), min(high, 1.0))
