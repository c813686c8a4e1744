"""Equation 2, over every pair of rows in a batch. Targets carry no gradient."""

import torch
from torch import Tensor


def pair_distances(points: Tensor) -> Tensor:
    """(..., B, K) to (..., B, B). The direct form is exact, and has a gradient at zero."""
    return torch.cdist(points, points, compute_mode="donot_use_mm_for_euclid_dist")


def phi_loss(
    phi: Tensor, rewards: Tensor, next_psi: Tensor, gamma: float, weights: Tensor
) -> Tensor:
    """L_Φ: ‖Φᵢ − Φⱼ‖ should equal |rᵢ − rⱼ| + γ‖Ψ(s′ᵢ) − Ψ(s′ⱼ)‖."""
    target = (rewards[:, None] - rewards).abs() + gamma * pair_distances(next_psi.detach())
    return (weights * (pair_distances(phi) - target).square()).sum()


def psi_loss(psi: Tensor, sampled_phi: Tensor, weights: Tensor) -> Tensor:
    """L_Ψ: ‖Ψᵢ − Ψⱼ‖ should equal the mean over u of ‖Φ(sᵢ, u) − Φ(sⱼ, u)‖.

    `sampled_phi` is (B, n, K), with the same n actions for every state.
    """
    target = pair_distances(sampled_phi.detach().transpose(0, 1)).mean(0)
    return (weights * (pair_distances(psi) - target).square()).sum()
