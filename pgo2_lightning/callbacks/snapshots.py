"""Policies along the way."""

from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer

from pgo2_lightning.algorithms.base import Algorithm
from pgo2_lightning.errors import UserError


class PolicySnapshots(Callback):
    """Saves the policy as snapshots/step-N.pt during offline training. `Policy.load` reads one."""

    def __init__(self, every: int = 1000) -> None:
        if every < 1:
            raise UserError(f"PolicySnapshots: every must be 1 or more, not {every}.")
        self.every = every

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        step = batch.step + 1
        if isinstance(module, Algorithm) and trainer.is_global_zero and step % self.every == 0:
            module.policy.save(Path(trainer.default_root_dir) / "snapshots" / f"step-{step}.pt")
