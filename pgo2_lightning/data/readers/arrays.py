"""Named arrays: a dict from Python, and the content of flat HDF5 and NPZ files."""

import json
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from pgo2_lightning.data.clocks import may_be_clock
from pgo2_lightning.data.columns import Parts, assign_parts, unused
from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.limits import check_size
from pgo2_lightning.data.readers.parallel import (
    Used,
    filled,
    is_parallel,
    mark_environments,
    one_after_another,
)
from pgo2_lightning.data.rows import GLANCE, Rows, blocks
from pgo2_lightning.errors import UserError

COLUMNS = "pgo2_columns"  # the HDF5 attribute in which `pgo2 collect` names a Dict's columns
_VECTORS = ("observations", "next_observations", "actions")
_MOST_SPARE = 16  # unused columns of whole numbers or text that are read for what they may tell


@dataclass
class StoredArray:
    """An array whose size can be checked before it is read."""

    shape: tuple[int, ...]
    dtype: np.dtype
    load: Callable[[], np.ndarray]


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


def read_dict(content: Mapping[str, Any], config: DataConfig) -> Rows:
    source = "The dict of arrays"
    arrays = {}
    for key, value in content.items():
        if isinstance(value, list | tuple) and value and isinstance(value[0], Mapping):
            steps = [leaves(step, str(key)) for step in value]
            found = {name: [step.get(name) for step in steps] for name in steps[0]}
        else:
            found = leaves(value, str(key))
        for name, leaf in found.items():
            try:
                arrays[name] = np.asarray(leaf)
            except ValueError:
                arrays[name] = stack_cells(leaf, leaf[0])
    return read_arrays(arrays, source, config)


def stack_cells(cells: Any, first: Any) -> np.ndarray:
    """One row for each cell. A cell of another shape than `first` becomes a bad row."""
    with suppress(ValueError):
        return np.array(list(cells))
    shape = np.array(first, dtype=object).shape
    stacked = np.full((len(cells), *shape), None, dtype=object)
    for index, cell in enumerate(cells):
        if cell is not None:
            fits = np.array(cell, dtype=object).shape == shape
            stacked[index] = cell if fits else "a list of another length"
    return stacked


def read_arrays(
    arrays: Mapping[str, Any], source: str, config: DataConfig, *, owned: bool = False
) -> Rows:
    """Copy NumPy arrays, HDF5 datasets or `StoredArray`s. Those `owned` need no copy."""
    keys = [key for key, array in arrays.items() if getattr(array, "shape", None)]
    parts = assign_parts(keys, config, source)
    used = {part: {keys[index]: arrays[keys[index]] for index in parts[part]} for part in parts}
    if "tag" in parts:
        return _read_long(arrays, keys, parts, source)
    used, environments = _unfolded(used, arrays, source)
    length, steps = _check_shapes(used, source)
    uses = [keys[index] for indices in parts.values() for index in indices]
    owned = owned and len(set(uses)) == len(uses) and length == steps

    rows = Rows(source, {}, {}, np.arange(length))
    if not environments:
        _set_aside(rows, arrays, keys, parts, steps)
    used.pop("time", None)
    _read_tested(rows, used.pop("where", {}), [keys[index] for index in parts.get("where", ())])
    for part, group in used.items():
        rows.names[part] = tuple(
            name for key, array in group.items() for name in _names_of(key, array)
        )
        shape = (length, len(rows.names[part]))
        first = next(iter(group.values()))
        if part == "episode":
            codes, rows.ids = _episode_codes(np.asarray(_opened(first)[:]).reshape(-1))
            rows.episodes = np.append(codes, codes[-1:]) if length > steps else codes
        elif owned and len(group) == 1 and first.dtype == np.float32:
            rows.values[part] = first.reshape(shape)
        else:
            rows.values[part] = np.empty(shape, dtype=np.float32)
            rows.values[part][steps:] = np.nan
            offset = 0
            for key, array in group.items():
                width = math.prod(array.shape[1:])
                _copy(_opened(array), rows.values[part][:, offset : offset + width], key, rows)
                offset += width
    rows.real_actions = any(
        len(array.shape) > 1 and array.dtype.kind in "fO" for array in used["actions"].values()
    )
    if environments > 1:
        mark_environments(rows, environments)
    return rows


