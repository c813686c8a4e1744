"""Readings that no system gave: a logger's code for a failed sensor, and lone spikes."""

import numpy as np

from pgo2_lightning.data.rows import Rows

_NINES = (999, 999.25, 999.9, 999.99, 9999, 9999.9, 9999.99, 99_999, 999_999, 9_999_999)
_INTEGER_LIMITS = (32_767, 32_768, 65_535, 2**31, 2**32)
_CODES = np.array([*_NINES, *_INTEGER_LIMITS], dtype=np.float32)
_MOST_COLUMNS = 1000  # more are an image
_LARGEST_BONUS = 5e4  # a prize or a penalty may dwarf the running cost, but people keep it short
_SAMPLE = 10_000
_FAR = 20  # times as far from the median as any other value, in a column with no tail


def mark_wild_values(rows: Rows, closing: np.ndarray) -> None:
    """Make each an unreadable cell, so that its row is a bad one."""
    terminated = rows.flag("terminated")
    # What follows the end is never used, and the end itself may bring any prize or penalty.
    exempt = {
        "observations": closing,
        "next_observations": closing | terminated,
        "reward": closing | (terminated & ~terminated.all()),
    }
    for part in exempt.keys() & rows.values.keys():
        values = rows.values[part]
        for column in _suspect_columns(values) if values.shape[1] <= _MOST_COLUMNS else ():
            places = np.flatnonzero(np.isfinite(values[:, column]) & ~exempt[part])
            cells = values[places, column].astype(np.float64)
            wild = logger_codes(cells)
            wild[~wild] = _spikes(cells[~wild], _LARGEST_BONUS if part == "reward" else 0)
            if wild.any():
                first = np.flatnonzero(wild)[rows.numbers[places[wild]].argmin()]
                rows.unreadable[int(rows.numbers[places[first]]), rows.names[part][column]] = (
                    f"{cells[first]:.7g} looks like a fault, as the other values lie from "
                    f"{cells[~wild].min():.7g} to {cells[~wild].max():.7g} (if it is real, set "
                    "data.keep_outliers=true)"
                )
                values[places[wild], column] = np.inf


def _suspect_columns(values: np.ndarray) -> np.ndarray:
    sample = np.nan_to_num(values[:: len(values) // _SAMPLE + 1]).astype(np.float64)
    low, high = np.quantile(sample, [0.25, 0.75], axis=0)
    ends = np.array([np.fmin.reduce(values), np.fmax.reduce(values)], dtype=np.float64)
    far = np.maximum(low - ends[0], ends[1] - high) > _FAR / 4 * (high - low)
    return np.flatnonzero(far | np.isin(np.abs(ends), _CODES).any(axis=0))


def logger_codes(cells: np.ndarray) -> np.ndarray:
    """Values such as −999 that lie further from all the others than those do from each other."""
    coded = np.isin(np.abs(cells), _CODES)
    others = cells[~coded]
    if not coded.any() or len(others) < 10 or not np.ptp(others):
        return np.zeros_like(coded)
    low, high = np.quantile(others, [0.001, 0.999], method="nearest")
    # Nothing may lie between, or it could be the tail of the column.
    reach = np.where(cells < low, others.min() - cells, cells - others.max())
    return coded & (reach > (high - low) / 2)


def _spikes(cells: np.ndarray, least: float) -> np.ndarray:
    """At most one value in twenty, beyond a gap that the column's own tail does not explain."""
    distances = np.abs(cells - np.median(cells)) if len(cells) else cells
    ranked = np.sort(distances[distances > 0])
    counts = np.arange(1, min(max(len(cells) // 20, 1), len(ranked) - 20) + 1)
    if not len(counts):
        return np.zeros(len(cells), dtype=bool)
    nearest, edge = ranked[-counts], ranked[-counts - 1]
    tail = edge / ranked[(0.9 * (len(ranked) - counts - 1)).astype(int)]
    gaps = nearest / edge / tail**2
    faulty = (gaps > _FAR) & (nearest > least)
    wild = distances >= nearest[faulty].min(initial=np.inf)
    # A state that lasts is an event, such as a change of setpoint, unless it is out of all scale.
    lasting = (wild[:-2] & wild[1:-1] & wild[2:]).sum() > wild.sum() / 4
    # A reward has no such state, and is set apart by `least` already.
    return wild & (not lasting or least > 0 or gaps.max() > 500 * _FAR)
