"""The ensemble's networks. Tensors are (members, rows, columns)."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from pgo2_lightning.networks.ensemble import Readout


class Dense(nn.Module):
    """One linear layer for each member, as a single batched product."""

    def __init__(self, members: int, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(gain * torch.randn(members, inputs, outputs) / inputs**0.5)
        self.bias = nn.Parameter(gain * torch.randn(members, 1, outputs) / 2)

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, inputs, self.weight)


class Residual(nn.Module):
    """What a linear path leaves unexplained, in units of `scale`.

    The action gates the last layer, so the output is exactly linear in a one-hot action.
    """

    scale: Tensor

    def __init__(
        self, members: int, inputs: int, actions: int, outputs: int, width: int, discrete: bool
    ) -> None:
        super().__init__()
        self.discrete = discrete
        self.first = Dense(members, inputs + (0 if discrete else actions), width)
        self.second = Dense(members, width, width)
        self.gate = nn.Parameter(
            0.3 * torch.randn(members, actions, width) / max(actions, 1) ** 0.5
        )
        self.last = Dense(members, width, outputs, gain=0.1)
        self.register_buffer("scale", torch.ones(outputs))

    def forward(self, inputs: Tensor, actions: Tensor) -> Tensor:
        hidden = inputs if self.discrete else torch.cat([inputs, actions], -1)
        hidden = silu(self.second(silu(self.first(hidden))))
        gated = torch.addcmul(hidden, hidden, actions @ self.gate)
        return self.scale * Readout.apply(gated, self.last.weight, self.last.bias)


def step_at(optimizer: torch.optim.Optimizer, loss: Tensor, rate: float | Tensor) -> Tensor:
    """One step at that learning rate, on this rank alone. It returns the loss, detached."""
    (group,) = optimizer.param_groups
    group["lr"] = rate
    optimizer.zero_grad()
    loss.backward(inputs=group["params"])
    optimizer.step()
    return loss.detach()


def rms(values: Tensor, dim: int | None = None) -> Tensor:
    return values.square().mean(dim).sqrt()


def directional(
    function: Callable[[Tensor], Tensor], at: Tensor, direction: Tensor
) -> tuple[Tensor, Tensor]:
    """f(x), and f(x) + J(x)·direction by one finite difference in the same pass."""
    nudge = 0.02
    here, there = function(torch.cat([at, at + nudge * direction], 1)).chunk(2, 1)
    return here, here.lerp(there, 1 / nudge)