def _unfolded(used: Used, arrays: Mapping[str, Any], source: str) -> tuple[Used, int]:
    """A replay buffer's arrays with one row a step, and its environments; 0 for any other log."""
    ring = all(getattr(arrays.get(key), "shape", None) == () for key in ("pos", "full"))
    if not ring and not is_parallel(used):
        return used, 0
    shapes = [array.shape for group in used.values() for array in group.values()]
    check_size(source, math.prod(shapes[0][:2]), sum(math.prod(shape[2:]) for shape in shapes))
    used = {part: {k: np.asarray(_opened(a)) for k, a in g.items()} for part, g in used.items()}
    if ring:
        position, full = (int(_opened(arrays[key])[()]) for key in ("pos", "full"))
        used = {part: filled(group, position, bool(full)) for part, group in used.items()}
    return one_after_another(used) if is_parallel(used) else (used, 1)


def _read_tested(rows: Rows, arrays: Mapping[str, Any], keys: list[str]) -> None:
    """The columns of `data.where`, at their own precision."""
    for key in keys:
        rows.names["where"], kind = tuple(keys), arrays[key].dtype
        cells = np.full((len(rows), 1), np.nan, kind if kind.kind == "f" else float)
        if key not in rows.clocks or kind.kind in "iuf":
            _copy(_opened(arrays[key]), cells, key, rows)
        rows.tested[key] = cells[:, 0]


def _read_long(arrays: Mapping[str, Any], keys: list[str], parts: Parts, source: str) -> Rows:
    import pandas as pd

    names: dict[str, tuple[str, ...]] = {part: (keys[at[0]],) for part, at in parts.items()}
    (tag,), (value,) = names["tag"], names["value"]
    length = arrays[tag].shape[0]
    check_size(source, length, 1, long=True)
    for (key,) in names.values():
        if arrays[key].shape != (length,):
            raise UserError(f"{source}: {key!r} needs one value for each of {length:,} readings.")
    rows = Rows(source, {"value": np.empty((length, 1), np.float32)}, names, np.arange(length))
    _set_aside(rows, arrays, keys, parts, length)
    _copy(_opened(arrays[value]), rows.values["value"], value, rows)
    codes, tags = _episode_codes(np.asarray(_opened(arrays[tag])))
    rows.tags = pd.Categorical.from_codes(codes, pd.Index(tags))
    _read_tested(rows, arrays, [keys[index] for index in parts.get("where", ())])
    for key in names.get("episode", ()):
        rows.episodes, rows.ids = _episode_codes(np.asarray(_opened(arrays[key])))
    return rows


def _names_of(key: str, array: Any) -> list[str]:
    names = column_names(key, array.shape)
    stored = json.loads(getattr(array, "attrs", {}).get(COLUMNS, "[]"))
    return [f"{key}/{name}" for name in stored] if len(stored) == len(names) else names


def _opened(array: Any) -> Any:
    return array.load() if isinstance(array, StoredArray) else array


