"""Resets that no flag or id marks, told from the jumps that a running system makes."""

import numpy as np

from pgo2_lightning.data.rows import Rows, blocks, counted

_SAMPLE = 20_000
_MOST_COLUMNS = 1000


def find_resets(rows: Rows, usable: np.ndarray) -> np.ndarray:
    """The rows before jumps that come at a fixed period, or that all land in one place."""
    values, resets = rows.values["observations"], np.zeros(len(rows), dtype=bool)
    steps = usable[:-1] & usable[1:]
    sample = np.flatnonzero(steps[:_SAMPLE])
    if len(sample) < 50 or values.shape[1] > _MOST_COLUMNS:
        return resets
    moves = np.abs(values[sample + 1].astype(np.float64) - values[sample])
    low, middle, usual = np.quantile(moves, [0.1, 0.5, 0.9], axis=0)
    # A setpoint rests between its jumps, and the hour of the day always moves by as much.
    moving = (middle > 0) & (usual > 1.01 * low)
    if not moving.any():
        return resets
    spread = values[sample][:, moving].std(axis=0, dtype=np.float64)
    for block in blocks(len(steps), values.shape[1]):
        with np.errstate(invalid="ignore", over="ignore"):
            moved = np.abs(values[1:][block] - values[:-1][block])[:, moving]
        resets[block] = steps[block] & (moved > np.maximum(5 * usual[moving], spread)).any(axis=1)
    jumps = np.flatnonzero(resets)
    if len(jumps) < 4:
        return np.zeros_like(resets)
    period = np.gcd.reduce(jumps + 1)
    landings = values[jumps + 1][:, moving].std(axis=0, dtype=np.float64)
    if period >= 10 and len(jumps) * period > len(rows) / 5:
        resets[period - 1 : -1 : period] = True
    elif len(spread) < 2 or (landings > spread / 2).any():
        return np.zeros_like(resets)
    rows.notes.append(
        f"{counted(int(resets.sum()), 'reset')} inferred where the observation jumps (first after "
        f"row {rows.numbers[resets.argmax()]}). Episode ids would say so (data.columns.episode)."
    )
    return resets
