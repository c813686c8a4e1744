"""The actions a system accepts."""

from dataclasses import dataclass


@dataclass(frozen=True)
class BoxActions:
    """Real vectors between two finite bounds, in the user's units."""

    low: tuple[float, ...]
    high: tuple[float, ...]


@dataclass(frozen=True)
class DiscreteActions:
    """The whole numbers from `start` to `start + count - 1`."""

    count: int
    start: int = 0


ActionSpace = BoxActions | DiscreteActions
