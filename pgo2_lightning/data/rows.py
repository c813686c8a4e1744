"""A log as its file has it: what every reader returns, before any row is checked or paired."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

BLOCK_CELLS = 2**21
GLANCE = 2000  # rows


@dataclass
class Rows:
    """The arrays belong to this object, and are overwritten when it becomes `Transitions`."""

    source: str
    # Part to float32 (N, columns). An empty cell is NaN; an unreadable one is infinite.
    values: dict[str, np.ndarray]
    names: dict[str, tuple[str, ...]]  # part to column names
    numbers: np.ndarray  # int64, (N,): what a message calls each row
    episodes: np.ndarray | None = None  # int64, (N,): a code for each id; -1 where there is none
    # (row number, column name) to what was found there. The name is "" for a row as a whole.
    unreadable: dict[tuple[int, str], str] = field(default_factory=dict)
    real_actions: bool = False  # the file says so, whether or not they are whole numbers
    locate: Callable[[int], str] | None = None  # a row number's episode and step, in words
    notes: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)  # the columns that play no part
    # Of those, in the file's order: all cells of any that may tell the time, and the first
    # `GLANCE` cells of any that may tell systems apart.
    clocks: dict[str, Any] = field(default_factory=dict)
    labels: dict[str, np.ndarray] = field(default_factory=dict)
    breaks: np.ndarray | None = None  # bool, (N,): time does not run on to the following row
    ids: list[str] = field(default_factory=list)  # what the file calls each code of `episodes`
    tags: "pd.Categorical[Any] | None" = None  # of a long table, in the file's order
    # A column's cells that are not numbers, by their place in the file's order. If the column
    # turns out to hold categories, `words` names them, and its values are places in that list.
    texts: "dict[str, pd.Series]" = field(default_factory=dict)
    words: dict[str, list[str]] = field(default_factory=dict)
    tested: dict[str, np.ndarray] = field(default_factory=dict)  # the columns of `data.where`
    times: np.ndarray | None = None  # float64, (N,), from the columns `clock_names`
    dated: bool = False  # the times are seconds since 1970
    clock_names: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.numbers)

    def flag(self, part: str) -> np.ndarray:
        if part not in self.values:
            return np.zeros(len(self), dtype=bool)
        return self.values[part][:, 0] == 1

    def take(self, order: np.ndarray) -> None:
        """Keep only these rows, in this order."""
        self.numbers = self.numbers[order]
        self.episodes = None if self.episodes is None else self.episodes[order]
        self.breaks = None if self.breaks is None else self.breaks[order]
        self.times = None if self.times is None else self.times[order]
        self.tested = {name: cells[order] for name, cells in self.tested.items()}
        for part, values in self.values.items():
            self.values[part] = values[order]


def blocks(rows: int, columns: int) -> list[slice]:
    """Slices that cover the rows, so that no temporary array is as large as the log."""
    step = max(1, BLOCK_CELLS // max(1, columns))
    return [slice(start, min(start + step, rows)) for start in range(0, rows, step)]


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
