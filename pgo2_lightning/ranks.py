"""The few collectives that a run needs besides DDP's. With one rank each is the identity."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")
# Held while the first rank works alone. Whoever would end the process takes it first, so that a
# real try's answer reaches the journal.
working_alone = threading.RLock()


def count() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def index() -> int:
    return dist.get_rank() if count() > 1 else 0


def mean(value: Tensor) -> Tensor:
    if count() == 1:
        return value
    total = value.clone()
    dist.all_reduce(total)
    return total / count()


def gather(value: T) -> list[T]:
    """Every rank's value, in rank order."""
    if count() == 1:
        return [value]
    values: list[Any] = [None] * count()
    dist.all_gather_object(values, value)
    return values


def largest(number: int, device: torch.device) -> int:
    if count() == 1:
        return number
    value = torch.tensor(number, device=device)
    dist.all_reduce(value, dist.ReduceOp.MAX)
    return int(value)


def from_first(compute: Callable[[], T]) -> T:
    """Rank 0 computes, and every rank gets the value."""
    with working_alone:
        value = compute() if index() == 0 else None
    return cast(T, gather(value)[0])
