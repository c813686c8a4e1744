"""Losses for Q, for the in-sample state value and for the prior."""

import torch
from torch import Tensor

_LARGEST_WEIGHT = 20.0


def bellman_target(
    rewards: Tensor, next_values: Tensor, terminated: Tensor, gamma: float, terminal_value: float
) -> Tensor:
    """Equation 1's y = r + γ·V(s′). A time limit is not a terminal, and still bootstraps.

    Values are centred on the log's mean return, so a finished episode is worth
    `terminal_value` rather than zero.
    """
    return rewards + gamma * torch.where(terminated, terminal_value, next_values.detach())


def expectile_loss(values: Tensor, targets: Tensor, expectile: float) -> Tensor:
    """Kostrikov et al. (2021): above 0.5, V leans toward the best of the logged actions."""
    error = targets.detach() - values
    return (torch.where(error > 0, expectile, 1 - expectile) * error.square()).mean()


def advantage_weights(advantages: Tensor, sharpness: float) -> Tensor:
    """exp(sharpness × advantage in standard deviations), capped, with mean one."""
    standard = (advantages - advantages.mean()) / (advantages.std(correction=0) + 1e-8)
    weights = (sharpness * standard).exp().clamp(max=_LARGEST_WEIGHT)
    return weights / weights.mean()


def prior_loss(prior: Tensor, actions: Tensor, weights: Tensor, discrete: bool) -> Tensor:
    """Weighted regression of μ on the logged actions: cross-entropy, or squared error."""
    if discrete:
        return -(weights * (actions * prior).sum(-1)).mean()
    # μ is clipped to the box, so past a bound that the log sits on it is exactly right.
    error = prior - actions
    error = torch.where((actions.abs() >= 1 - 1e-6) & (error * actions > 0), 0.0, error)
    return (weights * error.square().mean(-1)).mean()


def ranking_loss(values: Tensor, best: Tensor, margins: Tensor | float) -> Tensor:
    """A hinge that makes the one-hot action `best` lead each other action by its margin.

    A squared error spends itself on the values' range, and leaves their small gaps unresolved.
    """
    lead = (values * best).sum(-1, keepdim=True) - values
    return ((margins - lead).relu() * (1 - best)).sum(-1).mean()


def soft_value(values: Tensor, log_prior: Tensor, pull: Tensor) -> Tensor:
    """λ log Σ μ(a) exp(Q(a) / λ): the best value less λ times the divergence from the prior.

    It runs from the maximum at λ = 0 to the prior's mean, and so does not compound Q's noise.
    """
    top = values.amax(-1, keepdim=True)
    return top[:, 0] + pull * ((values - top) / pull.clamp(min=1e-8) + log_prior).logsumexp(-1)
