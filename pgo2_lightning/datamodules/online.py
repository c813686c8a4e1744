"""The online query stream."""

from typing import NamedTuple

from lightning import LightningDataModule

from pgo2_lightning.datamodules.stream import StepStream


class Tick(NamedTuple):
    step: int


class QueryStream(LightningDataModule):
    """Yields ticks, never transitions.

    Lightning fetches ahead, so a loader that stepped the environment would overspend the budget
    and ask with stale weights. A callback steps it, once a tick.
    """

    def __init__(self, first: int, total: int) -> None:
        super().__init__()
        self.first, self.total = first, total

    def train_dataloader(self) -> StepStream[Tick]:
        return StepStream(Tick, lambda: self.first, self.total - self.first)
