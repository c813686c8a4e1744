"""Ordinary networks of the state, where concavity sets no limits."""

import math

import torch
from torch import Tensor, nn


class FourierFeatures(nn.Module):
    """Appends sines and cosines of random projections, so a small network can draw fine detail."""

    frequencies: Tensor

    def __init__(self, inputs: int, count: int, highest: float) -> None:
        super().__init__()
        directions = nn.functional.normalize(torch.randn(inputs, count), dim=0)
        lengths = torch.logspace(math.log10(highest / 12), math.log10(highest), count)
        self.register_buffer("frequencies", directions * lengths)

    def forward(self, features: Tensor) -> Tensor:
        phases = features @ self.frequencies
        return torch.cat([features, phases.sin() / 2, phases.cos() / 2], dim=-1)


class Head(nn.Linear):
    """Its outputs lie in memory with the rows innermost, which is faster if they are few."""

    def forward(self, input: Tensor) -> Tensor:
        return torch.addmm(self.bias[:, None], self.weight, input.T).T


def state_path(
    inputs: int, width: int, outputs: int, fourier_count: int = 0, fourier_scale: float = 1.0
) -> nn.Sequential:
    lift = [FourierFeatures(inputs, fourier_count, fourier_scale)] if fourier_count else []
    return nn.Sequential(
        *lift,
        nn.Linear(inputs + 2 * fourier_count, width),
        nn.ReLU(inplace=True),
        nn.Linear(width, width),
        nn.LayerNorm(width),
        nn.ReLU(inplace=True),
        Head(width, outputs),
    )
