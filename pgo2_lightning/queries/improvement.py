"""Policy improvement in a model: gradients through short rollouts, with a critic for the tail.

This is short-horizon actor-critic (Xu et al. 2022), with PGO²'s prior μ as the actor.
"""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss

from pgo2_lightning.cpu_graphs import CpuGraphed
from pgo2_lightning.dynamics.networks import rms, step_at
from pgo2_lightning.dynamics.simulator import Act, Simulator
from pgo2_lightning.evaluation.modelled import Rollout, roll_out, states_for
from pgo2_lightning.policies.concave import ConcavePolicy
from pgo2_lightning.seeding import derive_seed, stream

_ROLLOUTS = 20  # in each member
_RESTART = 0.3  # the chance that a rollout begins afresh, and does not go on from the last
_LAMBDA, _TRACKING = 0.95, 0.3
_RATE, _ROWS, _CRITIC_UPDATES = 3e-3, 384, 3
_EXPLORATION = 0.15
_CLIPPED = 0.9  # the quantile at which each action's gradient is clipped
_FARTHEST_ACTION, _FARTHEST_LOGIT, _SATURATION = 1.2, 3.0, 0.05
_Q_SPREAD = 0.3  # of the actions about μ's to which Q is fitted
_Q_SAY = 2e-3  # how far Q typically moves an action from μ's

_Number = float | Tensor


