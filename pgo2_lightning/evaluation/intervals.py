"""95% intervals for means."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

_BLOCKS = 100


@dataclass(frozen=True)
class Estimate:
    """A mean discounted return, in the user's reward units."""

    value: float
    low: float
    high: float
    gamma: float


def student_quantile(degrees: int) -> float:
    """The 97.5% point of Student's t."""
    return float(stdtrit(degrees, 0.975))


def half_width(influences: np.ndarray) -> float:
    """Of an estimate whose error is the sum of these independent terms. One term shows none."""
    count = len(influences)
    if count < 2:
        return 0.0
    return student_quantile(count - 1) * float(np.sqrt(count) * influences.std(ddof=1))


def blocked_half_width(influences: np.ndarray, rows: np.ndarray, length: int) -> float:
    """The same where each term belongs to a row of a log, and only distant rows are independent."""
    blocks = min(_BLOCKS, length)
    return half_width(np.bincount(rows * blocks // length, influences, blocks))


def mean_return(returns: np.ndarray, gamma: float) -> Estimate:
    mean, half = float(returns.mean()), half_width(returns / len(returns))
    return Estimate(mean, mean - half, mean + half, gamma)
