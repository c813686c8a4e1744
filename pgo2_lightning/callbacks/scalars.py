"""Losses and each query's figures, on TensorBoard."""

from collections.abc import Mapping
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor
from torchmetrics import MeanMetric

from pgo2_lightning.algorithms.online import QueryPhase


def write_scalars(trainer: Trainer, figures: Mapping[str, float | None], step: int) -> None:
    """To the logger and to `callback_metrics`, without the cost of `self.log` on every step."""
    known = {name: value for name, value in figures.items() if value is not None}
    trainer.callback_metrics.update({name: torch.tensor(float(x)) for name, x in known.items()})
    if trainer.logger is not None:
        trainer.logger.log_metrics(known, step)


class Scalars(Callback):
    """Every so often, the latest value of each loss, averaged over the ranks."""

    def __init__(self, every: int) -> None:
        self.every = every
        self._latest: dict[str, Tensor] = {}
        self._mean = MeanMetric(nan_strategy="disable")

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._mean.to(module.device)
        self._latest = {}

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self._latest |= outputs
        figures: dict[str, float | None] = {}
        if isinstance(module, QueryPhase):
            query = module.learner.queries[batch.step]
            figures = {"query/reward": query.reward, "query/anchor_distance": query.anchor_distance}
            if module.proposal is not None:
                figures["query/unusualness"] = module.proposal.unusualness
        elif (batch.step + 1) % self.every and batch.step + 1 < trainer.num_training_batches:
            return
        for name, value in self._latest.items():
            self._mean.reset()
            self._mean.update(value.to(module.device))
            figures[name] = float(self._mean.compute())
        write_scalars(trainer, figures, batch.step + 1)
