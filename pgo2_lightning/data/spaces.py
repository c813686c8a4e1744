"""The actions a system accepts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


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
NO_SPACE = (
    "task=custom needs task.env_id, or task.action_low and task.action_high, or task.action_count."
)


def widened(space: ActionSpace, columns: int) -> ActionSpace:
    """One pair of bounds is each column's."""
    if isinstance(space, BoxActions) and len(space.low) == 1:
        return BoxActions(space.low * columns, space.high * columns)
    return space


def space_of(stored: Mapping[str, Any]) -> ActionSpace:
    """From its fields, as a run's files hold them."""
    if "count" in stored:
        return DiscreteActions(**stored)
    return BoxActions(tuple(stored["low"]), tuple(stored["high"]))
