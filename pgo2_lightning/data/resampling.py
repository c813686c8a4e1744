"""Readings taken at any times, in a wide table or in a long one, as one row a period."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from pgo2_lightning.data.clocks import find_clock, longest_step
from pgo2_lightning.data.coding import MOST_GUESSED_CHOICES
from pgo2_lightning.data.columns import FLAGS, assign_parts, listing, unused
from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.limits import check_size
from pgo2_lightning.data.rows import Rows, counted
from pgo2_lightning.data.selection import holds, keep_rows, refuse_none
from pgo2_lightning.data.wild import logger_codes
from pgo2_lightning.data.words import code_column, code_ids, code_words
from pgo2_lightning.errors import UserError

# From a part and a column's name, to the rising places of its readings and their values.
Readings = Callable[[str, str], tuple[np.ndarray, np.ndarray]]

_ROUND = np.array([1, 2, 5, 10, 15, 20, 30])
_USUAL_PERIODS = np.concatenate([_ROUND, 60 * _ROUND, 3600 * np.array([1, 2, 4, 6, 8, 12, 24])])


def resample(rows: Rows, config: DataConfig) -> Rows:
    """A wide table, in which an empty cell is no reading."""

    def readings(part: str, name: str) -> tuple[np.ndarray, np.ndarray]:
        cells = rows.values[part][:, rows.names[part].index(name)]
        places = np.flatnonzero(~np.isnan(cells))
        return places, cells[places]

    return _resampled(rows, readings, config)


def _resampled(rows: Rows, readings: Readings, config: DataConfig) -> Rows:
    """A period's row has its first observations, and its mean actions and reward.

    An action of text, or of up to 20 whole numbers, takes its first. A slower column keeps its
    last reading until the next is overdue, and then leaves a gap; one that is logged on change
    keeps it throughout. `data.where` must hold for the whole period.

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
    result = replace(rows, values={}, unreadable={}, breaks=None)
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
        ends |= rows.flag("terminated", "truncated", "ended")[:-1]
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


def pivot(rows: Rows, config: DataConfig) -> Rows:
    """A long table, with a row for each reading. Its tags are what `data.columns` names."""
    if (clock := find_clock(rows, config)) is None:
        raise UserError(f"{rows.source}: name its column of times with data.columns.time=NAME.")
    clock.set_on(rows)
    passed, texts = np.ones(len(rows), dtype=bool), rows.texts.get(rows.names["value"][0])
    if "where" in rows.values:
        code_words(rows)
        refuse_none(rows, config, passed := holds(rows, config))
        rows.notes.append(f"data.where left out {counted(int((~passed).sum()), 'reading')}.")
        config = replace(config, where=None)
    codes, tags = code_ids(rows.ids.pop("tag"))
    settings = replace(config.columns, time=None, episode=None, tag=None, value=None)
    names = [*tags, *clock.names]
    parts = assign_parts(names, replace(config, columns=settings), rows.source)
    used = {name: names.index(name) for group in parts.values() for name in group}
    rows.notes.append("Each row is one reading, and the tags were made into columns.")
    if left := unused(tags, parts) + [name for name in rows.unused if name not in rows.clocks]:
        rows.notes.append(f"Not used: {listing(left)}.")

    wanted, timed = np.isin(codes, [*used.values()]) & passed, np.isfinite(clock.times)
    if (lost := wanted & ~timed).any():
        fault = f"row {rows.numbers[lost.argmax()]}: its time is missing or unreadable"
        if not config.drop_bad_rows:
            raise UserError(f"{rows.source}, {fault}. Correct it, or set data.drop_bad_rows=true.")
        rows.notes.append(f"Dropped {counted(int(lost.sum()), 'reading')}. The first is {fault}.")
    ids = np.zeros(len(rows), dtype=np.int8) if rows.episodes is None else rows.episodes
    order = np.flatnonzero(wanted & timed)
    order = order[np.lexsort((clock.times[order], ids[order]))]
    values, codes = rows.values["value"][order, 0], codes[order]
    rows = replace(rows, values={}, texts={}, unreadable={}, clocks={}, unused=[])
    rows.take(order)

    readings = {}
    for name, code in used.items():
        places = np.flatnonzero(codes == code)
        cells = values[places]
        if texts is not None:
            own = texts.reindex(order[places]).reset_index(drop=True).dropna()
            if len(own):
                code_column(rows, name, cells, own, rows.numbers[places])
        known = ~np.isnan(cells)
        readings[name] = places[known], cells[known]
        _refuse_mixed(rows, name, *readings[name])
    check_size(rows.source, max(len(cells) for _, cells in readings.values()), len(used))
    rows.names |= {part: tuple(group) for part, group in parts.items()}
    return _resampled(rows, lambda _, name: readings[name], config)


def _refuse_mixed(rows: Rows, name: str, places: np.ndarray, cells: np.ndarray) -> None:
    assert rows.times is not None
    clash = (np.diff(rows.times[places]) == 0) & (cells[1:] != cells[:-1])
    if rows.episodes is not None:
        clash &= np.diff(rows.episodes[places]) == 0
    # Two readings may share a second now and then, but not time after time.
    if (np.diff(np.flatnonzero(clash)) <= 2).sum() >= 3:
        first, second = rows.numbers[places[clash.argmax() :][:2]]
        raise UserError(
            f"{rows.source}: rows {first} and {second}, among others, give {name!r} two values at "
            "one time. If the clocks were put back, name the zone, as in "
            "data.timezone=Europe/Berlin. If they are from different systems, name the column "
            "that says which with data.columns.episode=NAME."
        )
