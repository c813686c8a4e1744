"""Lightning's progress bar, named for the phase and kept out of a run's summary."""

import sys
from contextlib import redirect_stdout
from typing import Any

from lightning import Trainer
from lightning.pytorch.callbacks import TQDMProgressBar

_TITLES = {"offline": "offline updates", "online": "queries", "final_fit": "final fit"}


class PhaseBar(TQDMProgressBar):
    def init_train_tqdm(self) -> Any:
        with redirect_stdout(sys.stderr):
            return super().init_train_tqdm()

    def init_validation_tqdm(self) -> Any:
        with redirect_stdout(sys.stderr):
            return super().init_validation_tqdm()

    def on_train_epoch_start(self, trainer: Trainer, *_: Any) -> None:
        super().on_train_epoch_start(trainer)
        self.train_progress_bar.set_description(f"{_TITLES[trainer.lightning_module.phase]:>15}")

    def get_metrics(self, *_: Any) -> dict[str, Any]:
        return {}
