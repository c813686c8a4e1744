"""Putting rows in time order, once each, and marking where time breaks off."""

from contextlib import suppress

import numpy as np

from pgo2_lightning.data.clocks import Clock, find_clock, longest_step
from pgo2_lightning.data.columns import listing
from pgo2_lightning.data.config import AS_LISTED, DataConfig
from pgo2_lightning.data.disorder import refuse_interleaved
from pgo2_lightning.data.rows import GLANCE, Rows, counted
from pgo2_lightning.data.selection import holds, refuse_none
from pgo2_lightning.errors import UserError

_FEW = 0.1  # of the rows


def order_rows(rows: Rows, config: DataConfig) -> None:
    _fill_ids(rows)
    if rows.flag("terminated").all():
        with suppress(UserError):  # a bandit's times only date its rows
            if (clock := find_clock(rows, config)) is not None and clock.certain:
                clock.set_on(rows)
    elif config.columns.time != AS_LISTED:
        _order_by_clock(rows, find_clock(rows, config), config)
    rows.clocks = {}
    _group_episodes(rows, config.interleaved)


def _group_episodes(rows: Rows, interleaved: bool) -> None:
    """Bring each episode's rows together if asked to; otherwise an id that returns is a new one."""
    if rows.episodes is None:
        if interleaved:
            raise UserError(
                f"{rows.source}: data.interleaved=true needs episode ids. "
                "Name their column with data.columns.episode=NAME."
            )
        return
    if interleaved:
        if (rows.episodes < 0).any():
            # Dropping the row would join its neighbours across a gap that nobody can place.
            raise UserError(
                f"{rows.source}, row {rows.numbers[rows.episodes.argmin()]}, column "
                f"{rows.names['episode'][0]!r}: with data.interleaved=true every row needs an id."
            )
        rows.take(np.argsort(rows.episodes, kind="stable"))
        return
    known = np.flatnonzero(rows.episodes >= 0)
    starts = known[np.diff(rows.episodes[known], prepend=-1) != 0]
    returns = np.delete(starts, np.unique(rows.episodes[starts], return_index=True)[1])
    if not len(returns) or rows.flag("terminated").all():
        return
    finding = f"row {rows.numbers[returns[0]]} returns to an earlier episode id"
    remedy = "If episodes ran side by side, each in time order, set data.interleaved=true."
    if "next_observations" not in rows.values and 2 * len(starts) > len(rows):
        raise UserError(
            f"{rows.source}: {finding}, and most rows are followed by another episode's, so "
            f"their next observations are unknown. {remedy}"
        )
    rows.notes.append(f"The {finding}, and was read as the start of a new episode. {remedy}")


def _order_by_clock(rows: Rows, clock: Clock | None, config: DataConfig) -> None:
    if clock is not None:
        _fill_unreadable(rows, clock)
        clock.set_on(rows)
        if config.where is not None and rows.episodes is None:
            _drop_other_systems(rows, clock, config)
    stepping = "next_observations" not in rows.values
    # Where most cells are empty, tags are read at their own rates and take turns.
    if stepping and np.isnan(rows.values["observations"][:GLANCE]).any(axis=1).mean() < _FEW:
        refuse_interleaved(rows)
    if clock is None or not _follow(rows, clock, config.interleaved):
        rows.times = None
        return
    rows.unused = [name for name in rows.unused if name not in clock.names]
    if stepping and config.resample is None:
        _mark_breaks(rows, clock)


def _fill_ids(rows: Rows) -> None:
    """An id that is written once, on its episode's first row, is that of the rows below."""
    if rows.episodes is None or not (known := rows.episodes >= 0)[0]:
        return
    if known.mean() < 0.5 and not (known[1:] & (np.diff(rows.episodes) == 0)).any():
        rows.episodes = rows.episodes[known][np.cumsum(known) - 1]
        rows.notes.append("Each episode's id was taken from its first row.")


def _drop_other_systems(rows: Rows, clock: Clock, config: DataConfig) -> None:
    """An unwanted row at the very time of a wanted one lies between no two of them."""
    wanted = holds(rows, config)
    if config.resample is None:
        refuse_none(rows, config, wanted)
    others = ~wanted & np.isin(clock.times, clock.times[wanted])
    if others.any() and len(np.unique(clock.times[wanted])) == wanted.sum():
        rows.notes.append(f"data.where left out another system's {counted(others.sum(), 'row')}.")
        rows.take(np.flatnonzero(~others))
        clock.times, rows.labels = clock.times[~others], {}


def _fill_unreadable(rows: Rows, clock: Clock) -> None:
    """In an ordered file a row's place gives its time. In any other, the row is a bad one."""
    known = np.isfinite(clock.times)
    if known.all():
        return
    steps, places = np.diff(clock.times[known]), np.arange(len(rows))
    if direction := _direction(steps):
        times, read = clock.times[::direction], known[::direction]
        before = np.maximum.accumulate(np.where(read, places, read.argmax()))
        onward = times[before] + (places - before) * np.median(np.abs(steps))
        between = np.interp(places, places[read], times[read])
        # The following row may begin another episode, on a clock that starts again.
        times[:] = np.where(between > times[before], np.minimum(between, onward), onward)
        return
    clock.times = np.where(known, clock.times, clock.times[known].max() + 1 + places)
    if clock.certain:
        rows.values["observations"][~known] = np.inf
        fault = f"its time, in column {listing(clock.names)}, is missing or unreadable"
        rows.unreadable[int(rows.numbers[known.argmin()]), ""] = fault


