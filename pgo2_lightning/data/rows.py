"""A log as its file has it: what every reader returns, before any row is checked or paired."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

BLOCK_CELLS = 2**21
GLANCE = 2000  # rows

Cells = dict[str, "pd.Series"]


@dataclass
class Rows:
    """The arrays belong to this object, and are overwritten when it becomes `Transitions`."""

    source: str
    # Part to float32 (N, columns). An empty cell is NaN; an unreadable one is infinite. The
    # columns of `data.where` keep their own precision.
    values: dict[str, np.ndarray]
    names: dict[str, tuple[str, ...]]  # part to column names
    numbers: np.ndarray  # int64, (N,): what a message calls each row
    # (row number, column name) to what was found there. The name is "" for a row as a whole.
    unreadable: dict[tuple[int, str], str] = field(default_factory=dict)
    real_actions: bool = False  # the file says so, whether or not they are whole numbers
    locate: Callable[[int], str] | None = None  # a row number's episode and step, in words
    breaks: np.ndarray | None = None  # bool, (N,): time does not run on to the following row
    notes: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)  # the columns that play no part

    # Cells as the file has them, indexed by their place in its order.
    ids: Cells = field(default_factory=dict)  # of the parts "episode" and "tag"
    clocks: Cells = field(default_factory=dict)  # of the columns that may tell the time
    labels: Cells = field(default_factory=dict)  # the first `GLANCE` that may tell systems apart
    texts: Cells = field(default_factory=dict)  # the words among a used column's cells

    # What is made of those.
    episodes: np.ndarray | None = None  # int64, (N,): a code for each id; -1 where there is none
    # The categories of a column that turns out to hold them. Its values are places in this list.
    words: dict[str, list[str]] = field(default_factory=dict)
    times: np.ndarray | None = None  # float64, (N,), from the columns `clock_names`
    dated: bool = False  # the times are seconds since 1970
    clock_names: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.numbers)

    def flag(self, *parts: str) -> np.ndarray:
        """Where any of these flags is set."""
        found = [self.values[part][:, 0] == 1 for part in parts if part in self.values]
        return np.logical_or.reduce([np.zeros(len(self), dtype=bool), *found])

    def take(self, order: np.ndarray) -> None:
        """Keep only these rows, in this order."""
        self.numbers = self.numbers[order]
        self.episodes = None if self.episodes is None else self.episodes[order]
        self.breaks = None if self.breaks is None else self.breaks[order]
        self.times = None if self.times is None else self.times[order]
        for part, values in self.values.items():
            self.values[part] = values[order]


def blocks(rows: int, columns: int) -> list[slice]:
    """Slices that cover the rows, so that no temporary array is as large as the log."""
    step = max(1, BLOCK_CELLS // max(1, columns))
    return [slice(start, min(start + step, rows)) for start in range(0, rows, step)]


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
