"""O²RL (Lee et al. 2022): an ensemble of CQL agents, fine-tuned as one with balanced replay."""

import torch
from torch import Tensor, nn

from pgo2_lightning.algorithms.base import Metrics, group_of
from pgo2_lightning.algorithms.baseline import Baseline
from pgo2_lightning.algorithms.cql import CQL, DiscreteCQL
from pgo2_lightning.algorithms.setup import Setup
from pgo2_lightning.datamodules.spec import Spec
from pgo2_lightning.errors import UserError
from pgo2_lightning.losses.sampling import Gaussian
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.seeding import Noise

_LEAST_PRIORITY, _MOST_PRIORITY = 1e-3, 1e3
_MOST_QUERIES = 10_000
_TINY = 1e-10


class _BalancedReplay(Baseline):
    """Draws each row by how much likelier it is among the queries than in the log."""

    priorities: Tensor  # of the log's rows, and then of the queries

    def add_replay(self) -> None:
        self.ratio = self.network(1, takes_action=True)
        self.ratio.head.biases[-1].data.fill_(1.0)  # a ReLU that began below zero would stay there
        self.ratio_adam = self.adam(self.ratio.parameters())
        self.register_buffer("priorities", torch.ones(self.given.spec.rows + _MOST_QUERIES))

    def attach(self, spec: Spec) -> None:
        if spec.rows != self.given.spec.rows:
            raise UserError("O²RL keeps a priority for each logged row, so its log cannot change.")
        super().attach(spec)

    def fine_tune(self, batch: Batch, noise: Noise, step: int) -> Metrics:
        raise NotImplementedError

    def learn_online(self, asked: Batch, noise: Noise) -> Metrics:
        online, size, logged = self.given.online, self.given.offline.batch_size, len(self.logged)
        share = self.algo.o2rl.online_share
        priorities = self.priorities[: logged + len(asked)]
        # The paper sizes a new row's priority by its first 1,000 steps; we have only the budget.
        priorities[-1] = logged * share / ((1 - share) * online.queries)
        metrics: Metrics = {}
        for step in self.online_steps(asked):
            metrics, usual = self.fit_ratio(asked.sample(size, noise.generator), noise)
            totals = priorities.double().cumsum(0)
            rows = torch.searchsorted(totals, noise.uniform(size).double() * totals[-1])
            batch = asked[rows[rows >= logged] - logged] + self.logged[rows[rows < logged]]
            metrics |= self.fine_tune(self.scaled(batch), noise, step)
            with torch.no_grad():
                new = (self.tempered(self.ratios(batch)) / usual).nan_to_num(1.0)
            priorities[batch.rows] = new.to(priorities).clamp(_LEAST_PRIORITY, _MOST_PRIORITY)
        return metrics

    def fit_ratio(self, asked: Batch, noise: Noise) -> tuple[Metrics, Tensor]:
        """One step on the Jensen-Shannon bound. Also the log's mean tempered ratio."""
        offline, online = (
            self.ratios(batch) for batch in (self.logged.sample(len(asked), noise.generator), asked)
        )
        loss = ratio_loss(offline, online)
        usual = self.tempered(offline.detach()).mean() + _TINY
        return {"loss/ratio": self.descend(self.ratio_adam, loss)}, usual

    def ratios(self, batch: Batch) -> Tensor:
        return self.ratio(batch.states, batch.actions)[0, :, 0].relu()

    def tempered(self, ratios: Tensor) -> Tensor:
        return ratios ** (1 / self.algo.o2rl.temperature)


def ratio_loss(offline: Tensor, online: Tensor) -> Tensor:
    """Least where w is the queries' density over the log's."""
    return ((1 + offline) / 2).log().mean() - (2 * online / (1 + online) + _TINY).log().mean()


class O2RL(_BalancedReplay, CQL):
    def __init__(self, setup: Setup) -> None:
        CQL.__init__(self, setup, setup.algo.o2rl.agents)
        self.add_replay()
        self.online_log_temperature = nn.Parameter(torch.zeros(1, 1))
        group = group_of([self.online_log_temperature], self.algo.actor_lr)
        self.temperature_adam.add_param_group(group)

    def fine_tune(self, batch: Batch, noise: Noise, step: int) -> Metrics:
        """SAC with no penalty, on the agents' merged policy."""
        with torch.no_grad():
            after = Gaussian.of(self.policy.network(batch.next_states)).merged()
            following, log_density = after.squashed(self.draws(after, noise))
            next_q = self.own_q(self.target_critic, batch.next_states, following).amin(1)
            soft = next_q[..., 0] - self.online_log_temperature.exp() * log_density[..., 0]
            targets = self.backup(batch, soft).repeat_interleave(self.algo.critics, 0)
        q = self.logged_q(self.critic, batch.states, batch.actions)
        metrics = {"loss/q": self.descend(self.critic_adam, self.td_error(q, targets))}

        here = Gaussian.of(self.policy.network(batch.states)).merged()
        actions, log_density = here.squashed(self.draws(here, noise))
        q = self.own_q(self.critic, batch.states, actions).amin(1).mean(0, keepdim=True)
        metrics |= self.improve(q[..., 0], log_density[..., 0], self.online_log_temperature)
        self.track(self.target_critic, self.critic)
        return metrics


class DiscreteO2RL(_BalancedReplay, DiscreteCQL):
    """None is published. This one fine-tunes by double DQN with no penalty."""

    def __init__(self, setup: Setup) -> None:
        DiscreteCQL.__init__(self, setup, setup.algo.o2rl.agents)
        self.add_replay()

    def fine_tune(self, batch: Batch, noise: Noise, step: int) -> Metrics:
        return self.fit_q(batch, step, policies=1, weight=0.0)
