"""Image observations: each frame is kept once, and stacks are made as rows are asked for."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class FrameStacks:
    """Reads like a uint8 array of (rows, depth, height, width), and takes a depth-th of the room.

    A log's observations and next observations share one `frames`.
    """

    frames: np.ndarray  # uint8, (F, height, width)
    places: np.ndarray  # int64, (rows, depth): each row's frames, oldest first

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.places.shape, *self.frames.shape[1:])

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, rows: Any) -> np.ndarray:
        return self.frames[self.places[rows]]

    def keep(self, rows: Any) -> "FrameStacks":
        """Those rows, with no frame copied."""
        return FrameStacks(self.frames, self.places[rows])


def stack_episodes(
    frames: np.ndarray, lengths: np.ndarray, depth: int
) -> tuple[FrameStacks, FrameStacks]:
    """Observations and next observations. An episode of T steps has T + 1 of the frames.

    Its first frame stands in for those before it, so that no stack spans two episodes.
    """
    firsts = np.repeat(np.cumsum(lengths + 1) - (lengths + 1), lengths)[:, None]
    newest = np.arange(lengths.sum()) + np.repeat(np.arange(len(lengths)), lengths)
    places = newest[:, None] + np.arange(1 - depth, 1)
    now, after = (FrameStacks(frames, np.maximum(places + step, firsts)) for step in (0, 1))
    return now, after
