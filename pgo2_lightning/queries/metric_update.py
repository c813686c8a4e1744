"""The inner step of Algorithm 2: retrain Φ, Ψ and the shared part on one query against the log."""

import torch
from torch import Tensor

from pgo2_lightning import ranks
from pgo2_lightning.losses.config import MetricConfig
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.policies.concave import ConcavePolicy
from pgo2_lightning.policies.metric_training import METRIC_GROUPS, metric_losses
from pgo2_lightning.queries.adam import PlainAdam
from pgo2_lightning.queries.config import OnlineConfig
from pgo2_lightning.queries.correction import surprises, usual_surprise
from pgo2_lightning.queries.support import state_distances

_CONTRADICTION = 5.0  # standard deviations of the surprise of the log's own rows
_EXEMPT_WITHIN = 0.25  # standard deviations of the state


class MetricUpdate:
    def __init__(
        self,
        policy: ConcavePolicy,
        offline: ConcavePolicy,
        log: Batch,
        online: OnlineConfig,
        metric: MetricConfig,
    ) -> None:
        self.policy, self.offline, self.log = policy, offline, log
        self.online, self.metric = online, metric
        parameters = policy.network.group(*METRIC_GROUPS)
        self.optimizer = PlainAdam([*parameters], online.metric_lr)
        self.usual, self.level = usual_surprise(offline, log)

    def __call__(self, queries: Batch, generator: torch.Generator) -> dict[str, Tensor]:
        """Learn from the last of `queries`."""
        figures: dict[str, Tensor] = {}
        found = surprises(self.offline, queries) - self.level
        contrary = found.abs() > _CONTRADICTION * self.usual
        for _ in range(self.online.metric_updates):
            logged = self.log.sample(self.metric.batch_size, generator)
            phi_loss, psi_loss = metric_losses(
                self.policy, queries[-1:] + logged, self.metric, generator, leading=1
            )
            loss = phi_loss + psi_loss
            figures = {"online/loss_phi": phi_loss.detach(), "online/loss_psi": psi_loss.detach()}
            if self.online.hold_q:
                hold = self.hold_loss(logged, queries.states[contrary], generator)
                loss = loss + self.online.hold_q * hold
                figures["online/loss_hold"] = hold.detach()
            ranks.descend(self.optimizer, loss)
        return figures

    def hold_loss(self, logged: Batch, contradicted: Tensor, generator: torch.Generator) -> Tensor:
        """Q's drift from its offline values, on logged states that no query has contradicted."""
        network, offline = self.policy.network, self.offline.network
        actions = network.uniform_actions(self.metric.sampled_actions, generator)
        with torch.no_grad():
            before = offline.objective(offline.encode(logged.states)).q(actions)
        drift = network.objective(network.encode(logged.states)).q(actions) - before
        drift = (drift / network.unit).square()
        exempt = (state_distances(logged.states, contradicted) < _EXEMPT_WITHIN).any(1)
        return (drift.mean((1, 2)) * ~exempt).mean()
