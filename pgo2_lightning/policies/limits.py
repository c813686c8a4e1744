"""What a policy may do, and what it has seen. All is in the user's units, and needs no torch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pgo2_lightning.data.transitions import Transitions

_NARROWEST = 0.05  # a column's width is at least this share of its size


@dataclass(frozen=True)
class Limits:
    """One number for each column, infinite where it is free. A discrete action is one column."""

    low: list[float] | None = None
    high: list[float] | None = None
    max_change: list[float] | None = None
    fallback: list[float] | None = None
    observation_low: list[float] | None = None
    observation_high: list[float] | None = None
    start: list[float] | None = None  # what the first change counts from, if nothing else is known

    @property
    def on_observations(self) -> bool:
        return bool(self.observation_low or self.observation_high)


@dataclass(frozen=True)
class Seen:
    """The extremes of each observation column, and then of the reward."""

    low: list[float]
    high: list[float]
    usual_action: list[float]

    @classmethod
    def of(cls, log: Transitions) -> "Seen":
        """Of images, only the reward's."""
        usual = np.atleast_1d(np.median(log.actions, axis=0)).astype(float)
        parts = [log.observations, log.next_observations[~log.terminated]]
        parts = [part for part in parts if len(part)] if log.observations[0].ndim == 1 else []
        low, high = (
            [*(end([end(part, 0) for part in parts], 0) if parts else ()), end(log.rewards)]
            for end in (np.min, np.max)
        )
        return cls([*map(float, low)], [*map(float, high)], usual.tolist())

    @property
    def has_columns(self) -> bool:
        return len(self.low) > 1

    def widened(self, rows: list[Any]) -> "Seen":
        """By rows of an observation and a reward."""
        rows = np.array([self.low, self.high, *rows], dtype=float).T.tolist()
        return replace(self, low=[*map(min, rows)], high=[*map(max, rows)])

    def widened_by(self, queries: Sequence[Any]) -> "Seen":
        return self.widened(
            [
                [*(np.ravel(observation) if self.has_columns else ()), query.reward]
                for query in queries
                for observation in (query.observation, query.next_observation)
            ]
        )

    def fences(self, widths: Any) -> tuple[np.ndarray, np.ndarray]:
        """That many times each column's width beyond its extremes."""
        low, high = np.array(self.low), np.array(self.high)
        size = np.maximum(np.abs(low), np.abs(high))
        width = np.where(low < high, np.maximum(high - low, _NARROWEST * size), size.clip(min=1))
        return low - widths * width, high + widths * width