def _episode_codes(ids: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Codes that rise in order of first appearance, with -1 for a missing id; and the ids."""
    if ids.dtype.kind not in "iub":
        import pandas as pd

        codes, labels = pd.factorize(ids)
        return codes.astype(np.int64), [_text(label) for label in labels]
    _, firsts, codes = np.unique(ids, return_index=True, return_inverse=True)
    return firsts.argsort().argsort()[codes], ids[np.sort(firsts)].astype(str).tolist()


def _text(cell: Any) -> str:
    return (cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)).strip()


def _copy(array: Any, target: np.ndarray, key: str, rows: Rows) -> None:
    if array.dtype.kind not in "biufOUS":
        raise UserError(f"{rows.source}: {key!r} holds {array.dtype} values, not real numbers.")
    names, reported = column_names(key, array.shape), False
    texts: dict[int, str] = {}
    for block in blocks(array.shape[0], target.shape[1]):
        cells = np.asarray(array[block]).reshape(block.stop - block.start, -1)
        with np.errstate(over="ignore"):
            try:
                target[block] = cells
            except (ValueError, TypeError, OverflowError):
                for (index, column), cell in np.ndenumerate(cells):
                    number = _number(cell)
                    target[block.start + index, column] = math.inf if number is None else number
                    if number is None and len(names) == 1 and isinstance(cell, str | bytes):
                        texts[block.start + index] = _text(cell)
                    if number is None and not reported:
                        fault = f"{str(cell)[:40]!r} is not a number"
                        rows.unreadable[block.start + index, names[column]] = fault
                        reported = True
    if texts:
        import pandas as pd

        rows.texts[key] = pd.Series(texts)


def _number(cell: Any) -> float | None:
    try:
        return math.nan if cell is None else float(cell)
    except (ValueError, TypeError, OverflowError):
        return None


def _check_shapes(used: dict[str, dict[str, Any]], source: str) -> tuple[int, int]:
    """The number of observations, and of steps: one fewer if the last observation stands alone."""
    widths = {
        part: sum(math.prod(array.shape[1:]) for array in group.values())
        for part, group in used.items()
    }
    step_key, each_step = next(iter(used.get("reward", used["actions"]).items()))
    steps = each_step.shape[0]
    length = next(iter(used["observations"].values())).shape[0]
    if length != steps + 1 or "next_observations" in used or not steps:
        length = steps
    check_size(source, length, sum(widths.values()))
    for part, group in used.items():
        for key, array in group.items():
            if array.shape[0] != (length if part == "observations" else steps):
                raise UserError(
                    f"{source}: {key!r} has {array.shape[0]:,} rows, but {step_key!r} has "
                    f"{steps:,}. Every array needs one row for each step."
                )
            width = math.prod(array.shape[1:])
            if not width or (width > 1 and part not in _VECTORS):
                need = "at least" if part in _VECTORS else "exactly"
                raise UserError(
                    f"{source}: {key!r} has shape {array.shape}, but needs {need} one value a row."
                )
    check_next_width(source, widths)
    return length, steps


def check_next_width(source: str, widths: Mapping[str, int]) -> None:
    if widths.get("next_observations", widths["observations"]) != widths["observations"]:
        raise UserError(
            f"{source} has {widths['observations']} observation columns, but "
            f"{widths['next_observations']} for the next observation. "
            "Name one for each with data.columns.next_observations=[NAME,NAME]."
        )


def _set_aside(
    rows: Rows, arrays: Mapping[str, Any], keys: list[str], parts: Parts, steps: int
) -> None:
    """Keep what the other arrays may say about the order of the rows."""
    # D4RL files carry the simulator's state and the policy's weights, which nobody expects used.
    extras = ("infos/", "metadata/")
    rows.unused = [keys[i] for i in unused(keys, parts) if not keys[i].startswith(extras)]
    named = [keys[index] for index in parts.get("time", ())]
    for key in named + rows.unused + [keys[index] for index in parts.get("where", ())]:
        array, likely = arrays[key], key in named or may_be_clock(key, "")
        wanted = likely or (array.dtype.kind != "f" and len(rows.labels) < _MOST_SPARE)
        if (
            not wanted
            or array.shape[0] not in (steps, len(rows))
            or math.prod(array.shape[1:]) != 1
        ):
            continue
        with suppress(*() if key in named else (UserError,)):  # pickled, or ragged
            cells = np.asarray(_opened(array)[:]).reshape(-1)
            if len(cells) and isinstance(cells[0], bytes):
                cells = np.array([bytes(cell or b"").decode(errors="replace") for cell in cells])
            if len(cells) < len(rows):  # the last observation stands alone
                cells = np.append(cells.astype(object), np.array([None]))
            if key in named or (not named and len(cells) and may_be_clock(key, cells[0])):
                rows.clocks[key] = cells
            elif len(cells) and np.isscalar(cells[0]):
                rows.labels[key] = cells[:GLANCE].copy()
