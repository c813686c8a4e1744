"""The buffers of other RL libraries, which keep several environments side by side."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pgo2_lightning.data.columns import FLAGS
from pgo2_lightning.data.rows import Rows, counted

Used = dict[str, dict[str, Any]]  # part to key to array


def is_parallel(used: Used) -> bool:
    """Whether what is one number a step has two axes, which all the other arrays share."""
    singles = [array for part in ("reward", *FLAGS) for array in used.get(part, {}).values()]
    if not singles or len(shape := singles[0].shape) < 2 or shape[1] < 2:
        return False
    fits = shape[:2], (shape[0] + 1, shape[1]), (shape[0], shape[1] + 1)
    return all(array.shape[:2] in fits for group in used.values() for array in group.values())


def filled(arrays: Mapping[str, Any], position: int, full: bool) -> dict[str, np.ndarray]:
    """What a ring buffer holds, oldest first."""
    return {
        key: np.roll(array, -position, axis=0) if full else array[:position]
        for key, array in arrays.items()
    }


def one_after_another(used: Used) -> tuple[Used, int]:
    """(T, N, ...) or (N, T, ...) arrays as (N·T, ...), and N."""
    seen = next(iter(used["observations"].values()))
    axis = _time_axis(seen, next(iter(used["actions"].values())))
    length, count = seen.shape[axis], seen.shape[1 - axis]

    def joined(array: np.ndarray) -> np.ndarray:
        array = array.swapaxes(0, 1) if axis == 0 else array
        if array.shape[1] < length:  # the last observation stands alone
            blank = np.full_like(array[:, :1], np.nan, dtype=np.float32)
            array = np.concatenate([array, blank], axis=1)
        return array.reshape(count * length, *array.shape[2:])

    return {part: {k: joined(a) for k, a in group.items()} for part, group in used.items()}, count


def mark_environments(rows: Rows, count: int) -> None:
    length = len(rows) // count
    rows.breaks = np.arange(len(rows)) % length == length - 1
    rows.locate = lambda row: f"environment {row // length}, step {row % length}"
    rows.notes.append(f"Read as {count:,} parallel environments of {counted(length, 'step')}.")
    # Gymnasium's vector environments spend the step after an end on the reset, and pay nothing.
    ended = (rows.flag("terminated") | rows.flag("truncated")) & ~rows.breaks
    resets, rewards = np.flatnonzero(ended) + 1, rows.values.get("reward")
    if rewards is None or not len(resets) or np.nan_to_num(rewards[resets]).any():
        return
    if (following := rows.values.get("next_observations")) is not None:
        idle = (following[resets - 1] == rows.values["observations"][resets]).all()
    else:
        idle = np.mean(np.delete(rewards, resets) == 0) ** len(resets) < 0.001
    if idle:
        rows.values["actions"][resets] = rewards[resets] = np.nan


def _time_axis(observations: np.ndarray, actions: np.ndarray) -> int:
    """The one with an observation more, or along which observations move less, or the longer."""
    for axis in (0, 1):
        if observations.shape[axis] > actions.shape[axis]:
            return axis
    corner = observations[:200, :200]
    if corner.dtype.kind in "biuf" and min(corner.shape[:2]) > 1:
        down, across = (np.nanmean(np.abs(np.diff(corner * 1.0, axis=axis))) for axis in (0, 1))
        if min(down, across) < 0.7 * max(down, across):
            return int(across < down)
    return int(observations.shape[1] > observations.shape[0])
