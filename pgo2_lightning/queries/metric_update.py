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


class MetricUpdate:
    def __init__(
        self, policy: ConcavePolicy, log: Batch, online: OnlineConfig, metric: MetricConfig
    ) -> None:
        self.policy, self.log = policy, log
        self.online, self.metric = online, metric
        parameters = policy.network.group(*METRIC_GROUPS)
        self.optimizer = PlainAdam([*parameters], online.metric_lr)

    def __call__(self, queries: Batch, generator: torch.Generator) -> dict[str, Tensor]:
        """Learn from the last of `queries`."""
        figures: dict[str, Tensor] = {}
        for _ in range(self.online.metric_updates):
            logged = self.log.sample(self.metric.batch_size, generator)
            phi_loss, psi_loss = metric_losses(
                self.policy, queries[-1:] + logged, self.metric, generator, leading=1
            )
            figures = {"online/loss_phi": phi_loss.detach(), "online/loss_psi": psi_loss.detach()}
            ranks.descend(self.optimizer, phi_loss + psi_loss)
        return figures
