"""Batch-constrained Q-learning (Fujimoto et al. 2019): maximise only over likely actions."""

import torch
from torch.nn.functional import cross_entropy

from pgo2_lightning.algorithms.base import Metrics
from pgo2_lightning.algorithms.critics import WithCritic, at, soft_minimum
from pgo2_lightning.algorithms.setup import Setup
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.policies.best_of import PerturbedPolicy
from pgo2_lightning.policies.filtered import FilteredPolicy
from pgo2_lightning.seeding import Noise

_LOGIT_PENALTY = 0.01


class BCQ(WithCritic):
    policy: PerturbedPolicy

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        own = self.algo.bcq
        self.actions_per_row = own.samples
        self.policy = policy = PerturbedPolicy(
            setup.units, setup.model, self.algo.critics, own.candidates, own.perturbation
        )
        self.critic = policy.critic
        self.target_critic = self.target_of(policy.critic)
        self.target_perturbation = self.target_of(policy.perturbation)
        self.behaviour_adam = self.adam(policy.behaviour.parameters())
        self.critic_adam = self.adam(policy.critic.parameters())
        self.actor_adam = self.adam(policy.perturbation.parameters(), self.algo.actor_lr)

    def update(self, batch: Batch, noise: Noise, step: int) -> Metrics:
        policy, own = self.policy, self.algo.bcq
        rows, size = len(batch), policy.behaviour.latent_size
        loss = policy.behaviour.loss(batch.states, batch.actions, noise.normal(rows, size))
        metrics = {"loss/imitation": self.descend(self.behaviour_adam, loss)}

        with torch.no_grad():
            draws = noise.normal(rows, own.samples, size)
            following = policy.propose(batch.next_states, draws, by=self.target_perturbation)
            next_q = self.target_critic(batch.next_states, following)[..., 0]
            targets = self.backup(batch, soft_minimum(next_q, own.pessimism).amax(-1))
        q = self.logged_q(self.critic, batch.states, batch.actions)
        metrics["loss/q"] = self.descend(self.critic_adam, self.td_error(q, targets))

        actions = policy.propose(batch.states, noise.normal(rows, size))
        loss = -self.critic(batch.states, actions, only_first=True).mean()
        metrics["loss/actor"] = self.descend(self.actor_adam, loss)
        self.track(self.target_critic, self.critic)
        self.track(self.target_perturbation, policy.perturbation)
        return metrics


class DiscreteBCQ(WithCritic):
    """Double DQN, among the actions that a clone of the log finds likely."""

    policy: FilteredPolicy

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        threshold = self.algo.bcq.threshold
        self.policy = FilteredPolicy(setup.units, setup.model, self.algo.critics, threshold)
        self.critic = self.policy.critic
        self.target_critic = self.target_of(self.critic)
        self.optimizer = self.adam(self.policy.parameters())

    def update(self, batch: Batch, noise: Noise, step: int) -> Metrics:
        with torch.no_grad():
            following = self.policy.best(self.critic.encoder(batch.next_states))
            next_q = at(self.target_critic(batch.next_states), following)
            targets = self.backup(batch, next_q.amin(0))
        features = self.critic.encoder(batch.states)
        q_loss = self.td_error((self.critic.head(features) * batch.actions).sum(-1), targets)
        logits = self.policy.filter(features)[0]
        imitation = cross_entropy(logits, batch.actions)
        self.descend(self.optimizer, q_loss + imitation + _LOGIT_PENALTY * logits.square().mean())
        self.move_target(self.target_critic, self.critic, step)
        return {"loss/q": q_loss, "loss/imitation": imitation}
