"""An epoch of numbered steps that starts wherever a resumed Trainer left off."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class StepStream(Generic[T]):
    """Yields `make(step)` from `first()` on. The Trainer ends an epoch after `length` of them.

    Lightning restores its counters on resume, but neither a loader's position nor its random
    state. Here each item is a function of its step, so there is nothing else to restore.
    """

    def __init__(self, make: Callable[[int], T], first: Callable[[], int], length: int) -> None:
        self.make, self.first, self.length = make, first, length

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[T]:
        yield from map(self.make, count(self.first()))

    def state_dict(self) -> dict[str, Any]:
        """With these two, Lightning knows that an epoch can be resumed part of the way through."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass
