"""BEAR (Kumar et al. 2019): maximise Q, while the MMD from the log's actions stays small."""

from collections.abc import Hashable

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from pgo2_lightning.algorithms.base import Metrics
from pgo2_lightning.algorithms.critics import WithCritic, soft_minimum
from pgo2_lightning.algorithms.setup import Setup
from pgo2_lightning.losses.sampling import categorical_mmd, mmd
from pgo2_lightning.networks.vae import ActionVAE
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.policies.best_of import SampledPolicy
from pgo2_lightning.policies.filtered import FilteredPolicy
from pgo2_lightning.seeding import Noise

_LEAST_LOG_MULTIPLIER, _MOST_LOG_MULTIPLIER = -5.0, 10.0


class _Constrained(WithCritic):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.own = self.algo.bear
        self.log_multiplier = nn.Parameter(torch.zeros(()))
        self.multiplier_adam = self.adam([self.log_multiplier], self.own.dual_lr)

    def variant(self, step: int) -> Hashable:
        return super().variant(step), step >= self.own.warm_up * self.steps

    def lagrangian(self, q: Tensor, distances: Tensor, step: int) -> Metrics:
        """The actor's loss. It also takes the multiplier's step, once the warm-up is over."""
        over = distances.mean() - self.own.threshold
        multiplier = self.log_multiplier.detach().exp()
        loss = multiplier * over
        if step >= self.own.warm_up * self.steps:
            loss = loss - q.mean()
            self.descend(self.multiplier_adam, -self.log_multiplier.exp() * over.detach())
            self.log_multiplier.data.clamp_(_LEAST_LOG_MULTIPLIER, _MOST_LOG_MULTIPLIER)
        return {"loss/actor": loss, "loss/mmd": distances.mean(), "dual/multiplier": multiplier}


class BEAR(_Constrained):
    policy: SampledPolicy

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        units = setup.units
        self.actions_per_row = self.own.samples
        self.policy = SampledPolicy(units, setup.model, self.algo.critics, self.own.candidates)
        self.behaviour = ActionVAE(units.state_shape, setup.model, units.action_size)
        self.critic = self.policy.critic
        self.target_critic = self.target_of(self.critic)
        self.behaviour_adam = self.adam(self.behaviour.parameters())
        self.critic_adam = self.adam(self.critic.parameters())
        self.actor_adam = self.adam(self.policy.actor.parameters(), self.algo.actor_lr)

    def update(self, batch: Batch, noise: Noise, step: int) -> Metrics:
        own, (rows, size), latent = self.own, batch.actions.shape, self.behaviour.latent_size
        loss = self.behaviour.loss(batch.states, batch.actions, noise.normal(rows, latent))
        metrics = {"loss/imitation": self.descend(self.behaviour_adam, loss)}

        with torch.no_grad():
            draws = noise.normal(rows, own.samples, size)
            following = self.policy.propose(batch.next_states, draws)
            next_q = self.target_critic(batch.next_states, following)[..., 0]
            targets = self.backup(batch, soft_minimum(next_q, own.pessimism).amax(-1))
            likely = self.behaviour.raw(batch.states, noise.normal(rows, own.mmd_samples, latent))
        q = self.logged_q(self.critic, batch.states, batch.actions)
        metrics["loss/q"] = self.descend(self.critic_adam, self.td_error(q, targets))

        raw = self.policy.gaussian(batch.states).raw(noise.normal(rows, 1 + own.mmd_samples, size))
        q = self.critic(batch.states, raw[:, 0].tanh()).amin(0)
        metrics |= self.lagrangian(q, mmd(raw[:, 1:], likely, own.sigma), step)
        self.descend(self.actor_adam, metrics["loss/actor"])
        self.track(self.target_critic, self.critic)
        return metrics

    def explore(self, states: Tensor, noise: Noise) -> Tensor:
        draws = noise.normal(len(states), 1, self.units.action_size)
        return self.policy.propose(states, draws)[:, 0]


class DiscreteBEAR(_Constrained):
    """None is published. This one has categorical policies, and the MMD of one-hot actions.

    It acts on the best of the actions that so many samples would be expected to include.
    """

    policy: FilteredPolicy

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        threshold = 1 / self.own.candidates
        self.policy = FilteredPolicy(setup.units, setup.model, self.algo.critics, threshold)
        self.critic = self.policy.critic
        self.behaviour = self.critic.another_head(self.units.action_size)
        self.target_critic = self.target_of(self.critic)
        self.optimizer = self.adam([*self.policy.parameters(), *self.behaviour.parameters()])

    def update(self, batch: Batch, noise: Noise, step: int) -> Metrics:
        own, actor = self.own, self.policy.filter
        with torch.no_grad():
            shares = actor(self.critic.encoder(batch.next_states))[0].softmax(-1)
            next_q = soft_minimum(self.target_critic(batch.next_states), own.pessimism)
            targets = self.backup(batch, expected_best(next_q, shares, own.samples))
        features = self.critic.encoder(batch.states)
        q, logits = self.critic.head(features), self.behaviour(features)[0]
        metrics = {
            "loss/q": self.td_error((q * batch.actions).sum(-1), targets),
            "loss/imitation": cross_entropy(logits, batch.actions),
        }
        shares = actor(features.detach())[0].softmax(-1)
        distances = categorical_mmd(shares, logits.detach().softmax(-1), own.sigma)
        metrics |= self.lagrangian((shares * q.detach().amin(0)).sum(-1), distances, step)
        loss = metrics["loss/q"] + metrics["loss/imitation"] + metrics["loss/actor"]
        self.descend(self.optimizer, loss)
        self.move_target(self.target_critic, self.critic, step)
        return metrics


def expected_best(values: Tensor, shares: Tensor, samples: int) -> Tensor:
    """The mean of the largest value among so many actions drawn with these probabilities."""
    ordered, order = values.sort(-1)
    at_most = shares.gather(-1, order).cumsum(-1) ** samples
    return (ordered * at_most.diff(dim=-1, prepend=torch.zeros_like(at_most[:, :1]))).sum(-1)
