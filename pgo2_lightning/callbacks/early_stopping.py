"""Lightning's EarlyStopping, in phases that are each one epoch long."""

from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping
from torch import Tensor


class StopOnReports(Callback):
    """Asks it each time that its figure is reported, and never in a phase without that figure."""

    def __init__(self, rule: EarlyStopping) -> None:
        self.rule, rule._check_on_train_epoch_end = rule, True
        self.latest: Tensor | None = None

    @property
    def state_key(self) -> str:
        return self.rule.state_key

    def state_dict(self) -> dict[str, Any]:
        return self.rule.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.rule.load_state_dict(state_dict)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.rule.setup(trainer, pl_module, stage)

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        value = trainer.callback_metrics.get(self.rule.monitor)
        # Between two reports, Lightning hands out new views of the same memory.
        if value is not None and (self.latest is None or not value.is_set_to(self.latest)):
            self.latest = value
            self.rule.on_train_epoch_end(trainer, module)
