"""Inverse soft-Q learning (Garg et al. 2021): one Q stands for both the policy and its reward.

This is the offline form with the χ² divergence. Q is in units of the temperature, which leaves
one weight: the paper's temperature / 4α. Ours is 0.05, and the authors' on CartPole 0.0005.

No logged reward is read. The recovered one is near 0 on average: it is low where the operator did
something unusual, and flat for one who never does.
"""

import math

import torch
from torch import Tensor

from pgo2_lightning.algorithms.base import Metrics
from pgo2_lightning.algorithms.baseline import Baseline
from pgo2_lightning.algorithms.setup import Setup
from pgo2_lightning.losses.sampling import Gaussian
from pgo2_lightning.policies.actor import ActorPolicy
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.seeding import Noise

_INSIDE = 1 - 1e-6  # an action on its bound has no finite inverse tanh


def iq_loss(rewards: Tensor, values: Tensor, futures: Tensor, weight: float) -> Tensor:
    """−E[φ(r)] + E[V(s) − γV(s′)] over the expert's rows, where φ(r) = r − weight × r²."""
    return (values - futures - rewards + weight * rewards.square()).mean()


class IQLearn(Baseline):
    """Over discrete actions the policy's network is Q, and the soft value is exact."""

    policy: ActorPolicy

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.policy = ActorPolicy(setup.units, setup.model, spread=not self.units.discrete)
        self.critic = self.policy.network
        if not self.units.discrete:
            self.critic = self.network(1, takes_action=True)
        self.critic_adam = self.adam(self.critic.parameters())

    def update(self, batch: Batch, noise: Noise, step: int) -> Metrics:
        rewards, values, futures = self.recover(batch, noise)
        loss = iq_loss(rewards, values, futures, self.algo.iq_learn.weight)
        return {"loss/inverse": self.descend(self.critic_adam, loss)}

    def recover(self, batch: Batch, noise: Noise) -> tuple[Tensor, Tensor, Tensor]:
        """The inverse soft Bellman operator, r = Q(s, a) − γV(s′); then V(s), and γV(s′)."""
        q, values = self.q_and_value(batch.states, batch.actions, noise)
        next_values = self.value(batch.next_states, noise)
        futures = self.algo.gamma * torch.where(batch.terminated, 0.0, next_values)
        return q - futures, values, futures

    def q_and_value(self, states: Tensor, actions: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        q = self.critic(states)[0]
        return (q * actions).sum(-1), q.logsumexp(-1)

    def value(self, states: Tensor, noise: Noise) -> Tensor:
        return self.critic(states)[0].logsumexp(-1)


class BoxIQLearn(IQLearn):
    """V = log ∫ exp Q is estimated by importance sampling, and SAC's actor follows exp Q.

    The paper takes V from the actor alone. With no new rows, nothing then holds Q down where the
    actor does not go, so half of the samples are uniform.
    """

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.actions_per_row = 4 * self.algo.iq_learn.samples
        self.actor_adam = self.adam(self.policy.parameters(), self.algo.actor_lr)

    def update(self, batch: Batch, noise: Noise, step: int) -> Metrics:
        metrics = super().update(batch, noise, step)
        draws = noise.normal(len(batch), 1, self.units.action_size)
        actions, log_densities = self.actor(batch.states).squashed(draws)
        loss = (log_densities - self.critic(batch.states, actions)[0, ..., 0]).mean()
        return metrics | {"loss/actor": self.descend(self.actor_adam, loss)}

    def actor(self, states: Tensor) -> Gaussian:
        return Gaussian.of(self.policy.network(states)[0])

    def q_and_value(self, states: Tensor, actions: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        """The logged action is among V's samples, or the loss would have no lower bound."""
        actions, log_densities = self.proposals(states, noise, actions[:, None])
        q = self.critic(states, actions)[0, ..., 0]
        return q[:, -1], _log_mean_exp(q - log_densities)

    def value(self, states: Tensor, noise: Noise) -> Tensor:
        actions, log_densities = self.proposals(states, noise)
        return _log_mean_exp(self.critic(states, actions)[0, ..., 0] - log_densities)

    @torch.no_grad()
    def proposals(self, states: Tensor, noise: Noise, *given: Tensor) -> tuple[Tensor, Tensor]:
        """The actor's draws, uniform ones and those given, with log densities in the mixture."""
        actor, size = self.actor(states), self.units.action_size
        shape = len(states), self.algo.iq_learn.samples, size
        drawn = actor.raw(noise.normal(*shape)).tanh(), 2 * noise.uniform(*shape) - 1
        actions = torch.cat([*drawn, *given], 1)
        raw = actions.clamp(-_INSIDE, _INSIDE).atanh()
        _, own = actor.squashed((raw - actor.mean) / actor.log_spread.exp())
        return actions, own.logaddexp(torch.full_like(own, -size * math.log(2))) - math.log(2)


def _log_mean_exp(terms: Tensor) -> Tensor:
    return terms.logsumexp(-1) - math.log(terms.shape[-1])
