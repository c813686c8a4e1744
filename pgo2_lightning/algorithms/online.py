"""Algorithm 2's two phases as LightningModules. A `Learner` does the work.

Every rank takes the same steps on the same rows, so there are no gradients to average.
"""

from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor, nn
from torch.optim import Optimizer

from pgo2_lightning.datamodules.online import Tick
from pgo2_lightning.queries.base import Learner, Proposal
from pgo2_lightning.queries.final_fit import FinalFit


class QueryPhase(LightningModule):
    """One step is one query: a callback asks it, and the step learns from it."""

    phase = "online"

    def __init__(self, learner: Learner) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.learner = learner
        self.policy = learner.policy
        self.spare = nn.Parameter(torch.zeros(()))  # DDP refuses a module with no parameter
        self.proposal: Proposal | None = None  # this step's, unless it came from the journal

    def configure_optimizers(self) -> None:
        """The learner keeps its own, since it also runs without a Trainer."""

    def training_step(self, batch: Tick) -> dict[str, Tensor]:
        self.log_dict(metrics := self.learner.learn(), batch_size=1)
        return metrics


class FinalFitPhase(LightningModule):
    phase = "final_fit"

    def __init__(self, fit: FinalFit) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.fit = fit
        self.policy = fit.policy

    def configure_optimizers(self) -> Optimizer:
        return self.fit.optimizer

    def training_step(self, batch: Tick) -> dict[str, Tensor]:
        metrics = {"final_fit/loss": self.fit.step(batch.step)}
        trainer: Any = self.trainer
        if (batch.step + 1) % trainer.log_every_n_steps == 0:
            self.log_dict(metrics, batch_size=1)
        return metrics
