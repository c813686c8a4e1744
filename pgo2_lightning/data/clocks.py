"""Which column tells the time, and what it says."""

import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from pgo2_lightning.data.columns import DATE, may_be_clock
from pgo2_lightning.data.config import AS_LISTED, DataConfig
from pgo2_lightning.data.rows import Rows
from pgo2_lightning.errors import UserError

_TIME_OF_DAY = re.compile(r"\s*\d\d?:\d\d(:\d\d([.,]\d+)?)?\s*([ap]m)?\s*", re.IGNORECASE)
_OFFSET = re.compile(r":\d\d(\.\d+)? ?(Z|UTC|GMT|[+-]\d\d(:?\d\d)?)\s*$")
_ZONE_NAME = r" (?:[A-Z]{1,2}[SD]T|[CEMW]ET)$"  # which pandas does not read
_PACKED = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_DAY = 86_400
_JUMP = 300  # seconds; readings of different tags may be out of order by less


@dataclass
class Clock:
    names: tuple[str, ...]  # one column, or a date's and a time of day's
    times: np.ndarray  # float64, (N,); in seconds if they are dates; NaN where unreadable
    certain: bool  # otherwise it may be a duration or a due date, and has to behave like a clock
    dated: bool = False

    def set_on(self, rows: Rows) -> None:
        rows.times, rows.dated, rows.clock_names = self.times, self.dated, self.names


def find_clock(rows: Rows, config: DataConfig) -> Clock | None:
    """The finest of the columns that tell the time."""
    named = config.columns.time not in (None, AS_LISTED)
    found: dict[str, list[Clock]] = {"number": [], "date": [], "time of day": []}
    for name, cells in rows.clocks.items():
        kind, times = _read(cells, partial(_dates, rows, name, config.day_first))
        times = times.copy()  # pandas lends its own
        if np.isfinite(times).mean() > 0.5:
            certain = named or (kind != "number" and may_be_clock(name))
            found[kind].append(Clock((name,), times, certain, kind != "number"))
        elif named:
            raise UserError(
                f"{rows.source}: data.columns.time={name}, but most of that column is neither "
                "numbers nor dates such as 2026-03-02 06:00:00."
            )
    clocks = found["date"] + found["number"]
    for hours in found["time of day"]:
        clocks += [
            Clock(days.names + hours.names, days.times + hours.times, hours.certain, True)
            for days in found["date"]
            if not np.nansum(days.times % _DAY)
        ]
        clocks.append(Clock(hours.names, _past_midnight(hours.times), hours.certain, True))
    clock = max(clocks, key=_fineness, default=None) if len(clocks) != 1 else clocks[0]
    if clock is not None and clock.dated and config.timezone is not None:
        first = next(iter(rows.clocks[clock.names[-1]]))
        if not _OFFSET.search(str(first)):
            clock.times = _to_utc(clock.times, config.timezone)
    return clock


def longest_step(steps: np.ndarray) -> float:
    """Beyond this, a step between two rows is a gap. An irregular clock is allowed more."""
    usual = np.quantile(steps, 0.5, method="lower")
    jitter = np.median(np.abs(steps - usual))
    if usual < 0.005 and jitter > usual / 1000:
        return np.inf  # a wall clock beside a simulator, whose pauses skip nothing
    return float(usual + max(usual / 2, 20 * jitter))


def _fineness(clock: Clock) -> tuple[bool, int]:
    return clock.certain, len(np.unique(clock.times))


def _read(column: pd.Series, dates: Callable[[pd.Series], np.ndarray]) -> tuple[str, np.ndarray]:
    if column.dtype.kind == "m":
        return "number", column.dt.total_seconds().to_numpy(float)
    if column.dtype.kind == "M":
        return "date", _seconds(column)
    if pd.to_numeric(column[:100].astype(str), errors="coerce").notna().mean() > 0.5:
        numbers = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
        digits = f"{numbers[0]:.0f}"
        if digits.startswith("20") and len(digits) in _PACKED:
            texts = pd.Series(numbers).map("{:.0f}".format)
            if not np.isnan(packed := _seconds(texts, format=_PACKED[len(digits)])).any():
                return "date", packed
        # Spreadsheets count days from 1900: whole seconds, as fractions that never end.
        if 25_569 < np.nanmedian(numbers) < 73_050:
            seconds = (numbers - 25_569) * _DAY
            off = [np.nanmax(np.abs(one - one.round())) for one in (seconds, 1000 * numbers)]
            if off[0] < 0.05 < off[1]:
                return "date", seconds.round()
        return "number", np.where(np.isfinite(numbers), numbers, np.nan)
    texts = column.astype(str).str.strip()
    if texts[:100].str.contains(_ZONE_NAME).any():
        texts = texts.str.replace(_ZONE_NAME, "", regex=True)
    sample = [text for text in texts[:100].dropna() if text]
    if 2 * sum(bool(_TIME_OF_DAY.fullmatch(text)) for text in sample) > len(sample):
        return "time of day", dates("1970-01-01 " + texts)
    if 2 * sum(bool(DATE.search(text.lower())) for text in sample) > len(sample):
        return "date", dates(texts)
    return "date", np.full(len(texts), np.nan)


