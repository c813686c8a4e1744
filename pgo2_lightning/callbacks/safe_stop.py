"""Checkpoints as a run goes, and a clean stop on Ctrl-C or SIGTERM."""

import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from lightning import Callback, LightningModule, Trainer

from pgo2_lightning import ranks

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class SafeStop(Callback):
    """A signal only sets a flag. The ranks agree on it between steps, save, and stop together.

    Lightning's own handler would exit with status 0 and no checkpoint, or deadlock the ranks.
    """

    def __init__(self, save: Callable[[Trainer], None], every: int) -> None:
        self.save = save
        self.every = every
        self.stopped_by: int | None = None
        self._received = 0
        self._previous: dict[int, Any] = {}

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        if threading.current_thread() is threading.main_thread():
            self._previous = {number: signal.signal(number, self._note) for number in _SIGNALS}
        if trainer.received_sigterm:
            self._received = signal.SIGTERM

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self.stopped_by = ranks.largest(self._received, module.device) or None
        step = batch.step + 1
        if self.stopped_by or step % self.every == 0 or step == trainer.num_training_batches:
            self.save(trainer)
        if self.stopped_by:
            trainer.should_stop = True

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.stopped_by = ranks.largest(self._received, module.device) or None
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if self._received == number == signal.SIGINT:
            raise KeyboardInterrupt  # a second Ctrl-C does not wait for the step to end
        self._received = number
