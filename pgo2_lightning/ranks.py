"""The few collectives that training needs. With one process each is the identity."""

import threading
from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeVar, cast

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


def average_gradients(parameters: Iterable[Tensor]) -> None:
    """One explicit all-reduce: DDP's own reducer cannot follow two optimizers that overlap."""
    if count() == 1:
        return
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    flat = mean(torch.cat([gradient.flatten() for gradient in gradients]))
    for gradient, part in zip(gradients, flat.split([g.numel() for g in gradients]), strict=True):
        gradient.copy_(part.view_as(gradient))


class Stepper(Protocol):
    @property
    def param_groups(self) -> list[dict[str, Any]]: ...

    def step(self) -> Any: ...


def descend(optimizer: Stepper, loss: Tensor) -> None:
    """One step on the mean of the ranks' losses, for this optimizer's parameters alone."""
    parameters = [p for group in optimizer.param_groups for p in group["params"] if p.requires_grad]
    with torch.autocast(loss.device.type, enabled=False):  # each gradient in its value's precision
        gradients = torch.autograd.grad(loss, parameters, allow_unused=True)
    for parameter, gradient in zip(parameters, gradients, strict=True):
        # A fused step reads a gradient's memory in its parameter's order.
        parameter.grad = None if gradient is None else _laid_out_as(parameter, gradient)
    average_gradients(parameters)
    optimizer.step()


def _laid_out_as(parameter: Tensor, gradient: Tensor) -> Tensor:
    if gradient.stride() == parameter.stride():
        return gradient
    return torch.empty_like(parameter).copy_(gradient)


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
