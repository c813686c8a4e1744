"""One progress bar for each phase."""

import sys
from typing import Any

from lightning import Callback, LightningModule, Trainer
from tqdm.auto import tqdm

_TITLES = {"offline": "offline updates", "online": "queries", "final_fit": "final fit"}


class Progress(Callback):
    def __init__(self) -> None:
        self._bar: tqdm | None = None

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if self._bar is None:
            self._bar = tqdm(
                desc=f"{_TITLES[str(module.phase)]:>15}",
                initial=batch.step,
                total=trainer.num_training_batches,
                mininterval=0.2 if sys.stderr.isatty() else 10,
                disable=not trainer.is_global_zero,
            )
        self._bar.update()

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None

    def on_exception(
        self, trainer: Trainer, module: LightningModule, exception: BaseException
    ) -> None:
        self.on_train_end(trainer, module)
