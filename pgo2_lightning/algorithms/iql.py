"""Implicit Q-learning (Kostrikov et al. 2021), which never asks Q about an unlogged action."""

from typing import Any

import torch
from torch import Tensor, nn

from pgo2_lightning.algorithms.base import Metrics
from pgo2_lightning.algorithms.critics import WithCritic
from pgo2_lightning.algorithms.setup import Setup
from pgo2_lightning.losses.sampling import normal_log_density
from pgo2_lightning.losses.value import expectile_loss
from pgo2_lightning.policies.actor import ActorPolicy
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.seeding import Noise

_LEAST_LOG_SPREAD, _MOST_LOG_SPREAD = -5.0, 2.0


class IQL(WithCritic):
    policy: ActorPolicy

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.policy, self.critic = ActorPolicy(setup.units, setup.model), self.new_critic()
        self.value, self.target_critic = self.network(1), self.target_of(self.critic)
        self.spread = nn.Parameter(torch.zeros(self.units.action_size))  # the same in every state
        self.critic_adam = self.adam([*self.critic.parameters(), *self.value.parameters()])
        self.actor_adam = self.adam([*self.policy.parameters(), self.spread], self.algo.actor_lr)

    def update(self, batch: Batch, noise: Noise, step: int) -> Metrics:
        with torch.no_grad():
            targets = self.backup(batch, self.value(batch.next_states)[0, :, 0])
            logged = self.logged_q(self.target_critic, batch.states, batch.actions).amin(0)
        q = self.logged_q(self.critic, batch.states, batch.actions)
        q_loss = (q - targets).square().mean(1).sum()
        value_loss = expectile_loss(self.value(batch.states)[0, :, 0], logged, self.algo.expectile)
        self.descend(self.critic_adam, q_loss + value_loss)

        with torch.no_grad():
            advantages = logged - self.value(batch.states)[0, :, 0]
            weights = (self.algo.iql.sharpness * advantages).exp()
            weights = weights.clamp(max=self.algo.iql.largest_weight)
        actor_loss = self.descend(self.actor_adam, -(weights * self.log_density(batch)).mean())
        self.track(self.target_critic, self.critic)
        return {"loss/q": q_loss, "loss/value": value_loss, "loss/actor": actor_loss}

    def log_density(self, batch: Batch) -> Tensor:
        outputs = self.policy.network(batch.states)[0]
        if self.units.discrete:
            return (outputs.log_softmax(-1) * batch.actions).sum(-1)
        width = _MOST_LOG_SPREAD - _LEAST_LOG_SPREAD
        log_spread = _LEAST_LOG_SPREAD + width * self.spread.sigmoid()
        return normal_log_density((batch.actions - outputs.tanh()) / log_spread.exp(), log_spread)

    def set_rates(self, share: float, optimizers: Any = None) -> None:
        """The authors let only the actor's rate decay."""
        super().set_rates(share, [self.actor_adam])
