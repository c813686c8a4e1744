"""Values that no system gave: a logger's code for a failed sensor, and lone spikes.

A spike is a brief value at least 20 times as far from the median as the rest of its column, and
further where the column has a heavy tail. A sparse reward looks the same, so it is kept if the
log accounts for it: see `_is_prize`.
"""

import numpy as np

from pgo2_lightning.data.boundaries import Boundaries
from pgo2_lightning.data.rows import Rows

_NINES = (999, 999.25, 999.9, 999.99, 9999, 9999.9, 9999.99, 99_999, 999_999, 9_999_999)
_INTEGER_LIMITS = (32_767, 32_768, 65_535, 2**31, 2**32)
_CODES = np.array([*_NINES, *_INTEGER_LIMITS], dtype=np.float32)
_MOST_COLUMNS = 1000  # more are an image
_SAMPLE = 10_000
_FAR = 20  # times as far from the median as any other value, in a column with no tail
_MANY = 20  # values, which are a distribution of their own
_LARGEST_PRIZE = 5e4  # beside other rewards: it may dwarf them, but people keep it short
_LARGEST_BONUS = 500  # times the other rewards' reach, for one that recurs in no particular state
_CHANCE = 0.01  # for each of two tests, that rows drawn at random are taken to share a state


def mark_wild_values(rows: Rows, ends: Boundaries) -> None:
    """Make each an unreadable cell, so that its row is a bad one."""
    terminated = rows.flag("terminated")
    # What follows the end is never used, and the end itself may bring any prize or penalty.
    exempt = {
        "observations": ends.closing,
        "next_observations": ends.closing | terminated,
        "reward": ends.closing | (terminated & ~terminated.all()),
    }
    for part in filter(rows.values.__contains__, exempt):
        values = rows.values[part]
        for column in _suspect_columns(values) if values.shape[1] <= _MOST_COLUMNS else ():
            places = np.flatnonzero(np.isfinite(values[:, column]) & ~exempt[part])
            cells = values[places, column].astype(np.float64)
            wild = logger_codes(cells)
            if part == "reward":
                wild[~wild] = _wild_rewards(cells[~wild], places[~wild], rows, ends.last)
            else:
                wild[~wild] = _spikes(cells[~wild])
            if wild.any():
                numbers = rows.numbers[places[wild]]
                first, *others = np.sort(numbers)[:10].tolist()
                also = f", as do rows {str(others)[1:-1]}" if others else ""
                rows.unreadable[first, rows.names[part][column]] = (
                    f"{cells[wild][numbers.argmin()]:.7g} looks like a fault{also}: the other "
                    f"values lie from {cells[~wild].min():.7g} to {cells[~wild].max():.7g} (if it "
                    "is real, set data.keep_outliers=true)"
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


def _gap(distances: np.ndarray, most: int) -> tuple[float, float]:
    """The least of the `most` greatest distances that a gap sets apart, and the widest gap."""
    ranked = np.sort(distances[distances > 0])
    counts = np.arange(1, min(most, len(ranked) - _MANY) + 1)
    nearest, edge = ranked[-counts], ranked[-counts - 1]
    tail = edge / ranked[(0.9 * (len(ranked) - counts - 1)).astype(int)]
    gaps = nearest / edge / tail**2
    return nearest[gaps > _FAR].min(initial=np.inf), gaps.max(initial=0)


def _spikes(cells: np.ndarray) -> np.ndarray:
    """At most one value in twenty, beyond a gap that the column's own tail does not explain."""
    distances = np.abs(cells - np.median(cells)) if len(cells) else cells
    least, gap = _gap(distances, max(len(cells) // 20, 1))
    wild = distances >= least
    # A state that lasts is an event, such as a change of setpoint, unless it is out of all scale.
    lasting = (wild[:-2] & wild[1:-1] & wild[2:]).sum() > wild.sum() / 4
    return wild & (not lasting or gap > 500 * _FAR)


def _wild_rewards(
    cells: np.ndarray, places: np.ndarray, rows: Rows, last: np.ndarray
) -> np.ndarray:
    """The spikes among the rewards of the rows `places`, less the prizes and penalties."""
    if len(cells) <= _MANY:
        return np.zeros(len(cells), dtype=bool)
    offsets = cells - (usual := np.median(cells))
    sizes = np.abs(offsets)
    # Rewards that mostly rest at one value have no spread, so that value, or 1, is their scale.
    unit = np.full(_MANY if (sizes == 0).mean() > 0.5 else 0, max(abs(usual), 1))
    wild = sizes >= _gap(np.append(sizes, unit), len(cells) // 20)[0]
    reach = np.append(sizes[~wild], unit).max()
    for side in (wild & (offsets > 0), wild & (offsets < 0)):
        ranked = np.flatnonzero(side)[np.argsort(sizes[side])]
        # Those of one order of size are judged together, and then those of one value, so that
        # prizes and glitches are not taken for each other.
        below, above = sizes[ranked[:-1]], sizes[ranked[1:]]
        for apart in (above > _FAR * below, above > below + 2 * reach):
            for group in np.split(ranked, np.flatnonzero(apart) + 1):
                if wild[group].any() and (
                    sizes[group].max() <= _LARGEST_PRIZE or np.count_nonzero(sizes) == len(group)
                ):
                    wild[group] = not _is_prize(sizes[group] / reach, places[group], rows, last)
    return wild


def _is_prize(sizes: np.ndarray, at: np.ndarray, rows: Rows, last: np.ndarray) -> bool:
    """It is frequent, recurs at one modest value, ends its episodes, or comes in like states.

    `sizes` are in units of the other rewards' reach.
    """
    recurs = len(at) > 1 and np.ptp(sizes) <= 2 and sizes.max() <= _LARGEST_BONUS
    if len(at) >= _MANY or recurs or (last[at].all() and last.mean() < 0.5):
        return True
    visits = at[~np.isin(at - 1, at)]  # neighbouring rows are alike whatever befell them
    others = np.arange(0, len(rows), len(rows) // _SAMPLE + 1)
    ours, theirs = _steps(rows, visits), _steps(rows, np.union1d(others, visits))
    # The chance that so many random rows lie as near each other in a column, or as far out.
    between = ((theirs >= ours.min(0)) & (theirs <= ours.max(0))).mean(0)
    centre, count = np.median(theirs, axis=0), len(visits)
    beyond = (np.abs(theirs - centre) >= np.abs(ours - centre).min(0)).mean(0)
    chances = np.minimum(count * between ** (count - 1), beyond**count)
    return bool(chances.min() * len(chances) < _CHANCE)


def _steps(rows: Rows, at: np.ndarray) -> np.ndarray:
    """What a reward may depend on: the observation, the action and the next observation."""
    now, after = rows.values["observations"], rows.values.get("next_observations")
    after = now[np.minimum(at + 1, len(rows) - 1)] if after is None else after[at]
    parts = [part[:, :_MOST_COLUMNS] for part in (now[at], rows.values["actions"][at], after)]
    return np.nan_to_num(np.hstack(parts, dtype=float), posinf=0, neginf=0)
