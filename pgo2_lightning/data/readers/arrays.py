"""From named arrays or columns, which every format comes down to, to `Rows`."""

import json
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pgo2_lightning.data.columns import Parts, assign_parts, may_be_clock, unused
from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.limits import check_size
from pgo2_lightning.data.readers.cells import find_decimal_mark, read_cells, stated_mark
from pgo2_lightning.data.readers.parallel import mark_environments, unfolded
from pgo2_lightning.data.rows import GLANCE, Rows, blocks
from pgo2_lightning.errors import UserError

COLUMNS = "pgo2_columns"  # the HDF5 attribute in which `pgo2 collect` names a Dict's columns
NOT_NUMBERS = ("episode", "time", "tag")
_VECTORS = ("observations", "next_observations", "actions")

Arrays = Mapping[str, Any]  # NumPy arrays, HDF5 datasets or `StoredArray`s


@dataclass
class StoredArray:
    """An array whose size can be checked before it is read. Text may load as an Arrow array."""

    shape: tuple[int, ...]
    dtype: np.dtype
    load: Callable[[], Any]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self.load(), dtype)


def leaves(tree: Any, name: str = "") -> dict[str, Any]:
    """The arrays in nested dicts or HDF5 groups, in sorted key order, under names like `a/b`."""
    if not isinstance(tree, Mapping):
        return {name: tree}
    found: dict[str, Any] = {}
    for key in sorted(tree, key=_key_order):
        found |= leaves(tree[key], f"{name}/{key}" if name else str(key))
    return found


def _key_order(key: Any) -> tuple[int, str]:
    # Minari keeps a tuple as a group with the keys _index_0, _index_1 and so on.
    position = str(key).removeprefix("_index_")
    is_tuple = position != str(key) and position.isdecimal()
    return (int(position) if is_tuple else -1, str(key))


def column_names(name: str, shape: tuple[int, ...]) -> list[str]:
    width = math.prod(shape[1:])
    return [name] if width == 1 else [f"{name}_{index}" for index in range(width)]


def parts_of(arrays: Arrays, source: str, config: DataConfig) -> Parts:
    return assign_parts([key for key in arrays if _has_rows(arrays[key])], config, source)


def read_arrays(arrays: Arrays, source: str, config: DataConfig, *, owned: bool = False) -> Rows:
    """Arrays that are `owned` need no copy."""
    parts = parts_of(arrays, source, config)
    arrays, environments = unfolded(arrays, parts, source)
    rows = gather(arrays, parts, source, stated_mark(config.decimal), owned=owned)
    if environments > 1:
        mark_environments(rows, environments)
    return rows


def gather(
    arrays: Arrays,
    parts: Parts,
    source: str,
    mark: str | None,
    numbers: np.ndarray | None = None,
    owned: bool = False,
) -> Rows:
    """Each part's arrays side by side. Rows are numbered from 0, unless `numbers` are given."""
    length, steps = _check_shapes(arrays, parts, source)
    uses = [key for keys in parts.values() for key in keys]
    owned = owned and len(set(uses)) == len(uses) and length == steps
    rows = Rows(source, {}, {}, np.arange(length) if numbers is None else numbers)
    _set_aside(rows, arrays, parts, steps)
    for part, keys in parts.items():
        group = [arrays[key] for key in keys]
        if part == "time":
            continue
        rows.names[part] = tuple(name for key in keys for name in _names_of(key, arrays[key]))
        if part in NOT_NUMBERS:
            rows.ids[part] = _series(group[0]).reindex(range(length), method="ffill")
        elif owned and len(group) == 1 and group[0].dtype == np.float32:
            rows.values[part] = group[0].reshape(length, -1)
        else:
            fine = part == "where" and any(array.dtype != np.float32 for array in group)
            values = np.empty((length, len(rows.names[part])), float if fine else np.float32)
            values[steps:], rows.values[part] = np.nan, values
            edges = np.cumsum([math.prod(array.shape[1:]) for array in group])
            for key, target in zip(keys, np.split(values, edges[:-1], axis=1), strict=True):
                if key in rows.clocks and arrays[key].dtype.kind in "Mm":
                    target[:] = np.nan  # `data.where` reads the clock itself
                else:
                    _copy(arrays[key], target, key, rows, mark)
    actions = [arrays[key] for key in parts.get("actions", ())]
    rows.real_actions = any(len(array.shape) > 1 and array.dtype.kind in "fO" for array in actions)
    return rows


def _has_rows(array: Any) -> bool:
    return bool(getattr(array, "shape", None))


def _names_of(key: str, array: Any) -> list[str]:
    names = column_names(key, array.shape)
    stored = json.loads(getattr(array, "attrs", {}).get(COLUMNS, "[]"))
    return [f"{key}/{name}" for name in stored] if len(stored) == len(names) else names


def _opened(array: Any) -> Any:
    return array.load() if isinstance(array, StoredArray) else array


