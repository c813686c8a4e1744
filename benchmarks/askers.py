"""Other ways to choose a query with a learned metric. Each alters a learner before it asks."""

from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from pgo2_lightning import ranks
from pgo2_lightning.losses.pseudometric import phi_loss
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.policies.metric_training import metric_losses
from pgo2_lightning.queries.adam import PlainAdam
from pgo2_lightning.queries.learner import OnlineLearner
from pgo2_lightning.queries.lessons import Answers
from pgo2_lightning.queries.metric_update import MetricUpdate
from pgo2_lightning.queries.strategies import QueryContext, QueryStrategy
from pgo2_lightning.seeding import stream
from pgo2_lightning.tasks.task import Controller

_RETRAINING, _CANDIDATES, _BEST_SHARE = 1000, 64, 0.25


class Expert(QueryStrategy):
    """It reads the simulator, and is held to the same candidates as any other strategy."""

    def __init__(self, expert: Controller, env: gym.Env) -> None:
        self.expert, self.env = expert, env

    def choose(self, context: QueryContext) -> Any:
        action = self.expert(self.env, context.observation, context.rng)
        if context.allowed is None or action in context.allowed:
            return action
        return context.rng.choice(context.allowed)


class Novel(QueryStrategy):
    """The action whose Φ lies farthest from every earlier query's."""

    @torch.no_grad()
    def choose(self, context: QueryContext) -> Any:
        network, units, actions = context.policy.network, context.policy.units, context.allowed
        if actions is None:
            assert context.low is not None and context.high is not None
            size = _CANDIDATES, len(context.low)
            actions = context.rng.uniform(context.low, context.high, size)
        if not context.queries:
            return context.rng.choice(actions)
        states = torch.cat([units.state_of(query.observation) for query in context.queries])
        taken = units.action_of([query.action for query in context.queries])
        asked = network.phi(network.encode(states))(taken[:, None])[:, 0]
        here = network.phi(network.encode(units.state_of(context.observation)))
        apart = torch.cdist(here(units.action_of(actions)[None])[0], asked)
        return actions[int(apart.amin(1).argmax())]


def keep_best_anchors(learner: OnlineLearner) -> None:
    anchors = learner.anchors
    values = Answers.of(learner.offline, anchors.states[anchors.rows]).values
    anchors.rows = anchors.rows[values >= values.quantile(1 - _BEST_SHARE)]
    anchors.shard(0, 1)


class OtherMetric(MetricUpdate):
    """Trains Φ's own part and Ψ to another loss, on the log and then after each query."""

    def loss(self, rows: Batch, generator: torch.Generator) -> Tensor:
        raise NotImplementedError

    @classmethod
    def install(cls, learner: OnlineLearner) -> None:
        old, generator = learner.update, stream(learner.seed, "other metric")
        learner.update = new = cls(old.policy, old.offline, old.log, old.online, old.metric)
        parameters: list[Tensor] = [*new.policy.network.group("phi", "psi")]
        new.optimizer = PlainAdam(parameters, new.metric.lr)
        for _ in range(_RETRAINING):
            new.descend(new.log[:0], generator)
        new.optimizer = PlainAdam(parameters, new.online.metric_lr)

    def descend(self, queries: Batch, generator: torch.Generator) -> None:
        rows = queries + self.log.sample(self.metric.batch_size, generator)
        ranks.descend(self.optimizer, self.loss(rows, generator))

    def __call__(self, queries: Batch, generator: torch.Generator) -> dict[str, Tensor]:
        for _ in range(self.online.metric_updates):
            self.descend(queries.sample(self.metric.batch_size // 2, generator), generator)
        return {}


class ValueShaped(OtherMetric):
    """Equation 2, with the next state's value added to each reward: none is then sparse."""

    def loss(self, rows: Batch, generator: torch.Generator) -> Tensor:
        scale, values = self.offline.units.value, Answers.of(self.offline, rows.next_states).values
        values = torch.where(rows.terminated, scale.value(torch.zeros_like(values)), values)
        rewards = rows.rewards + scale.reward_spread * values
        phi, psi = metric_losses(
            self.policy, replace(rows, rewards=rewards), self.metric, generator
        )
        return phi + psi


class ByNextState(OtherMetric):
    """L_Φ with the standardised next state in Ψ's place: actions are near if they lead alike."""

    def loss(self, rows: Batch, generator: torch.Generator) -> Tensor:
        network, following = self.policy.network, rows.next_states.flatten(1)
        phi = network.phi(network.encode(rows.states))(rows.actions[:, None])[:, 0]
        rewards = 0.1 * rows.rewards / self.offline.units.value.reward_spread
        weight = torch.tensor(len(rows) ** -2.0)
        return phi_loss(phi, rewards, following, 1 / np.sqrt(following.shape[1]), weight)
