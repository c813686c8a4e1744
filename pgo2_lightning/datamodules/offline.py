"""The offline buffer."""

from functools import lru_cache

import torch
from lightning import LightningDataModule
from torch import Tensor

from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.datamodules.stream import StepStream
from pgo2_lightning.policies.batch import Batch, ImageBuffer, buffer_of
from pgo2_lightning.policies.units import Units
from pgo2_lightning.seeding import stream


class Minibatch:
    """One step's rows, as a slice of its period's stacked batches (Algorithm 1's B and B₁).

    A plain class, so that Lightning does not walk through it to move tensors already in place.
    """

    def __init__(self, step: int, stack: Batch, rows: slice) -> None:
        self.step = step
        self.stack = stack
        self.rows = rows


class OfflineDataModule(LightningDataModule):
    """Keeps the log on the training device and draws each period's minibatches at once.

    Override `sample_rows` to choose rows another way.
    """

    def __init__(self, log: Transitions) -> None:
        super().__init__()
        self.transitions = log

    def sample_rows(self, count: int, generator: torch.Generator) -> Tensor:
        """`count` row numbers. Draw from `generator` alone, or resuming will not be exact."""
        return torch.randint(len(self.transitions), (count,), generator=generator)

    def plan(self, units: Units, steps: int, batch_size: int, period: int, seed: int) -> None:
        self._units = units
        self._steps = steps
        self._batch_size = batch_size
        self._period = period
        self._seed = seed

    def train_dataloader(self) -> StepStream[Minibatch]:
        trainer = self.trainer
        assert trainer is not None
        module, size = trainer.lightning_module, self._batch_size
        buffer = getattr(module, "buffer", buffer_of)(self.transitions, self._units)
        # A period's images, as floats, are so large that each period pages in fresh memory.
        singly = isinstance(buffer, ImageBuffer) and not getattr(module, "reads_periods", True)

        @lru_cache(1)
        def drawn(period: int) -> Tensor:
            generator = stream(self._seed, "rows", period, trainer.global_rank)
            return self.sample_rows(self._period * size, generator)

        @lru_cache(1)
        def stack(period: int) -> Batch:
            return buffer[drawn(period)]

        def minibatch(step: int) -> Minibatch:
            period, position = divmod(step, self._period)
            rows = slice(position * size, (position + 1) * size)
            if singly:
                return Minibatch(step, buffer[drawn(period)[rows]], slice(0, size))
            return Minibatch(step, stack(period), rows)

        return StepStream(minibatch, lambda: trainer.global_step, self._steps)
