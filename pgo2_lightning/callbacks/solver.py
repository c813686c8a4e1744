"""The solvers' share of the work on each rank, and their statistics."""

from typing import Any

from lightning import Callback, LightningModule, Trainer
from torchmetrics import MaxMetric, MeanMetric

from pgo2_lightning.algorithms.online import QueryPhase
from pgo2_lightning.algorithms.pgo2 import PGO2
from pgo2_lightning.callbacks.scalars import write_scalars
from pgo2_lightning.queries.learner import OnlineLearner


class ActionSolver(Callback):
    def __init__(self, every: int) -> None:
        self.every = every
        self.gaps = {
            "solver/gap_mean": MeanMetric(nan_strategy="disable"),
            "solver/gap_max": MaxMetric(nan_strategy="disable"),
        }

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        for metric in self.gaps.values():
            metric.to(module.device)
        if isinstance(module, QueryPhase) and isinstance(module.learner, OnlineLearner):
            module.learner.anchors.shard(trainer.global_rank, trainer.world_size)

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        step = batch.step + 1
        if isinstance(module, PGO2) and step % self.every == 0 and module.gaps is not None:
            figures = {}
            for name, metric in self.gaps.items():
                metric.reset()
                metric.update(module.gaps)
                figures[name] = float(metric.compute()) * module.policy.units.value.scale
            write_scalars(trainer, figures, step)
        elif isinstance(module, QueryPhase) and module.proposal is not None:
            write_scalars(trainer, {"solver/anchor_lower_bound": module.proposal.lower_bound}, step)
