"""The run's TensorBoard logger."""

from collections.abc import Mapping
from pathlib import Path

from lightning.pytorch.loggers import TensorBoardLogger


class Board(TensorBoardLogger):
    """Puts what a callback passes to `self.log` on the same step axis as the run's own figures."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder.absolute(), "tensorboard", "", default_hp_metric=False)
        self.skipped_steps = 0  # of a resumed phase, where its Trainer counts from zero again

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        # Lightning adds the epoch, always 0 here, to the figures whose step it chose itself.
        if "epoch" in metrics and step is not None:
            metrics = {name: value for name, value in metrics.items() if name != "epoch"}
            step += self.skipped_steps + 1
        super().log_metrics(metrics, step)

    def save(self) -> None:
        """No hparams.yaml: the folder has config.yaml."""
