"""torch's Adam update without its Optimizer class.

Building one imports torch's compiler, which would be a third of the time that `pgo2 ask` takes.
"""

from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam


class PlainAdam:
    def __init__(self, parameters: list[Tensor], lr: float, fused: bool = True) -> None:
        self.param_groups: list[dict[str, Any]] = [{"params": parameters, "lr": lr}]
        self.fused = fused
        self.means = [torch.zeros_like(p) for p in parameters]
        self.squares = [torch.zeros_like(p) for p in parameters]
        self.steps = [torch.zeros((), device=p.device if fused else "cpu") for p in parameters]

    def zero_grad(self) -> None:
        for parameter in self.param_groups[0]["params"]:
            parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:
        (group,) = self.param_groups
        rows = zip(group["params"], self.means, self.squares, self.steps, strict=True)
        moving = [row for row in rows if row[0].grad is not None]
        parameters, means, squares, steps = map(list, zip(*moving, strict=True))
        adam(
            *(parameters, [p.grad for p in parameters], means, squares, [], steps),
            fused=self.fused,
            lr=group["lr"],
            beta1=0.9,
            beta2=0.999,
            eps=1e-8,
            weight_decay=0.0,
            amsgrad=False,
            maximize=False,
        )

    def state_dict(self) -> dict[str, list[Tensor]]:
        return {"means": self.means, "squares": self.squares, "steps": self.steps}

    def load_state_dict(self, state: dict[str, list[Tensor]]) -> None:
        for name, tensors in self.state_dict().items():
            for ours, saved in zip(tensors, state[name], strict=True):
                ours.copy_(saved)
