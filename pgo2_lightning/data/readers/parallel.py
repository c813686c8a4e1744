"""The buffers of other RL libraries, which keep several environments side by side."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from pgo2_lightning.data.columns import FLAGS, Parts
from pgo2_lightning.data.limits import check_size
from pgo2_lightning.data.rows import Rows, counted


def unfolded(arrays: Mapping[str, Any], parts: Parts, source: str) -> tuple[Mapping[str, Any], int]:
    """A replay buffer's arrays with one row a step, and its environments; any other log as it is.

    Its (T, N, ...) or (N, T, ...) arrays become (N·T, ...).
    """
    used = {key: arrays[key] for keys in parts.values() for key in keys}
    ring = all(getattr(arrays.get(key), "shape", None) == () for key in ("pos", "full"))
    if not ring and not _is_parallel(used, parts):
        return arrays, 1
    shapes = [array.shape for array in used.values()]
    check_size(source, math.prod(shapes[0][:2]), sum(math.prod(shape[2:]) for shape in shapes))
    used = {key: np.asarray(array) for key, array in used.items()}
    if ring:  # what it holds, oldest first
        end, full = (int(np.asarray(arrays[key])) for key in ("pos", "full"))
        used = {key: np.roll(a, -end, axis=0) if full else a[:end] for key, a in used.items()}
    if not _is_parallel(used, parts):
        return used, 1
    seen = used[parts["observations"][0]]
    axis = _time_axis(seen, used[parts["actions"][0]])
    length, count = seen.shape[axis], seen.shape[1 - axis]
    for key, array in used.items():
        array = array.swapaxes(0, 1) if axis == 0 else array
        if array.shape[1] < length:  # the last observation stands alone
            blank = np.full_like(array[:, :1], np.nan, dtype=np.float32)
            array = np.concatenate([array, blank], axis=1)
        used[key] = array.reshape(count * length, *array.shape[2:])
    return used, count


def _is_parallel(used: Mapping[str, Any], parts: Parts) -> bool:
    """Whether what is one number a step has two axes, which all the other arrays share."""
    singles = [used[key] for part in ("reward", *FLAGS) for key in parts.get(part, ())]
    if not singles or len(shape := singles[0].shape) < 2 or shape[1] < 2:
        return False
    fits = shape[:2], (shape[0] + 1, shape[1]), (shape[0], shape[1] + 1)
    return all(array.shape[:2] in fits for array in used.values())


def mark_environments(rows: Rows, count: int) -> None:
    length, rows.clocks = len(rows) // count, {}
    rows.breaks = np.arange(len(rows)) % length == length - 1
    rows.locate = lambda row: f"environment {row // length}, step {row % length}"
    rows.notes.append(f"Read as {count:,} parallel environments of {counted(length, 'step')}.")
    # Gymnasium's vector environments spend the step after an end on the reset, and pay nothing.
    ended = rows.flag("terminated", "truncated") & ~rows.breaks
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
