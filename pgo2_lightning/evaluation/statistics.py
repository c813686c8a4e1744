"""Comparing methods over a few seeds on several tasks, after Agarwal et al. (2021).

A statistic takes one array for each stratum, with the seeds along `axis`, as
`scipy.stats.bootstrap` asks. `np.mean` is one, for a single stratum.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

Strata = Sequence[np.ndarray]
Statistic = Callable[..., Any]

_RESAMPLES = 4000


class Summary(NamedTuple):
    """A statistic and its 95% interval, if the sample can give one."""

    value: float
    low: float | None = None
    high: float | None = None


def interquartile_mean(*strata: np.ndarray, axis: int = -1) -> Any:
    """Of all the scores together, less the lowest quarter and the highest."""
    return stats.trim_mean(np.concatenate(strata, axis), 0.25, axis)


def probability_of_improvement(*strata: np.ndarray, axis: int = -1) -> Any:
    """That a run of ours beats a run of theirs on a random task. A tie counts half.

    The strata alternate: our scores on the first task, theirs on it, ours on the second...
    """
    shares = [
        stats.mannwhitneyu(ours, theirs, axis=axis, method="asymptotic").statistic
        / (ours.shape[axis] * theirs.shape[axis])
        for ours, theirs in zip(strata[::2], strata[1::2], strict=True)
    ]
    return np.mean(shares, axis=0)


def widening(statistic: Statistic, strata: Strata) -> float:
    """How much too narrow a percentile interval is, with so few seeds.

    Resampling n values loses 1/n of their variance, and takes what is left as known. So a normal
    quantile gives way to Student's, at Satterthwaite's degrees of freedom for the jackknife's
    estimate of each stratum's part in the variance.
    """
    counts, parts = np.array([len(stratum) for stratum in strata]), np.zeros(len(strata))
    for index, count in enumerate(counts):
        samples = [np.tile(stratum, (count, 1)) for stratum in strata]
        samples[index] = np.array([np.delete(strata[index], seed) for seed in range(count)])
        parts[index] = (count - 1) * statistic(*samples, axis=-1).var()
    shares = parts / parts.sum() if parts.any() else np.full(len(parts), 1 / len(parts))
    degrees = max(1, int(1 / np.sum(shares**2 / (counts - 1)) + 1e-9))
    kept = np.sum(shares * (counts - 1) / counts)
    return float(stats.t.ppf(0.975, degrees) / stats.norm.ppf(0.975) / np.sqrt(kept))


def summarise(statistic: Statistic, strata: Strata, resamples: int = _RESAMPLES) -> Summary:
    """With a seeded, stratified bootstrap interval, widened for few seeds.

    A stratum with one seed says nothing of its spread, so there is then no interval.
    """
    value = float(statistic(*strata))
    if min(map(len, strata)) < 2:
        return Summary(value)
    low, high = stats.bootstrap(
        strata, statistic, n_resamples=resamples, method="percentile", rng=0
    ).confidence_interval
    factor = widening(statistic, strata)
    return Summary(
        value, value - factor * max(value - low, 0), value + factor * max(high - value, 0)
    )


def summarise_improvement(ours: Strata, theirs: Strata) -> Summary:
    """Where no resample changes any ranking, the bootstrap is blind, and there is no interval."""
    strata = [scores for pair in zip(ours, theirs, strict=True) for scores in pair]
    value, low, high = summarise(probability_of_improvement, strata)
    if low is None or high is None or low == high:
        return Summary(value)
    return Summary(value, max(low, 0.0), min(high, 1.0))
