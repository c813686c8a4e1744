"""torch's fused Adam, less the Python around it, which costs more than the step itself."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.optim import Adam
from torch.optim.adam import adam


@contextmanager
def _no_subnormals() -> Iterator[None]:
    """A dead unit's moments decay into them and stay, and Intel's cores compute on them slowly."""
    before = sys.float_info.min / 2 == 0  # torch has no getter
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(before)


class FusedAdam(Adam):
    def __init__(self, parameters: Iterable[Tensor], lr: float) -> None:
        super().__init__([{"params": [*parameters], "initial_lr": lr}], lr, fused=True)
        self._rates: list[Tensor] = []

    def add(self, parameters: Iterable[Tensor], lr: float) -> None:
        self.add_param_group({"params": [*parameters], "lr": lr, "initial_lr": lr})

    def set_rate(self, share: float) -> None:
        for group in self.param_groups:
            group["lr"] = group["initial_lr"] * share

    def upload_rate(self) -> None:
        """A CUDA graph would keep the number that it was captured with, so it reads a tensor."""
        groups = self.param_groups
        self._rates = self._rates or [group["params"][0].new_zeros(()) for group in groups]
        for rate, group in zip(self._rates, groups, strict=True):
            rate.fill_(group["lr"])

    @torch.no_grad()
    @_no_subnormals()
    def step(self) -> None:  # type: ignore[override]
        for place, group in enumerate(self.param_groups):
            if moving := [p for p in group["params"] if p.grad is not None]:
                self._move(moving, group, self._rates[place] if self._rates else group["lr"])

    step.hooked = True  # type: ignore[attr-defined]  # or torch wraps it in its profiler

    def _move(self, parameters: list[Any], group: dict[str, Any], lr: Any) -> None:
        states = [self.state[parameter] or self._begin(parameter) for parameter in parameters]
        steps, means, squares = (
            [state[name] for state in states] for name in ("step", "exp_avg", "exp_avg_sq")
        )
        adam(
            *(parameters, [parameter.grad for parameter in parameters], means, squares, [], steps),
            fused=True,
            lr=lr,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            eps=group["eps"],
            weight_decay=group["weight_decay"],
            amsgrad=False,
            maximize=False,
        )

    def _begin(self, parameter: Tensor) -> dict[str, Any]:
        moments = {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
        self.state[parameter] = {"step": parameter.new_zeros(()), **moments}
        return self.state[parameter]
