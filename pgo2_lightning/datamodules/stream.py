"""An iterable of numbered steps that starts wherever a resumed trainer left off."""

from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

T = TypeVar("T")


class StepStream(Generic[T]):
    """Yields `make(step)` from `first()` up to `total`.

    Lightning restores its counters on resume, but neither a loader's position nor its random
    state. Here each item is a function of its step, so there is nothing else to restore.
    """

    def __init__(self, make: Callable[[int], T], first: Callable[[], int], total: int) -> None:
        self.make = make
        self.first = first
        self.total = total

    def __len__(self) -> int:
        return self.total

    def __iter__(self) -> Iterator[T]:
        for step in range(self.first(), self.total):
            yield self.make(step)
