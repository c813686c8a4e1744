"""Optimal design: the action that teaches the most for what it costs."""

import torch
from torch import Tensor

from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.policies.concave import ConcavePolicy
from pgo2_lightning.queries.correction import MOST_QUERIES

_NOISE = 0.05  # of an answer, as a share of the prior's variance


@torch.no_grad()
def most_informative(
    policy: ConcavePolicy, state: Tensor, candidates: Tensor, asked: Batch
) -> Tensor:
    """argmax over a of  log(1 + var(s, a) / noise) / (spread of rewards + max Q(s, ·) − Q(s, a)).

    var is what the queries so far leave of the prior variance of a correction's terms.
    """
    asked, states = asked[-MOST_QUERIES:], state.expand(len(candidates), -1)
    places = torch.cat([asked.states, states]), torch.cat([asked.actions, candidates])
    kernel, known = _kernel(*(part.double() for part in places)), len(asked)
    cross = kernel[:known, known:]
    among = kernel[:known, :known] + _NOISE * torch.eye(known).to(kernel)
    variance = kernel.diagonal()[known:] - (cross * torch.linalg.solve(among, cross)).sum(0)
    network, scale = policy.network, policy.units.value
    values = scale.scale * network.objective(network.encode(state)).q(candidates[None])[0, :, 0]
    information = (variance.clamp(min=0) / _NOISE).log1p()
    return candidates[(information / (scale.reward_spread + values.max() - values)).argmax()]


def _kernel(states: Tensor, actions: Tensor) -> Tensor:
    """An effect of the action, perhaps bent, that may vary with the state."""
    effect = 1 + actions @ actions.T + 0.25 * actions.abs() @ actions.abs().T
    near = (-torch.cdist(states, states).square() / states.shape[1] / 2).exp()
    return effect * (1 + 0.25 * near)
