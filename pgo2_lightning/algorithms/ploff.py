"""PLOFF (Dadashi et al. 2021): learn a pseudometric, then reward staying near the log under it.

The bonus is Q′·exp(−βd). Added to a target as it stands, it would multiply Q by nearly 2 in every
backup. Here the sum is divided by 1 + its weight, so the backup contracts, and is the plain one on
the log. Q′ is measured from the worst possible return, so that the bonus is never negative.
"""

from collections.abc import Hashable
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from pgo2_lightning.algorithms.base import Metrics
from pgo2_lightning.algorithms.critics import WithCritic
from pgo2_lightning.algorithms.ploff_metric import Neighbours, Pseudometric
from pgo2_lightning.algorithms.setup import Setup
from pgo2_lightning.algorithms.td3 import TD3
from pgo2_lightning.datamodules.spec import Spec
from pgo2_lightning.policies.actor import ActorPolicy
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.seeding import Noise


class _NearTheLog(WithCritic):
    def add_metric(self) -> None:
        given, self.own = self.given, self.algo.ploff
        self.metric = Pseudometric(given, self.reward_scale)
        self.metric_adam = self.adam(self.metric.parameters(), given.metric.lr)
        self.metric_steps = round(self.own.metric_share * given.offline.steps)
        self.steps += self.metric_steps
        worst = min(given.spec.reward_range[0], 0.0)
        self.floor = worst * self.reward_scale / (1 - self.algo.gamma)

    def precision(self) -> torch.autocast:
        """Neighbours lie nearer to each other than bfloat16 resolves."""
        return self.full_precision()

    @cached_property
    def neighbours(self) -> Neighbours:
        return Neighbours(self.metric, self.given)

    def attach(self, spec: Spec) -> None:
        super().attach(spec)
        vars(self).pop("neighbours", None)

    def control(self, batch: Batch, noise: Noise, step: int) -> Metrics:
        raise NotImplementedError

    def variant(self, step: int) -> Hashable:
        return super().variant(step), step >= round(self.stretch * self.metric_steps)

    def update(self, batch: Batch, noise: Noise, step: int) -> Metrics:
        if step >= round(self.stretch * self.metric_steps):
            return self.control(batch, noise, step)
        phi_loss, psi_loss = self.metric.losses(batch[: self.given.metric.batch_size], noise)
        self.descend(self.metric_adam, phi_loss + psi_loss)
        return {"loss/phi": phi_loss, "loss/psi": psi_loss}

    def learn_online(self, asked: Batch, noise: Noise) -> Metrics:
        self.neighbours.include(asked)
        return super().learn_online(asked, noise)

    def bonus(self, batch: Batch, actions: Tensor, q: Tensor, after: bool = False) -> Tensor:
        nearness = (-self.own.beta * self.neighbours.distance(batch, actions, after)).exp()
        return (q - self.floor).relu() * nearness

    def with_bonus(self, batch: Batch, actions: Tensor, next_q: Tensor) -> Tensor:
        weight, bonus = self.own.critic_weight, self.bonus(batch, actions, next_q, after=True)
        return self.floor + (next_q - self.floor + weight * bonus) / (1 + weight)


class PLOFF(_NearTheLog, TD3):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.add_metric()

    def control(self, batch: Batch, noise: Noise, step: int) -> Metrics:
        return TD3.update(self, batch, noise, step)

    def next_values(self, batch: Batch, actions: Tensor) -> Tensor:
        next_q = super().next_values(batch, actions)
        return self.with_bonus(batch, actions[:, None], next_q[:, None])[:, 0]

    def actor_loss(self, batch: Batch, actions: Tensor, q: Tensor) -> Tensor:
        target_q = self.target_critic(batch.states, actions, only_first=True)[0]
        bonus = self.bonus(batch, actions[:, None], target_q)[:, 0]
        return -(q + self.own.actor_weight * bonus).mean()


class DiscretePLOFF(_NearTheLog):
    """None is published. This one tries every action, and teaches the best to its actor."""

    policy: ActorPolicy

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.policy, self.critic = ActorPolicy(setup.units, setup.model), self.new_critic()
        self.target_critic = self.target_of(self.critic)
        self.optimizer = self.adam([*self.critic.parameters(), *self.policy.parameters()])
        self.add_metric()

    def control(self, batch: Batch, noise: Noise, step: int) -> Metrics:
        q = self.critic(batch.states)
        with torch.no_grad():
            every = torch.eye(q.shape[-1], device=q.device).expand(len(batch), -1, -1)
            next_q = self.with_bonus(batch, every, self.target_critic(batch.next_states).amin(0))
            targets = self.backup(batch, (next_q * self.policy.choose(batch.next_states)).sum(-1))
            bonus = self.bonus(batch, every, self.target_critic(batch.states)[0])
            best = (q[0] + self.own.actor_weight * bonus).argmax(-1)
        q_loss = self.td_error((q * batch.actions).sum(-1), targets)
        actor_loss = cross_entropy(self.policy.network(batch.states)[0], best)
        self.descend(self.optimizer, q_loss + actor_loss)
        self.move_target(self.target_critic, self.critic, step)
        return {"loss/q": q_loss, "loss/actor": actor_loss}
