"""Checkpoints as a run goes, and a clean stop on Ctrl-C or SIGTERM."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

from pgo2_lightning import ranks

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Stopped(Exception):
    """Every rank has stopped on a signal, and the run can be resumed."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


class StopRequest:
    """A signal only sets a flag, and the ranks agree on it between steps."""

    def __init__(self) -> None:
        self.signal_number = 0

    @contextmanager
    def listening(self) -> Iterator[None]:
        previous = {}
        if threading.current_thread() is threading.main_thread():
            # A rank that the first one started leaves SIGINT to end it, should that one die.
            ours = [
                n for n in _SIGNALS if n != signal.SIGINT or signal.getsignal(n) != signal.SIG_DFL
            ]
            previous = {number: signal.signal(number, self._note) for number in ours}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def obey(self, device: torch.device) -> None:
        """Stop every rank if any has had a signal. All of them must call this."""
        if number := ranks.largest(self.signal_number, device):
            raise Stopped(number)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if self.signal_number and number == signal.SIGINT:
            # A second Ctrl-C does not wait. Lightning would turn KeyboardInterrupt into status 1.
            raise SystemExit(128 + number)
        self.signal_number = number


class SafeStop(Callback):
    """Saves every so often, on the last step, and before it obeys a signal."""

    def __init__(self, request: StopRequest, save: Callable[[Trainer], None], every: int) -> None:
        self.request = request
        self.save = save
        self.every = every

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.request.obey(module.device)

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        # A user's callback may end the phase on one rank alone. One reduction settles both.
        mine = 2 * self.request.signal_number + bool(trainer.should_stop)
        number, ending = divmod(ranks.largest(mine, module.device), 2)
        trainer.should_stop = bool(ending)
        if number or ending or (batch.step + 1) % self.every == 0 or trainer.is_last_batch:
            for logger in trainer.loggers:
                logger.save()  # or a kill would leave a gap in the curves
            self.save(trainer)
        if number:
            raise Stopped(number)

    def on_save_checkpoint(
        self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint["ended_early"] = trainer.should_stop

    def on_load_checkpoint(
        self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        trainer.should_stop = checkpoint["ended_early"]
