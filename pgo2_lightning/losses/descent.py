"""One gradient step, where several optimizers share a network."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.optim import Optimizer


def descend(optimizer: Optimizer, loss: Tensor) -> Tensor:
    backpropagate(optimizer, loss, Tensor.backward)
    with flushing_subnormals():
        optimizer.step()
    return loss.detach()


def backpropagate(
    optimizer: Optimizer, loss: Tensor, backward: Callable[..., None], prune: bool = True
) -> None:
    """Fresh gradients of that optimizer's parameters. With `prune`, no others are computed."""
    parameters = [p for group in optimizer.param_groups for p in group["params"] if p.requires_grad]
    for parameter in parameters:  # `zero_grad` is slowed by its profiling
        parameter.grad = None
    with torch.autocast(loss.device.type, enabled=False):  # each gradient in its value's precision
        backward(loss, inputs=parameters if prune else None)


@contextmanager
def flushing_subnormals() -> Iterator[None]:
    """A dead unit's moments decay into them and stay, and Intel's cores compute on them slowly."""
    before = sys.float_info.min / 2 == 0  # torch has no getter
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(before)
