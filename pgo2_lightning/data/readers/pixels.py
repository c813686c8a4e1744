"""Logs of grey frames in D4RL's layout, read a row at a time and kept as bytes."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from pgo2_lightning.data.arranging import arrange
from pgo2_lightning.data.boundaries import find_boundaries
from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.frames import FrameStacks
from pgo2_lightning.data.limits import check_count, refusing_damage
from pgo2_lightning.data.pairing import pair_rows
from pgo2_lightning.data.readers.arrays import leaves, parts_of, read_arrays
from pgo2_lightning.data.readers.npz import members
from pgo2_lightning.data.rows import Rows, blocks
from pgo2_lightning.data.spaces import ActionSpace
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.data.validation import conform_actions
from pgo2_lightning.errors import UserError


def read_pixels(
    config: DataConfig, space: ActionSpace, shape: tuple[int, int, int], most_frames: int
) -> Transitions:
    """`config.path` holds single frames, or stacks of `shape`. The log's are `FrameStacks`."""
    path = Path(config.path or "").expanduser()
    zipped = path.suffix.lower() == ".npz"
    if not zipped and path.suffix.lower() not in (".hdf5", ".h5"):
        raise UserError(f"{path}: a log of frames must be an .hdf5, .h5 or .npz file.")
    if not path.is_file():
        raise UserError(f"{path} does not exist.")
    arrays: dict[str, Any]
    with refusing_damage(path, "a log of frames"), ExitStack() as opened:
        if zipped:
            arrays = opened.enter_context(members(path))
        else:
            arrays = leaves(opened.enter_context(h5py.File(path, "r")))
        key, following = _frame_arrays(arrays, config, str(path))
        stored: Any = arrays[key]
        depth = _stored_depth(stored, shape, f"{path}: {key!r}")
        rows = stored.shape[0]
        check_count(path, rows, most_frames, "frames")

        # Row numbers stand in for the frames, so that the usual rules find episodes and faults.
        numbered = {name: array for name, array in arrays.items() if name not in following}
        numbered[key] = np.arange(rows)
        config = replace(config, columns=replace(config.columns, next_observations=None))
        log = pair_rows(arrange(read_arrays(numbered, str(path), config), config), config, space)
        log = conform_actions(log, space)
        # A row of a compressed HDF5 dataset costs as much as all the rows of its chunks.
        stacks: Any = (
            stored if zipped else (s for block in blocks(rows, 2048) for s in stored[block])
        )
        try:
            frames, places = _unstack(stacks, (rows, depth, *shape[1:]), most_frames, path)
        except MemoryError as error:
            raise UserError(f"{path} does not fit in this machine's memory: {error}") from error
        if depth == 1:
            table = read_arrays(numbered, str(path), config)  # with the rows that pairing dropped
            places = _histories(table, config, shape[0])

    now, after = (
        numbers[:, 0].astype(int) for numbers in (log.observations, log.next_observations)
    )
    both = places[now], places[after]
    jumps = (both[0][:, 1:] != both[1][:, :-1]).any(1) & ~log.terminated
    if jumps.any():
        raise UserError(
            f"{path}, row {after[jumps][0]}: this stack does not continue the one before. "
            "Keep the rows in order, oldest frame first, and mark each episode's last row "
            "in 'terminals' or 'timeouts'."
        )
    stacks = [FrameStacks(frames, each) for each in both]
    notes = (*log.notes, *(f"Not used: {name!r}." for name in following))
    return replace(
        log, observations=stacks[0], next_observations=stacks[1], observation_names=(), notes=notes
    )


def _frame_arrays(arrays: dict[str, Any], config: DataConfig, source: str) -> tuple[str, list[str]]:
    """The name of the observations, and of any next observations, which only repeat them."""
    parts = parts_of(arrays, source, config)
    if config.reward is not None or config.resample is not None:
        raise UserError(f"{source}: data.reward and data.resample do not apply to images.")
    if len(parts["observations"]) > 1:
        raise UserError(
            f"{source} has several arrays of observations. Name the one that holds the frames "
            "with data.columns.observations=[NAME]."
        )
    return parts["observations"][0], parts.get("next_observations", [])


def _stored_depth(stored: Any, shape: tuple[int, int, int], name: str) -> int:
    frame = shape[1:]
    depths = {frame: 1, (1, *frame): 1, shape: shape[0]}
    if stored.shape[1:] not in depths:
        allowed = " or ".join(f"(N, {', '.join(map(str, each))})" for each in depths)
        raise UserError(f"{name} has shape {stored.shape}, but frames need {allowed}.")
    if stored.dtype != np.uint8:
        raise UserError(f"{name} holds {stored.dtype}, but frames must be uint8, from 0 to 255.")
    return depths[stored.shape[1:]]


def _unstack(
    stored: Iterable[np.ndarray], shape: tuple[int, ...], most: int, path: Path
) -> tuple[np.ndarray, np.ndarray]:
    """Each frame once, and each row's places among them. Row i's newest frame is frame i."""
    rows, depth, *frame = shape
    frames = np.empty((rows, *frame), np.uint8)
    places = np.empty((rows, depth), np.int64)
    older: list[np.ndarray] = []  # of the stacks that do not continue the row before
    before = frames[:0]
    for row, stack in enumerate(stack.reshape(depth, *frame) for stack in stored):
        if row and np.array_equal(stack[:-1], before[1:]):
            places[row, :-1] = places[row - 1, 1:]
        else:
            places[row, :-1] = rows + len(older) + np.arange(depth - 1)
            older.extend(stack[:-1].copy())
            check_count(path, rows + len(older), most, "frames or more")
        frames[row], places[row, -1], before = stack[-1], row, stack
    if older:
        frames.resize((rows + len(older), *frame), refcheck=False)  # in place, unlike concatenate
        frames[rows:] = older
    return frames, places


def _histories(table: Rows, config: DataConfig, depth: int) -> np.ndarray:
    """Each row's number after those before it. An episode's first stands in for earlier ones."""
    count, table = len(table), arrange(table, config)
    ends, rows = find_boundaries(table, config.columns), np.arange(len(table))
    begins = np.append(True, (ends.last | ends.closing)[:-1]) & ~ends.closing
    firsts = np.maximum.accumulate(np.where(begins, rows, 0))
    earlier = np.maximum(rows[:, None] + np.arange(1 - depth, 1), firsts[:, None])
    places = np.zeros((count, depth), dtype=np.int64)
    places[table.numbers] = table.numbers[earlier]
    return places
