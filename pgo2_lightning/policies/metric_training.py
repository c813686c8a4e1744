"""Equation 2 on a batch of transitions: what both phases minimise to train Φ and Ψ."""

import torch
from torch import Tensor

from pgo2_lightning.losses.config import MetricConfig
from pgo2_lightning.losses.pseudometric import phi_loss, psi_loss
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.policies.concave import ConcavePolicy

METRIC_GROUPS = ("shared", "phi", "psi")


def metric_losses(
    policy: ConcavePolicy,
    batch: Batch,
    config: MetricConfig,
    generator: torch.Generator,
    leading: int = 0,
) -> tuple[Tensor, Tensor]:
    """L_Φ and L_Ψ over all pairs; or, with `leading`, half on the pairs with those first rows.

    One more row stands for the absorbing state, which earns nothing and leads to itself. It
    counts as much as the batch's terminal rows do.
    """
    network, value = policy.network, policy.units.value
    gamma = value.gamma if config.gamma is None else config.gamma
    features = network.encode(batch.states)
    phi = network.phi(features)
    with torch.no_grad():
        sampled = phi(network.uniform_actions(config.sampled_actions, generator))
        sampled = torch.cat([sampled, network.absorbing_phi.expand_as(sampled[:1])])
        next_psi = network.psi(network.encode(batch.next_states))
        next_psi = torch.where(batch.terminated[:, None], network.absorbing_psi, next_psi)
        next_psi = torch.cat([next_psi, network.absorbing_psi[None]])
    logged = torch.cat([phi(batch.actions[:, None])[:, 0], network.absorbing_phi[None]])
    psi = torch.cat([network.psi(features), network.absorbing_psi[None]])
    rewards = torch.cat([batch.rewards, batch.rewards.new_zeros(1)])
    rewards = rewards * ((1 - gamma) / value.reward_spread)

    rows = torch.cat([torch.ones_like(batch.rewards), batch.terminated.sum()[None]])
    rows = rows / rows.sum()
    first = rows.clone()
    if leading:
        first = first / 2
        first[:leading] += 0.5 / leading
    weights = first[:, None] * rows
    return phi_loss(logged, rewards, next_psi, gamma, weights), psi_loss(psi, sampled, weights)