class ActorCritic:
    """Trains a copy of `policy`. Rollouts start from each pool of contexts equally often."""

    def __init__(
        self,
        policy: ConcavePolicy,
        simulator: Simulator,
        pools: Sequence[Tensor],
        horizon: int,
        seed: int,
    ) -> None:
        self.policy, self.simulator, self.pools = copy.deepcopy(policy).cpu(), simulator, pools
        self.horizon, self.generator = horizon, stream(seed, "rollouts")
        self.network, self.units = self.policy.network, self.policy.units
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(derive_seed(seed, "critic"))
            width = policy.model.width
            layers = nn.Linear(pools[0].shape[1], width), nn.Linear(width, width)
            self.critic = nn.Sequential(*(f for x in layers for f in (x, nn.SiLU())))
            self.critic.append(nn.Linear(width, 1))
        self.target = copy.deepcopy(self.critic).requires_grad_(False)
        self.actor_adam, self.critic_adam, self.q_adam = (
            torch.optim.Adam(parameters, _RATE, betas=(0.8, 0.95), fused=True)
            for parameters in (
                self.policy.prior_parameters(),
                self.critic.parameters(),
                self.network.group("q", "value"),
            )
        )
        self.contexts = self._starts()
        # A user's encoder may compute outside torch, where a graph could not follow.
        self._step = CpuGraphed(self._improve) if policy.model.encoder is None else self._improve

    def act(self, contexts: Tensor) -> Tensor:
        """μ's own choice."""
        outputs = self.simulator.admitted(contexts, self._outputs(contexts))
        if self.units.discrete:
            return self._one_hot(outputs.argmax(-1))
        return outputs.clamp(-1, 1)

    def frozen(self) -> Act:
        """`act`, as it is now."""
        twin = copy.copy(self)
        twin.policy = copy.deepcopy(self.policy).requires_grad_(False)
        return twin.act

    def imitate(self, contexts: Tensor, actions: Tensor, progress: float) -> Tensor:
        """One update of μ toward those actions."""
        rows = torch.randint(len(contexts), (_ROWS,), generator=self.generator)
        outputs = self._outputs(contexts[rows])
        loss = (cross_entropy if self.units.discrete else mse_loss)(outputs, actions[rows])
        return step_at(self.actor_adam, loss, _rate(progress))

    def improve(self, progress: float) -> Tensor:
        """One update of the actor and the critic. `progress` runs from 0 to 1."""
        rates = _rate(progress), _RATE * max(1 - progress, 0.1)
        loss, self.contexts = self._step(self.contexts, _EXPLORATION * (1 - progress) ** 2, *rates)
        self.actor_adam.param_groups[0]["lr"] = rates[0]  # for callbacks: a graph does not set it
        return loss

    def _improve(
        self, starts: Tensor, spread: _Number, actor_rate: _Number, critic_rate: _Number
    ) -> tuple[Tensor, Tensor]:
        """The loss, and where the next rollouts start."""
        outputs: list[Tensor] = []

        def explore(contexts: Tensor) -> Tensor:
            outputs.append(self._outputs(contexts))
            return self._sampled(contexts, outputs[-1], spread)

        rollout = self._roll_out(explore, starts, self.horizon)
        returns = self._returns(rollout)
        gradients = torch.cat(torch.autograd.grad(returns[:, 0].sum(), outputs))
        contexts = rollout.contexts.detach()
        loss = self._actor_loss(contexts[:, :-1].transpose(0, 1).flatten(0, 2), gradients)
        step_at(self.actor_adam, loss, actor_rate)
        self._update_critic(rollout, returns.detach(), critic_rate)
        going = (1 - rollout.endings.detach()).prod(1) * (1 - _RESTART)
        going = torch.rand(going.shape, generator=self.generator) < going
        starts = torch.where(going[..., None], contexts[:, -1], self._starts())
        return -returns.detach().mean(), starts

    def fit_q(self, progress: float) -> Tensor:
        """One update of Q toward the model's returns about μ, and of its regularisation."""
        contexts = torch.cat([self.contexts, self._starts()], 1)
        with torch.no_grad():
            rollout = self._roll_out(
                lambda x: self._sampled(x, self.act(x), _Q_SPREAD), contexts, 1
            )
            returns = self._returns(rollout).flatten()
        objective = self.policy.objective(states_for(self.policy, contexts.flatten(0, 1)))
        loss = mse_loss(objective.q(rollout.actions.flatten(0, 2)[:, None]).flatten(), returns)
        with torch.no_grad():
            if self.units.discrete:
                slope = objective.q(self.network.every_action()).std(1, correction=0).mean()
            else:
                slope = rms(objective.value_and_gradient(objective.prior)[1])
        loss = step_at(self.q_adam, loss, _rate(progress))
        self.network.pull.copy_(slope / (2 * _Q_SAY) + 1e-6)
        return loss

    def _roll_out(self, act: Act, starts: Tensor, steps: int) -> Rollout:
        noises = self.simulator.noise(self.generator, steps, *starts.shape[:2])
        return roll_out(self.simulator, act, starts, noises)

    def _outputs(self, contexts: Tensor) -> Tensor:
        return self.policy.prior_outputs(states_for(self.policy, contexts))

    def _sampled(self, contexts: Tensor, outputs: Tensor, spread: _Number) -> Tensor:
        """An action through which a gradient passes, even if it is one-hot or on a bound."""
        if self.units.discrete:
            chances = self.simulator.admitted(contexts, outputs).softmax(-1)
            drawn = torch.multinomial(chances, 1, generator=self.generator)[:, 0]
            return self._one_hot(drawn) + chances - chances.detach()
        actions = outputs + spread * torch.randn(outputs.shape, generator=self.generator)
        actions = actions.clamp(-1, 1) + 0.1 * (actions.abs() > 1) * (actions - actions.detach())
        return self.simulator.admitted(contexts, actions)

    def _one_hot(self, numbers: Tensor) -> Tensor:
        """torch's own reads the numbers to check them, which a graph cannot."""
        return self.network.every_action()[0][numbers]

    def _returns(self, rollout: Rollout) -> Tensor:
        """λ-returns of the pessimistic reward, in the critic's units."""
        scale = self.units.value
        rewards = rollout.rewards - scale.reward_spread * (rollout.penalties + rollout.costs)
        rewards = (rewards - (1 - scale.gamma) * scale.offset) / scale.scale
        rewards = rewards - scale.gamma * rollout.endings * scale.offset / scale.scale
        values, carried = self.target(rollout.contexts[:, 1:])[..., 0], 1 - rollout.endings
        known = rewards + scale.gamma * (1 - _LAMBDA) * carried * values
        returns = [values[:, -1]]
        steps = zip(known.unbind(1), (scale.gamma * _LAMBDA * carried).unbind(1), strict=True)
        for now, share in reversed([*steps]):
            returns.append(now.addcmul(share, returns[-1]))
        return torch.stack(returns[:0:-1], 1)

    def _actor_loss(self, contexts: Tensor, gradients: Tensor) -> Tensor:
        """Near an unstable point a few gradients are huge, and would drown the rest."""
        sizes = gradients.norm(dim=-1, keepdim=True)
        gradients = (gradients / sizes.clamp(min=sizes.quantile(_CLIPPED) + 1e-20)).nan_to_num()
        outputs = self._outputs(contexts)
        excess = outputs.abs() - (_FARTHEST_LOGIT if self.units.discrete else _FARTHEST_ACTION)
        return (_SATURATION * excess.relu().square() - outputs * gradients).sum(-1).mean()

    def _update_critic(self, rollout: Rollout, returns: Tensor, rate: _Number) -> None:
        contexts = rollout.contexts.detach()[:, :-1].flatten(0, 2)
        returns, weights = returns.flatten(), rollout.reached().detach().flatten()
        for rows in torch.randint(len(returns), (_CRITIC_UPDATES, _ROWS), generator=self.generator):
            errors = self.critic(contexts[rows])[:, 0] - returns[rows]
            step_at(self.critic_adam, (weights[rows] * errors.square()).mean(), rate)
        with torch.no_grad():
            for old, new in zip(self.target.parameters(), self.critic.parameters(), strict=True):
                old.lerp_(new, _TRACKING)

    def _starts(self) -> Tensor:
        shape = self.simulator.model.members, _ROLLOUTS
        drawn = [p[torch.randint(len(p), shape, generator=self.generator)] for p in self.pools]
        choice = torch.randint(len(drawn), (1, *shape, 1), generator=self.generator)
        return torch.stack(drawn).take_along_dim(choice, 0)[0]


def _rate(progress: float) -> float:
    return _RATE * min(1 - progress, 15 * progress)
