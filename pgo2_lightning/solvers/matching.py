"""The second half of equation 3: the action whose embedding lies nearest to an anchor's."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from pgo2_lightning.solvers.box import Bound, Solution, ValueAndGradient, projected_gradient


class Local(Protocol):
    @property
    def outputs(self) -> Tensor: ...

    def pullback(self, weights: Tensor) -> Tensor: ...


class Embedding(Protocol):
    """Φ(s̃, ·) for one state, concave in each output."""

    def __call__(self, actions: Tensor) -> Tensor: ...

    def linearise(self, actions: Tensor) -> Local: ...


class Match(NamedTuple):
    action: Tensor  # (anchors, action size)
    distance: Tensor  # (anchors,)
    lower_bound: Tensor  # (anchors,); no action comes nearer to that anchor than this


def match_enumerated(phi: Embedding, anchors: Tensor, actions: Tensor) -> Match:
    """Exact, over the rows of `actions`."""
    differences = phi(actions[None]) - anchors[:, None]
    distance, best = torch.linalg.vector_norm(differences, dim=-1).min(-1)
    return Match(actions[best], distance, distance)


def match_in_box(
    phi: Embedding,
    anchors: Tensor,
    starts: Tensor,
    iterations: int,
    low: Bound = -1.0,
    high: Bound = 1.0,
) -> Match:
    """Minimise L(a) = Σₖ (fₖ(a) − cₖ)² for each anchor c, from (anchors, n, action size) starts.

    L is not convex. L⁺(a) = Σₖ max(cₖ − fₖ(a), 0)² is, and never exceeds L: its minimiser joins
    the starts, and its value less its gap bounds L from below. The result is the best local
    minimum found, with no claim to be global.
    """

    zero = torch.zeros_like(starts[:, :1])
    relaxed = projected_gradient(_loss(phi, anchors, convex=True), zero, iterations, low, high)
    starts = torch.cat([relaxed.action, zero, starts], dim=1)
    polished = descend(phi, anchors, starts, iterations, low, high)
    value, best = polished.value.max(-1)
    action = polished.action[torch.arange(len(anchors), device=best.device), best]
    bound = (-relaxed.value - relaxed.gap)[:, 0].clamp(min=0)
    return Match(action, (-value).sqrt(), bound.sqrt())


def descend(
    phi: Embedding, anchors: Tensor, starts: Tensor, iterations: int, low: Bound, high: Bound
) -> Solution:
    """Lower L from each start. The values are −L."""
    return projected_gradient(_loss(phi, anchors, convex=False), starts, iterations, low, high)


def _loss(phi: Embedding, anchors: Tensor, convex: bool) -> ValueAndGradient:
    """−L, or −L⁺."""

    def value_and_gradient(actions: Tensor) -> tuple[Tensor, Tensor]:
        local = phi.linearise(actions)
        shortfall = anchors[:, None] - local.outputs
        if convex:
            shortfall = shortfall.clamp(min=0)
        return -shortfall.square().sum(-1), local.pullback(2 * shortfall)

    return value_and_gradient