def _dates(rows: Rows, name: str, day_first: bool | None, texts: pd.Series) -> np.ndarray:
    """02/03 is read the way that leaves the fewest unreadable dates, and then the fewest gaps."""
    standard = _seconds(texts, format="ISO8601")
    orders = (False,) if np.isfinite(standard).mean() > 0.5 else (False, True)
    readings = {order: standard.copy() for order in orders}
    for layout in (None, "mixed"):  # the first cell's, which is fast; then each cell's own
        for order, times in readings.items():
            if (left := np.isnan(times)).any():
                times[left] = _seconds(texts[left], format=layout, dayfirst=order)
        fewest = min(np.isnan(times).sum() for times in readings.values())
        readings = {
            key: times for key, times in readings.items() if np.isnan(times).sum() == fewest
        }
    if len(orders) > 1 and day_first is not None:
        if day_first not in readings:
            raise UserError(
                f"{rows.source}: the dates in column {name!r} do not fit "
                f"data.day_first={str(day_first).lower()}."
            )
        return readings[day_first]
    if len(readings) == 1 or np.array_equal(readings[False], readings[True], equal_nan=True):
        return next(iter(readings.values()))
    return _likelier(rows, name, texts, readings)


def _likelier(
    rows: Rows, name: str, texts: pd.Series, readings: dict[bool, np.ndarray]
) -> np.ndarray:
    """Dates that can be read both ways are refused if the choice would change the transitions."""
    place = int((np.abs(readings[True] - readings[False]) > 0).argmax())
    text, gaps, ranks, spans = texts.iloc[place], {}, {}, {}
    for order, times in readings.items():
        moments, ranks[order] = np.unique(times[np.isfinite(times)], return_inverse=True)
        steps = np.diff(moments)
        gaps[order] = np.flatnonzero(steps > longest_step(steps)) if len(steps) else steps
        spans[order] = steps.sum()
    same = np.array_equal(ranks[True], ranks[False]) and np.array_equal(gaps[True], gaps[False])
    if not same and len(gaps[True]) == len(gaps[False]):
        raise UserError(
            f"{rows.source}, row {rows.numbers[place]}, column {name!r}: {text!r} could have the "
            "day or the month first, and the order of the rows depends on which. Say which with "
            "data.day_first=true or data.day_first=false."
        )
    usual = not text.lower().endswith(("am", "pm"))
    order = min((usual, not usual), key=lambda order: (len(gaps[order]), spans[order]))
    rows.notes.append(
        f"{text!r} was read with the {'day' if order else 'month'} first. If that is wrong, set "
        f"data.day_first={str(not order).lower()}."
    )
    return readings[order]


def _seconds(cells: pd.Series, **options: Any) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):  # about the layout that it guessed
        dates = pd.to_datetime(cells, utc=True, errors="coerce", **options)
    return (dates - pd.Timestamp(0, tz="UTC").as_unit("s")).dt.total_seconds().to_numpy(float)


def _past_midnight(times: np.ndarray) -> np.ndarray:
    """Times of day that go on rising, or falling, from one day to the next."""
    known = np.isfinite(times)
    directions = np.sign(np.diff(times[known]))
    if abs(directions.sum()) > np.abs(directions).sum() / 2:
        times = times.copy()
        times[known] = np.unwrap(times[known], period=_DAY)
    return times


def _to_utc(times: np.ndarray, zone: str) -> np.ndarray:
    """Seconds on the zone's clocks, in the file's order. One that they never showed is NaN."""
    try:
        known = ZoneInfo(zone)
    except (LookupError, ValueError, OSError) as error:
        raise UserError(f"data.timezone must be a name such as Europe/Berlin: {zone!r}.") from error
    minutes = np.floor(times / 60) * 60
    shown = pd.DatetimeIndex(pd.to_datetime(minutes, unit="s", errors="coerce"))
    epoch = pd.Timestamp(0, tz="UTC")
    summer, winter = (
        (shown.tz_localize(known, ambiguous=np.full(len(times), dst), nonexistent="NaT") - epoch)
        .total_seconds()
        .to_numpy(float)
        for dst in (True, False)
    )
    early, late = np.minimum(summer, winter), np.maximum(summer, winter)
    # An hour that came twice: the file's order says which pass a row belongs to.
    twice = np.flatnonzero(early < late)
    falling = np.nansum(np.sign(np.diff(times))) < 0
    for run in np.split(twice, np.flatnonzero(np.diff(twice) > 1) + 1):
        run = run[::-1] if falling else run
        steps = np.diff(times[run])
        turns = np.flatnonzero(steps < -_JUMP if steps.any() else steps == 0)
        if len(turns):
            second = run[turns[len(turns) // 2] + 1 :]
            early[second] = late[second]
    return early + (times - minutes)
