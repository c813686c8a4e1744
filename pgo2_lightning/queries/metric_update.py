"""The inner step of Algorithm 2: retrain Φ, Ψ and the shared part on one query against the log."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from pgo2_lightning.losses.config import MetricConfig
from pgo2_lightning.losses.descent import descend
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.policies.concave import ConcavePolicy
from pgo2_lightning.policies.metric_training import METRIC_GROUPS, metric_losses
from pgo2_lightning.queries.config import OnlineConfig

_MOMENTS = ("step", "exp_avg", "exp_avg_sq")


class MetricUpdate:
    def __init__(
        self, policy: ConcavePolicy, log: Batch, online: OnlineConfig, metric: MetricConfig
    ) -> None:
        self.policy, self.log = policy, log
        self.online, self.metric = online, metric

    @cached_property
    def optimizer(self) -> torch.optim.Adam:
        """Made late, because that imports torch's compiler, which `pgo2 ask` need not wait for."""
        parameters = self.policy.network.group(*METRIC_GROUPS)
        return torch.optim.Adam(parameters, self.online.metric_lr, fused=True)

    def load_state(self, state: dict[str, Any]) -> None:
        if "means" in state:  # format 1 kept a list for each moment
            rows = zip(state["steps"], state["means"], state["squares"], strict=True)
            moments = [dict(zip(_MOMENTS, row, strict=True)) for row in rows]
            state = self.optimizer.state_dict() | {"state": dict(enumerate(moments))}
        self.optimizer.load_state_dict(state)

    def __call__(self, queries: Batch, generator: torch.Generator) -> dict[str, Tensor]:
        """Learn from the last of `queries`."""
        metrics: dict[str, Tensor] = {}
        for _ in range(self.online.metric_updates):
            logged = self.log.sample(self.metric.batch_size, generator)
            phi_loss, psi_loss = metric_losses(
                self.policy, queries[-1:] + logged, self.metric, generator, leading=1
            )
            metrics = {"online/loss_phi": phi_loss.detach(), "online/loss_psi": psi_loss.detach()}
            descend(self.optimizer, phi_loss + psi_loss)
        return metrics