def _follow(rows: Rows, clock: Clock, interleaved: bool) -> bool:
    """False if the column turns out not to order the rows, which are then left alone."""
    times, order = clock.times, np.arange(len(rows))
    ids = np.zeros(len(rows), dtype=np.int64) if rows.episodes is None else rows.episodes
    if interleaved or 2 * np.count_nonzero(np.diff(ids)) >= len(rows) - 1:
        order = _by_episode(ids, times, order)
    notes = []
    if not (_steps(times, ids, order) > 0).all():
        order = _without_copies(rows, clock, ids, order)
        if copies := len(rows) - len(order):
            notes.append(f"Dropped {counted(copies, 'row')} that repeated an earlier one.")
        if (in_time := _in_time(rows, clock, ids, order)) is None:
            return False
        order = in_time
    if (np.diff(order) < 0).any():
        notes.append(f"The rows were put in the order of {listing(clock.names)}.")
    if notes:
        rows.take(order)
    rows.notes += notes
    rows.breaks = None  # the times now say whether one file runs on from another
    return True


def _in_time(rows: Rows, clock: Clock, ids: np.ndarray, order: np.ndarray) -> np.ndarray | None:
    by_time = _by_episode(ids, clock.times, order[np.argsort(clock.times[order], kind="stable")])
    listed, steps = _steps(clock.times, ids, order), _steps(clock.times, ids, by_time)
    direction = _direction(listed)
    if not listed.any():
        return None
    if direction:
        # Sorting would shuffle together runs that cover the same times, as when a clock restarts.
        own = np.quantile(np.abs(listed[listed * direction > 0]), 0.25)
        apart = steps.all() and np.quantile(steps, 0.25) > 0.75 * own
        if not clock.certain and (listed == 0).mean() > _FEW:
            return None
        return by_time if apart else order[::direction]
    if steps.all():
        regular = (np.abs(steps / np.median(steps) - 1) < 0.25).mean() > 0.75
        return by_time if clock.certain or regular else None
    if not clock.certain or "next_observations" in rows.values:
        return None
    tied = (np.diff(clock.times[by_time]) == 0) & (np.diff(ids[by_time]) == 0)
    first, second = rows.numbers[by_time[tied.argmax() :][:2]]
    raise UserError(
        f"{rows.source}: the rows are not in the order of {listing(clock.names)}, and cannot be "
        f"sorted: rows {first} and {second} differ but have the same time. If they are from "
        "different systems, name the column that says which with data.columns.episode=NAME. If "
        f"the file's own order is right, set data.columns.time={AS_LISTED}."
    )


def _steps(times: np.ndarray, ids: np.ndarray, order: np.ndarray) -> np.ndarray:
    return np.diff(times[order])[np.diff(ids[order]) == 0]


def _direction(steps: np.ndarray) -> int:
    """1 if three in four of the steps that move go forwards, −1 if backwards, else 0."""
    lead = np.sign(steps).sum()
    return int(np.sign(lead)) if 2 * abs(lead) >= np.count_nonzero(steps) else 0


def _by_episode(ids: np.ndarray, times: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Each episode's rows together, still in that order, and the earliest episode first."""
    codes = np.unique(ids[order], return_inverse=True)[1]
    starts = np.full(codes.max() + 1, np.inf)
    np.minimum.at(starts, codes, times[order])
    return order[np.lexsort((codes, starts[codes]))]


def _without_copies(rows: Rows, clock: Clock, ids: np.ndarray, order: np.ndarray) -> np.ndarray:
    by_time = order[np.lexsort((clock.times[order], ids[order]))]
    tied = (np.diff(clock.times[by_time]) == 0) & (np.diff(ids[by_time]) == 0)
    shared = np.append(tied, False) | np.append(False, tied)
    if not shared.any():
        return order
    suspects, moment = by_time[shared], np.append(0, np.cumsum(~tied))[shared]
    used = [values for part, values in rows.values.items() if part != "where"]
    cells = [values[suspects].view(np.int32) for values in used]  # NaN equals NaN
    firsts = np.unique(np.column_stack([moment, *cells]), axis=0, return_index=True)[1]
    copies = np.delete(suspects, firsts)
    # Where a count of steps restarts, equal rows are different episodes that went the same way.
    restarts = tied.sum() - len(copies) > _FEW * (len(order) - len(copies))
    if restarts or (not clock.certain and 2 * len(copies) > len(order)):
        return order
    return order[~np.isin(order, copies)]


def _mark_breaks(rows: Rows, clock: Clock) -> None:
    assert rows.times is not None
    steps, within = np.diff(rows.times), ~rows.flag("terminated", "truncated")[:-1]
    if rows.episodes is not None:
        within &= np.diff(rows.episodes) == 0
    if not (forwards := steps[within & (steps > 0)]).size:
        return
    breaks = (steps < 0) | (steps > longest_step(forwards))
    if (steps[within] == 0).mean() < _FEW:  # or else the clock is coarser than the rows
        breaks |= steps == 0
    # A final observation, which has no reward, often repeats the last step's time.
    breaks &= (steps != 0) | ~np.isnan(rows.values["reward"][1:, 0])
    rows.breaks = np.append(breaks & within, False)
    if rows.breaks.any():
        rows.notes.append(
            f"{listing(clock.names)} skips or goes back after "
            f"{counted(int(rows.breaks.sum()), 'row')} (first after row "
            f"{rows.numbers[rows.breaks.argmax()]}). No transition spans such a gap."
        )
