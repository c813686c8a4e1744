"""The offline buffer."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
from lightning import LightningDataModule
from torch import Tensor

from pgo2_lightning.data.episodes import episode_starts
from pgo2_lightning.data.spaces import ActionSpace
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.datamodules.spec import Spec
from pgo2_lightning.datamodules.stream import StepStream
from pgo2_lightning.errors import UserError
from pgo2_lightning.policies.batch import Batch, ImageBuffer
from pgo2_lightning.seeding import stream
from pgo2_lightning.tasks.custom import with_stated_actions

_VALIDATION_ROWS = (2048, 256)  # of columns, and of images
_MOST_REDRAWS = 1000

Bounds = float | Sequence[float] | None


class Minibatch:
    """One step's rows, as a slice of its period's stacked batches (Algorithm 1's B and B₁).

    A plain class, so that Lightning does not walk through it to move tensors already in place.
    """

    def __init__(self, step: int, stack: Batch, rows: slice) -> None:
        self.step = step
        self.stack = stack
        self.rows = rows


class OfflineDataModule(LightningDataModule):
    """Keeps a log on the training device, and draws its minibatches with replacement.

    Override `sample_rows` to choose rows another way.

    Args:
        log: What `load_transitions` returns.
        action_low: The lower bound of every action, or one for each; or the first discrete action.
        action_high: The upper bounds.
        action_count: How many discrete actions there are, in place of bounds.
        batch_size: Rows of an update on each rank. By default, the module's `offline.batch_size`.
        held_out: The share of the rows, in whole episodes, that no minibatch draws and that
            validation reads. The scalers, a table's exact values and the queries use every row.
        epoch_steps: Updates in an epoch, and so between validations. None for one long epoch.

    Example:
        ```
        data = OfflineDataModule(log, action_low=0, action_high=100)
        Trainer(max_steps=3000).fit(PGO2(data.spec), data)
        ```
    """

    def __init__(
        self,
        log: Transitions,
        *,
        action_low: Bounds = None,
        action_high: Bounds = None,
        action_count: int | Sequence[int] | None = None,
        batch_size: int | None = None,
        held_out: float = 0.1,
        epoch_steps: int | None = 100,
    ) -> None:
        super().__init__()
        if not isinstance(log, Transitions):
            raise UserError("OfflineDataModule takes what load_transitions(...) returns.")
        if not 0 <= held_out <= 0.5:
            raise UserError(f"held_out must be from 0 to 0.5, not {held_out}.")
        if any(size is not None and size < 1 for size in (batch_size, epoch_steps)):
            raise UserError("batch_size and epoch_steps must be 1 or more.")
        self.space: ActionSpace | None = None
        if any(part is not None for part in (action_low, action_high, action_count)):
            log, self.space = with_stated_actions(log, action_low, action_high, action_count)
        self.transitions = log
        self.batch_size, self.held_out, self.epoch_steps = batch_size, held_out, epoch_steps

    @cached_property
    def spec(self) -> Spec:
        """What a method's constructor takes."""
        if self.space is None:
            return Spec.of(*with_stated_actions(self.transitions, None, None, None))
        return Spec.of(self.transitions, self.space)

    def sample_rows(self, count: int, generator: torch.Generator) -> Tensor:
        """`count` row numbers. Draw from `generator` alone, or resuming will not be exact."""
        return torch.randint(len(self.transitions), (count,), generator=generator)

    @cached_property
    def is_held_out(self) -> Tensor:
        """For each row. An episode too long to be spared whole is cut into pieces first."""
        rows = len(self.transitions)
        wanted = int(self.held_out * rows)
        starts = episode_starts(self.transitions)
        lengths = np.diff(starts, append=rows)
        age = np.arange(rows) - np.repeat(starts, lengths)
        pieces = np.cumsum(age % max(wanted, 1) == 0) - 1
        order = np.random.default_rng(0).permutation(pieces[-1] + 1)
        taken = np.cumsum(np.bincount(pieces)[order]) <= wanted
        return torch.from_numpy(np.isin(pieces, order[taken]))

    def train_dataloader(self) -> StepStream[Minibatch]:
        trainer, module = self._fitting()
        size = self.batch_size or module.given.offline.batch_size
        period, buffer = module.algo.target_period, module.buffer(self.transitions)
        # A period's images, as floats, are so large that each period pages in fresh memory.
        singly = isinstance(buffer, ImageBuffer) and not module.reads_periods

        @lru_cache(1)
        def drawn(number: int) -> Tensor:
            generator = stream(module.given.seed, "rows", number, trainer.global_rank)
            return self._training_rows(period * size, generator)

        @lru_cache(1)
        def stack(number: int) -> Batch:
            return buffer[drawn(number)]

        def minibatch(step: int) -> Minibatch:
            number, position = divmod(step, period)
            rows = slice(position * size, (position + 1) * size)
            if singly:
                return Minibatch(step, buffer[drawn(number)[rows]], slice(0, size))
            return Minibatch(step, stack(number), rows)

        length = self.epoch_steps or module.planned_steps
        if trainer.max_steps > 0:
            length = min(self.epoch_steps or trainer.max_steps, trainer.max_steps)
        return StepStream(minibatch, lambda: trainer.global_step, length)

    def val_dataloader(self) -> StepStream[Minibatch]:
        """One batch of evenly spaced held-out rows."""
        log, units = self.transitions, self._fitting()[1].units
        rows = self.is_held_out.nonzero()[:, 0].numpy()
        rows = rows[:: len(rows) // _VALIDATION_ROWS[len(units.state_shape) > 1] + 1]

        def minibatch(step: int) -> Minibatch:
            return Minibatch(step, Batch.of(log, units, rows), slice(None))

        return StepStream(minibatch, lambda: 0, min(len(rows), 1))

    def _training_rows(self, count: int, generator: torch.Generator) -> Tensor:
        rows = self.sample_rows(count, generator)
        for _ in range(_MOST_REDRAWS):
            if not self.held_out or not (held := self.is_held_out[rows]).any():
                return rows
            rows[held] = self.sample_rows(int(held.sum()), generator)
        raise UserError("sample_rows draws hardly any rows but held-out ones. Set held_out to 0.")

    def _fitting(self) -> tuple[Any, Any]:
        assert self.trainer is not None
        return self.trainer, self.trainer.lightning_module
