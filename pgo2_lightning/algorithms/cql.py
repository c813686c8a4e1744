"""Conservative Q-learning (Kumar et al. 2020): push Q down everywhere, and up on the log.

Both forms can train several independent agents side by side, which is how O²RL begins.
"""

import math

import torch
from torch import Tensor, nn

from pgo2_lightning.algorithms.base import Metrics
from pgo2_lightning.algorithms.critics import WithCritic, at
from pgo2_lightning.algorithms.setup import Setup
from pgo2_lightning.losses.sampling import Gaussian
from pgo2_lightning.policies.actor import ActorPolicy
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.seeding import Noise

_LARGEST_MULTIPLIER = 1e6


class CQL(WithCritic):
    """On a box: SAC with no entropy in its backup. Axes are (agents, critics, B, n, A)."""

    policy: ActorPolicy

    def __init__(self, setup: Setup, agents: int = 1) -> None:
        super().__init__(setup)
        self.agents, self.actions_per_row = agents, 3 * self.algo.cql.samples
        self.weight = 5.0 if self.algo.cql.weight is None else self.algo.cql.weight
        self.policy = ActorPolicy(setup.units, setup.model, agents, spread=True)
        self.critic = self.new_critic(agents)
        self.target_critic = self.target_of(self.critic)
        self.log_temperature = nn.Parameter(torch.zeros(agents, 1))
        self.log_multiplier = nn.Parameter(torch.zeros(agents, 1))
        self.critic_adam = self.adam(self.critic.parameters())
        self.actor_adam = self.adam(self.policy.parameters(), self.algo.actor_lr)
        self.temperature_adam = self.adam([self.log_temperature], self.algo.actor_lr)
        self.multiplier_adam = self.adam([self.log_multiplier])

    def update(self, batch: Batch, noise: Noise, step: int) -> Metrics:
        here = Gaussian.of(self.policy.network(batch.states))
        with torch.no_grad():
            after = Gaussian.of(self.policy.network(batch.next_states))
            following = after.raw(self.draws(after, noise)).tanh()
            next_q = self.own_q(self.target_critic, batch.next_states, following)
            targets = self.backup(batch, next_q.amin(1, keepdim=True)[..., 0])
            others, log_densities = self.proposals(here, after, noise)
        logged = batch.actions[:, None].expand(self.agents, -1, -1, -1)
        q = self.own_q(self.critic, batch.states, torch.cat([logged, others], 2))
        q_loss = (q[..., 0] - targets).square().mean(-1).sum()
        excess = ((q[..., 1:] - log_densities[:, None]).logsumexp(-1) - q[..., 0]).mean(-1)
        self.descend(self.critic_adam, q_loss + self.penalty(excess))

        actions, log_density = here.squashed(self.draws(here, noise))
        q = self.own_q(self.critic, batch.states, actions).amin(1)
        metrics = self.improve(q[..., 0], log_density[..., 0], self.log_temperature)
        self.track(self.target_critic, self.critic)
        return metrics | {"loss/q": q_loss, "loss/conservative": excess.mean()}

    def proposals(self, here: Gaussian, after: Gaussian, noise: Noise) -> tuple[Tensor, Tensor]:
        """Actions from π(s), π(s′) and the uniform, with their log densities."""
        count = self.algo.cql.samples
        sets = [policy.squashed(self.draws(policy, noise, count)) for policy in (here, after)]
        uniform = 2 * noise.uniform(*sets[0][0].shape) - 1
        sets.append((uniform, torch.full_like(sets[0][1], -self.units.action_size * math.log(2))))
        actions, log_densities = zip(*sets, strict=True)
        return torch.cat(actions, 2), torch.cat(log_densities, 2)

    def penalty(self, excess: Tensor) -> Tensor:
        if self.algo.cql.gap is None:
            return self.weight * excess.sum()
        over = self.weight * excess - self.algo.cql.gap
        self.descend(self.multiplier_adam, -(self._multiplier() * over.detach()).mean())
        return (self._multiplier().detach() * over).sum()

    def _multiplier(self) -> Tensor:
        return self.log_multiplier.exp().clamp(max=_LARGEST_MULTIPLIER)

    def improve(self, q: Tensor, log_density: Tensor, log_temperature: Tensor) -> Metrics:
        """SAC's two steps, from (agents, B). The entropy is held at minus the action's size."""
        shortfall = log_density.detach() - self.units.action_size
        self.descend(self.temperature_adam, -(log_temperature.exp() * shortfall).mean(1).sum())
        temperature = log_temperature.detach().exp()
        loss = self.descend(self.actor_adam, (temperature * log_density - q).mean(1).sum())
        return {"loss/actor": loss, "dual/temperature": temperature.mean()}

    def own_q(self, critic: nn.Module, states: Tensor, actions: Tensor) -> Tensor:
        """Each agent's critics on its own actions."""
        actions = actions.expand(self.agents, -1, -1, -1).repeat_interleave(self.algo.critics, 0)
        return critic(states, actions)[..., 0].unflatten(0, (self.agents, -1))

    def draws(self, policy: Gaussian, noise: Noise, count: int = 1) -> Tensor:
        return noise.normal(*policy.mean.shape[:2], count, self.units.action_size)

    def explore(self, states: Tensor, noise: Noise) -> Tensor:
        policy = Gaussian.of(self.policy.network(states)).merged()
        return policy.raw(self.draws(policy, noise)).tanh()[0, :, 0]


class DiscreteCQL(WithCritic):
    """Double DQN, with the exact logsumexp. The policy is greedy in the critics' mean."""

    policy: ActorPolicy

    def __init__(self, setup: Setup, agents: int = 1) -> None:
        super().__init__(setup)
        self.agents = agents
        self.weight = 1.0 if self.algo.cql.weight is None else self.algo.cql.weight
        self.policy = ActorPolicy(setup.units, setup.model, agents * self.algo.critics)
        self.critic = self.policy.network
        self.target_critic = self.target_of(self.critic)
        self.critic_adam = self.adam(self.critic.parameters())

    def update(self, batch: Batch, noise: Noise, step: int) -> Metrics:
        return self.fit_q(batch, step, self.agents, self.weight)

    def fit_q(self, batch: Batch, step: int, policies: int, weight: float) -> Metrics:
        """`policies` is 1 if every agent backs up the action that they prefer together."""
        with torch.no_grad():
            greedy = self.critic(batch.next_states).unflatten(0, (policies, -1)).mean(1).argmax(-1)
            next_q = self.target_critic(batch.next_states).unflatten(0, (self.agents, -1))
            targets = self.backup(batch, at(next_q, greedy[:, None]).amin(1))
        q = self.critic(batch.states)
        logged = (q * batch.actions).sum(-1)
        q_loss = self.td_error(logged, targets.repeat_interleave(self.algo.critics, 0))
        each = q.unflatten(0, (self.agents, -1)).mean(1)
        excess = (each.logsumexp(-1) - (each * batch.actions).sum(-1)).mean(1)
        self.descend(self.critic_adam, q_loss + weight * excess.sum())
        self.move_target(self.target_critic, self.critic, step)
        return {"loss/q": q_loss, "loss/conservative": excess.mean()}
