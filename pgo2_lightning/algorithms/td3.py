"""TD3 (Fujimoto et al. 2018), and TD3+BC (Fujimoto and Gu 2021)."""

from collections.abc import Hashable

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from pgo2_lightning.algorithms.base import Metrics
from pgo2_lightning.algorithms.critics import WithCritic
from pgo2_lightning.algorithms.setup import Setup
from pgo2_lightning.policies.actor import ActorPolicy
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.seeding import Noise

_LARGEST_SMOOTHING = 0.5


class TD3(WithCritic):
    """A subclass says what the actor minimises, and may change what a next state is worth."""

    policy: ActorPolicy

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.policy, self.critic = ActorPolicy(setup.units, setup.model), self.new_critic()
        self.target_actor = self.target_of(self.policy.network)
        self.target_critic = self.target_of(self.critic)
        self.critic_adam = self.adam(self.critic.parameters())
        self.actor_adam = self.adam(self.policy.parameters(), self.algo.actor_lr)

    def next_values(self, batch: Batch, actions: Tensor) -> Tensor:
        return self.target_critic(batch.next_states, actions)[..., 0].amin(0)

    def actor_loss(self, batch: Batch, actions: Tensor, q: Tensor) -> Tensor:
        raise NotImplementedError

    def variant(self, step: int) -> Hashable:
        return step % self.algo.td3.actor_every == 0

    def update(self, batch: Batch, noise: Noise, step: int) -> Metrics:
        with torch.no_grad():
            smoothing = self.algo.td3.smoothing * noise.normal(*batch.actions.shape)
            following = self.target_actor(batch.next_states)[0].tanh()
            following += smoothing.clamp(-_LARGEST_SMOOTHING, _LARGEST_SMOOTHING)
            targets = self.backup(batch, self.next_values(batch, following.clamp(-1, 1)))
        q = self.logged_q(self.critic, batch.states, batch.actions)
        metrics = {"loss/q": self.descend(self.critic_adam, self.td_error(q, targets))}
        if step % self.algo.td3.actor_every == 0:
            actions = self.policy.network(batch.states)[0].tanh()
            q = self.critic(batch.states, actions, only_first=True)[0, :, 0]
            loss = self.actor_loss(batch, actions, q)
            metrics["loss/actor"] = self.descend(self.actor_adam, loss)
            self.track(self.target_critic, self.critic)
            self.track(self.target_actor, self.policy.network)
        return metrics


class TD3BC(TD3):
    def actor_loss(self, batch: Batch, actions: Tensor, q: Tensor) -> Tensor:
        weight = self.algo.td3.alpha / q.detach().abs().mean().clamp(min=1e-8)
        return mse_loss(actions, batch.actions) - weight * q.mean()
