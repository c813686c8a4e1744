"""Fixed features of a state, for the linear methods. They sum to 1."""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

_SAMPLE, _ROUNDS = 20_000, 10


def nearest_centre(states: Tensor, centres: Tensor) -> Tensor:
    return (states[:, None] - centres).square().sum(-1).argmin(-1)


def basis(states: Tensor, centres: Tensor, width: float) -> Tensor:
    """Normalised Gaussians about the centres. At width 0, a table: one-hot on the nearest."""
    if not width:
        return one_hot(nearest_centre(states, centres), len(centres)).to(states.dtype)
    return ((states @ centres.T - centres.square().sum(1) / 2) / width**2).softmax(-1)


def spread_centres(states: Tensor, count: int, generator: torch.Generator) -> tuple[Tensor, float]:
    """At most so many, by k-means, and a width at which neighbours overlap."""
    sample = states[torch.randperm(len(states), generator=generator)[:_SAMPLE]]
    distinct = sample.unique(dim=0)
    centres = distinct[torch.randperm(len(distinct), generator=generator)[:count]]
    if len(centres) < 2:
        return centres, 0.0
    for _ in range(_ROUNDS):
        owners = torch.cdist(sample, centres).argmin(1)[:, None].expand_as(sample)
        centres = centres.scatter_reduce(0, owners, sample, "mean", include_self=False)
    spacing = torch.cdist(centres, centres).fill_diagonal_(torch.inf).amin(1)
    return centres, float(spacing.median())
