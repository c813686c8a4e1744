"""The solvers' share of the work on each rank, and their statistics."""

from typing import Any

from lightning import Callback, LightningModule, Trainer

from pgo2_lightning.algorithms.online import QueryPhase
from pgo2_lightning.algorithms.pgo2.module import PGO2
from pgo2_lightning.callbacks.scalars import write_scalars
from pgo2_lightning.queries.learner import OnlineLearner


class ActionSolver(Callback):
    """Logs how far PGO²'s solver is from the true maximum, as `solver/gap_mean` and `gap_max`.

    In a run's online phase it also shares the anchor search among the ranks.
    """

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        learner = getattr(module, "learner", None)
        if isinstance(learner, OnlineLearner) and learner.strategy.reads_metric:
            learner.anchors.shard(trainer.global_rank, trainer.world_size)

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if isinstance(module, PGO2) and module.gaps is not None and module.logs_at(batch.step):
            gaps = module.gaps * module.units.value.scale
            module.log("solver/gap_mean", gaps.mean(), sync_dist=True, batch_size=1)
            module.log("solver/gap_max", gaps.max(), sync_dist=True, reduce_fx="max", batch_size=1)
        elif isinstance(module, QueryPhase) and module.proposal is not None:
            bound = {"solver/anchor_lower_bound": module.proposal.lower_bound}
            write_scalars(trainer, bound, batch.step + 1)
