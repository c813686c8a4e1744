"""Densities of sampled actions, and distances between two sets of them."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

_LEAST_LOG_SPREAD, _MOST_LOG_SPREAD = -20.0, 2.0


def normal_log_density(draws: Tensor, log_spread: Tensor) -> Tensor:
    """Of mean + spread × draws, over the last axis."""
    return -(draws.square() / 2 + log_spread + math.log(2 * math.pi) / 2).sum(-1)


class Gaussian(NamedTuple):
    """Over actions before their tanh, (…, B, 1, A). `draws` are standard normal, (…, B, n, A)."""

    mean: Tensor
    log_spread: Tensor

    @classmethod
    def of(cls, outputs: Tensor) -> "Gaussian":
        mean, log_spread = outputs[..., None, :].chunk(2, -1)
        return cls(mean, log_spread.clamp(_LEAST_LOG_SPREAD, _MOST_LOG_SPREAD))

    def raw(self, draws: Tensor) -> Tensor:
        return self.mean + self.log_spread.exp() * draws

    def squashed(self, draws: Tensor) -> tuple[Tensor, Tensor]:
        """Actions in [−1, 1], and their log densities."""
        raw = self.raw(draws)
        log_slope = 2 * (math.log(2) - raw - softplus(-2 * raw))
        return raw.tanh(), normal_log_density(draws, self.log_spread) - log_slope.sum(-1)

    def merged(self) -> "Gaussian":
        """One member with the mean and the variance of the members' mixture."""
        variance = (2 * self.log_spread).exp().mean(0) + self.mean.var(0, correction=0)
        return Gaussian(self.mean.mean(0)[None], variance.log()[None] / 2)


def mmd(first: Tensor, second: Tensor, sigma: float) -> Tensor:
    """Between two sets of n actions for each state, under the kernel exp(−‖Δ‖₁ / 2σ)."""

    def kernel(x: Tensor, y: Tensor) -> Tensor:
        return (-(x[:, :, None] - y[:, None]).abs().sum(-1) / (2 * sigma)).exp().mean((1, 2))

    return _root(kernel(first, first) + kernel(second, second) - 2 * kernel(first, second))


def categorical_mmd(first: Tensor, second: Tensor, sigma: float) -> Tensor:
    """The same between two distributions over one-hot actions, where it needs no samples."""
    return _root((1 - math.exp(-1 / sigma)) * (first - second).square().sum(-1))


def _root(square: Tensor) -> Tensor:
    return torch.sqrt(square.clamp(min=0) + 1e-6)
