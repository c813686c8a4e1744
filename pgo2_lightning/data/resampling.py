"""Readings taken at any times, as one row a period."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pgo2_lightning.data.clocks import longest_step
from pgo2_lightning.data.coding import MOST_GUESSED_CHOICES
from pgo2_lightning.data.columns import FLAGS
from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.rows import Rows, counted
from pgo2_lightning.data.selection import holds, keep_rows
from pgo2_lightning.data.wild import logger_codes
from pgo2_lightning.errors import UserError

# From a part and a column's name, to the rising places of its readings and their values.
Readings = Callable[[str, str], tuple[np.ndarray, np.ndarray]]

_ROUND = np.array([1, 2, 5, 10, 15, 20, 30])
_USUAL_PERIODS = np.concatenate([_ROUND, 60 * _ROUND, 3600 * np.array([1, 2, 4, 6, 8, 12, 24])])


def own_readings(rows: Rows) -> Readings:
    """Of a wide table, in which an empty cell is no reading."""

    def readings(part: str, name: str) -> tuple[np.ndarray, np.ndarray]:
        index = rows.names[part].index(name)
        cells = rows.tested[name] if part == "where" else rows.values[part][:, index]
        places = np.flatnonzero(~np.isnan(cells))
        return places, cells[places]

    return readings


def resampled(rows: Rows, readings: Readings, config: DataConfig) -> Rows:
    """A period's row has its first observations, and its mean actions and reward.

    The rows must be in time order within each episode.
    """
    if rows.times is None or "next_observations" in rows.names:
        raise UserError(
            f"{rows.source}: resampling needs a column of times (data.columns.time=NAME), and no "
            "next observations (data.columns.next_observations=[])."
        )
    measured = [(part, name) for part in ("observations", "actions") for name in rows.names[part]]
    fastest = min(_usual_step(rows.times[readings(*column)[0]]) for column in measured)
    grid = _Grid(rows, _period(rows, config.resample, fastest), fastest)
    result = replace(rows, values={}, tested={}, unreadable={}, breaks=None)
    result.take(grid.firsts)
    result.times = grid.times
    for part in rows.names.keys() & {"observations", "actions", "reward", *FLAGS}:
        result.values[part] = np.empty((len(result), len(rows.names[part])), dtype=np.float32)
        for index, name in enumerate(rows.names[part]):
            places, cells = readings(part, name)
            summary = _summary(part, cells, name in rows.words)
            column = grid.column(places, cells, summary)
            if summary == "mean" and not config.keep_outliers:  # a mean would hide a fault
                faults = np.flatnonzero(logger_codes(np.nan_to_num(cells, posinf=0, neginf=0)))
                column[grid.slots[places[faults]]] = cells[faults]
            result.values[part][:, index] = np.nan_to_num(column) if part in FLAGS else column
    for (number, name), fault in rows.unreadable.items():
        for slot in grid.slots[rows.numbers == number]:
            first = int(result.numbers[slot])
            result.unreadable[first, name] = fault + f" (row {number})" * (first != number)
    result.notes.append(f"{counted(len(rows), 'row')} became {len(result):,}, {grid} apart.")

    empty = np.logical_or.reduce([np.isnan(part).any(axis=1) for part in result.values.values()])
    if empty.all():
        raise UserError(f"{rows.source}: there is no time at which every column has a reading.")
    if empty.any():
        result.notes.append(
            f"Left out {counted(int(empty.sum()), 'period')} in which a column had no recent "
            f"reading (first at row {result.numbers[empty.argmax()]})."
        )
    result.breaks = np.append(grid.gaps | empty[1:], False)
    if gaps := int((np.diff(grid.times) > 1.5 * grid.period).sum()):
        result.notes.append(f"No transition spans the {counted(gaps, 'gap')} in time.")
    result.take(np.flatnonzero(~empty))
    if config.where is not None:
        keep_rows(result, config, _wanted(rows, readings, grid, config)[~empty])
    return result


class _Grid:
    """The periods that have any reading. None reaches across the end of an episode."""

    def __init__(self, rows: Rows, period: float, fastest: float) -> None:
        assert rows.times is not None
        self.read_at, self.period, self.dated = rows.times, period, rows.dated
        self.slack = min(period, fastest) / 4  # a reading may come this early
        ticks = np.floor((rows.times + self.slack) / period)
        ends = (np.diff(rows.times) < 0) | rows.flag("started")[1:]
        ends |= (rows.flag("terminated") | rows.flag("truncated") | rows.flag("ended"))[:-1]
        if rows.episodes is not None:
            ends |= np.diff(rows.episodes) != 0
        begins = np.append(True, ends | (np.diff(ticks) != 0))
        self.firsts, self.slots = np.flatnonzero(begins), np.cumsum(begins) - 1
        self.episodes = np.append(0, np.cumsum(ends))[self.firsts]
        self.times = ticks[self.firsts] * period
        self.gaps = np.diff(ticks[self.firsts]) != 1

    def __str__(self) -> str:
        return f"{self.period:g}" + " s" * self.dated

    def column(self, places: np.ndarray, cells: np.ndarray, summary: str) -> np.ndarray:
        """A period with no reading takes the latest one, unless that is overdue."""
        if not len(places):
            return np.full(len(self.times), np.nan)
        slots, times, every = self.slots[places], self.read_at[places], np.arange(len(self.times))
        latest = np.searchsorted(slots, every, side="right") - 1
        stale = (latest < 0) | (self.episodes[slots[latest]] != self.episodes)
        stale |= self.times - times[latest] > _longest_wait(times) - self.slack
        column = np.where(stale, np.nan, cells[latest])
        starts = np.flatnonzero(np.append(True, np.diff(slots) != 0))
        if summary == "mean":
            own = np.add.reduceat(cells, starts, dtype=float) / np.diff(starts, append=len(cells))
        elif summary == "any":
            own, column[:] = np.maximum.reduceat(cells, starts), 0
        elif summary == "all":
            late = (times[starts] - self.times[slots[starts]] > 2 * self.slack) & (starts > 0)
            own = np.minimum.reduceat(cells, starts) * np.where(late, cells[starts - 1], 1)
        else:
            own = np.where(np.logical_or.reduceat(np.isinf(cells), starts), np.inf, cells[starts])
        column[slots[starts]] = own
        return column


def _summary(part: str, cells: np.ndarray, text: bool) -> str:
    if part in FLAGS:
        return "any"
    if part == "observations" or text:
        return "first"
    known = np.unique(cells[np.isfinite(cells)])
    choices = part == "actions" and len(known) <= MOST_GUESSED_CHOICES and not (known % 1).any()
    return "first" if choices else "mean"


def _wanted(rows: Rows, readings: Readings, grid: _Grid, config: DataConfig) -> np.ndarray:
    """The periods throughout which the condition holds."""
    tested = {name: readings("where", name) for name in rows.names["where"]}
    at = np.unique(np.concatenate([places for places, _ in tested.values()]))
    if set(tested) & set(rows.clock_names):
        at = np.arange(len(rows))
    latest = {
        name: np.append(cells, cells.dtype.type(np.nan))[np.searchsorted(places, at, "right") - 1]
        for name, (places, cells) in tested.items()
    }
    return grid.column(at, holds(rows, config, at, latest) * 1.0, "all") == 1


def _usual_step(times: np.ndarray) -> float:
    steps = np.diff(times)
    return float(np.median(steps[steps > 0])) if (steps > 0).any() else np.inf


def _longest_wait(times: np.ndarray) -> float:
    """A tag that is logged only when it changes is never overdue."""
    steps = np.diff(times)
    steps = steps[steps > 0]
    if len(steps) < 10 or longest_step(steps) > 5 * np.median(steps):
        return np.inf
    return float(np.median(steps) * 1.1)


def _period(rows: Rows, setting: str | None, fastest: float) -> float:
    import pandas as pd

    if fastest == np.inf:
        raise UserError(f"{rows.source} holds no transition: no column is read at two times.")
    if setting in (None, "auto"):
        nearest = _USUAL_PERIODS[np.abs(_USUAL_PERIODS / fastest - 1).argmin()]
        period = float(nearest if abs(nearest / fastest - 1) < 0.1 else fastest)
    else:
        period = float(pd.to_numeric(str(setting), errors="coerce"))
        if rows.dated:
            length = pd.to_timedelta(setting, errors="coerce") if np.isnan(period) else pd.NaT
            period = np.nan if pd.isna(length) else length.total_seconds()
    if not 0 < period < np.inf:
        form = "a period such as 30s, 1min or 2h" if rows.dated else "a number in the times' units"
        raise UserError(f"{rows.source}: data.resample must be {form}, not {setting}.")
    if 1.25 * period < fastest:
        raise UserError(
            f"{rows.source}: data.resample={setting} is finer than the log, whose fastest column "
            f"is read every {fastest:g}{' s' * rows.dated}."
        )
    return period
