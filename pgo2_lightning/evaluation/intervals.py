"""95% intervals for means."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

_NORMAL = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Estimate:
    """A mean discounted return, in the user's reward units."""

    value: float
    low: float
    high: float
    gamma: float


def student_quantile(degrees: int) -> float:
    """The 97.5% point of Student's t (Abramowitz and Stegun 26.7.5), to within 1%."""
    if degrees == 1:
        return float(np.tan(0.475 * np.pi))
    z = _NORMAL
    terms = (
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return sum(term / degrees**power for power, term in enumerate(terms))


def half_width(influences: np.ndarray) -> float:
    """Of an estimate whose error is the sum of these independent terms. One term shows none."""
    count = len(influences)
    if count < 2:
        return 0.0
    return student_quantile(count - 1) * float(np.sqrt(count) * influences.std(ddof=1))


def mean_return(returns: np.ndarray, gamma: float) -> Estimate:
    mean, half = float(returns.mean()), half_width(returns / len(returns))
    return Estimate(mean, mean - half, mean + half, gamma)
