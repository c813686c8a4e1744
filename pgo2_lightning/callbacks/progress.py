"""Lightning's progress bar, named for the phase and kept out of a run's summary."""

import sys
from typing import Any

from lightning import Trainer
from lightning.pytorch.callbacks import TQDMProgressBar
from tqdm.auto import tqdm

_TITLES = {"offline": "offline updates", "online": "queries", "final_fit": "final fit"}


class PhaseBar(TQDMProgressBar):
    def __init__(self, every: int) -> None:
        super().__init__(every if sys.stderr.isatty() else 10 * every)

    def init_train_tqdm(self) -> Any:
        title = _TITLES[str(self.trainer.lightning_module.phase)]
        return tqdm(desc=f"{title:>15}", disable=self.is_disabled)

    def init_validation_tqdm(self) -> Any:
        return tqdm(disable=True)

    def on_train_epoch_start(self, trainer: Trainer, *_: Any) -> None:
        self.train_progress_bar.reset(self.total_train_batches)

    def get_metrics(self, *_: Any) -> dict[str, Any]:
        return {}