def _series(array: Any) -> pd.Series:
    if isinstance(cells := _opened(array), pa.Array):
        return cells.to_pandas()
    cells = np.asarray(cells).reshape(-1)
    if len(cells) and isinstance(cells[0], bytes):
        return pd.Series(map(_text, cells))
    return pd.Series(cells if cells.dtype.isnative else cells.astype(cells.dtype.newbyteorder()))


def _text(cell: Any) -> str:
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    return "" if cell is None else str(cell)


def _copy(array: Any, target: np.ndarray, key: str, rows: Rows, mark: str | None) -> None:
    if array.dtype.kind not in "biufOUS":
        raise UserError(f"{rows.source}: {key!r} holds {array.dtype} values, not real numbers.")
    names, cells = column_names(key, array.shape), _opened(array)
    if isinstance(cells, pa.Array):
        return _parse(cells, target[:, 0], key, rows, mark or ".")
    if array.dtype.kind in "biuf" or mark != ",":
        with suppress(
            *() if array.dtype.kind in "biuf" else (ValueError, TypeError, OverflowError)
        ):
            for block in blocks(len(cells), len(names)):
                with np.errstate(over="ignore"):
                    target[block] = cells[block].reshape(-1, len(names))
            return None
    for index, column in enumerate(np.asarray(cells).reshape(len(cells), -1).T):
        # A cell that is a number already has no decimal mark of its own.
        texts = pa.array(
            [
                _text(c) if isinstance(c, str) else _text(c).replace(".", mark or ".")
                for c in column
            ],
            pa.string(),
        )
        found = mark or find_decimal_mark({key: texts}, rows.numbers, ",", rows.source)
        _parse(texts, target[: len(texts), index], names[index], rows, found or ".")
    return None


def _parse(cells: pa.Array, target: np.ndarray, name: str, rows: Rows, mark: str) -> None:
    with np.errstate(over="ignore"):
        target[:], unreadable, words = read_cells(cells, mark)
    if len(words):
        rows.texts[name] = pc.utf8_trim_whitespace(cells.take(words)).to_pandas().set_axis(words)
    for place in unreadable[:1].tolist():
        fault = f"{cells[place].as_py()[:40]!r} is not a number"
        if not len(read_cells(cells[place : place + 1], "," if mark == "." else ".")[1]):
            fault += f" where the decimal mark is {mark!r} (data.decimal=point or comma)"
        rows.unreadable[int(rows.numbers[place]), name] = fault


def _check_shapes(arrays: Arrays, parts: Parts, source: str) -> tuple[int, int]:
    """The number of observations, and of steps: one fewer if the last observation stands alone."""
    width = {key: math.prod(arrays[key].shape[1:]) for keys in parts.values() for key in keys}
    widths = {part: sum(width[key] for key in keys) for part, keys in parts.items()}
    step_key = (parts.get("reward") or parts.get("actions") or parts["tag"])[0]
    steps = arrays[step_key].shape[0]
    length = arrays[parts.get("observations", [step_key])[0]].shape[0]
    if length != steps + 1 or "next_observations" in parts or not steps:
        length = steps
    check_size(source, length, sum(widths.values()), "tag" in parts)
    for part, keys in parts.items():
        for key in keys:
            shape = arrays[key].shape
            if shape[0] != (length if part == "observations" else steps):
                raise UserError(
                    f"{source}: {key!r} has {shape[0]:,} rows, but {step_key!r} has "
                    f"{steps:,}. Every array needs one row for each step."
                )
            if not width[key] or (width[key] > 1 and part not in _VECTORS):
                need = "at least" if part in _VECTORS else "exactly"
                raise UserError(
                    f"{source}: {key!r} has shape {shape}, but needs {need} one value a row."
                )
    if widths.get("next_observations") not in (None, widths.get("observations")):
        raise UserError(
            f"{source} has {widths['observations']} observation columns, but "
            f"{widths['next_observations']} for the next observation. "
            "Name one for each with data.columns.next_observations=[NAME,NAME]."
        )
    return length, steps


def _set_aside(rows: Rows, arrays: Arrays, parts: Parts, steps: int) -> None:
    """Keep what the other arrays may say about the order of the rows."""
    # D4RL files carry the simulator's state and the policy's weights, which nobody expects used.
    keys = [key for key in arrays if not key.startswith(("infos/", "metadata/"))]
    rows.unused, named = unused((k for k in keys if _has_rows(arrays[k])), parts), parts.get("time")
    for key in [*(named or ()), *rows.unused, *parts.get("where", ())]:
        array, stated = arrays[key], key in (named or ())
        single = array.shape[0] in (steps, len(rows)) and math.prod(array.shape[1:]) == 1
        if steps and single and (stated or may_be_clock(key) or array.dtype.kind not in "fcV"):
            with suppress(*() if stated else (UserError,)):  # pickled, or ragged
                cells = _series(array)
                if stated or (named is None and may_be_clock(key, cells[0])):
                    rows.clocks[key] = cells.reindex(range(len(rows)))
                elif key in rows.unused and pd.api.types.is_scalar(cells[0]):
                    rows.labels[key] = cells[:GLANCE].copy()
