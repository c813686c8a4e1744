"""Joining the episodes of formats that store each one apart."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pgo2_lightning.data.columns import listing
from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.limits import check_size
from pgo2_lightning.data.readers.arrays import read_arrays
from pgo2_lightning.data.rows import Rows
from pgo2_lightning.errors import UserError


def join_episodes(
    lengths: Sequence[int],
    episode: Callable[[int], dict[str, Any]],
    source: str,
    config: DataConfig,
    *,
    final_observations: bool,
) -> Rows:
    """`episode(i)` names the arrays of an episode of `lengths[i]` steps, perhaps still on disk.

    With `final_observations`, the arrays called `observations...` are one row longer.
    """
    total = sum(lengths)
    if not total:
        raise UserError(f"{source} is empty: it has no steps.")
    sample = episode(int(np.flatnonzero(lengths)[0]))
    numeric = {key: array for key, array in sample.items() if array.dtype.kind in "biuf"}
    longer = [key for key in numeric if final_observations and key.startswith("observations")]
    shapes = {key: array.shape[1:] for key, array in numeric.items()}
    shapes |= {f"next_{key}": shapes[key] for key in longer}
    check_size(source, total, sum(math.prod(shape) for shape in shapes.values()))

    joined = {key: np.empty((total, *shape), dtype=np.float32) for key, shape in shapes.items()}
    starts = np.cumsum([0, *lengths])
    for index in np.flatnonzero(lengths).tolist():
        arrays, span = episode(index), slice(starts[index], starts[index + 1])
        for key in numeric:
            expected = (lengths[index] + (key in longer), *shapes[key])
            array = arrays.get(key)
            if array is None or array.shape != expected or array.dtype.kind not in "biuf":
                found = "is missing" if array is None else f"is {array.dtype} {array.shape}"
                raise UserError(
                    f"{source}, episode {index}: {key!r} {found}, but should be numbers of "
                    f"shape {expected}."
                )
            values = array[()]
            with np.errstate(over="ignore"):
                joined[key][span] = values[: lengths[index]]
                if key in longer:
                    joined[f"next_{key}"][span] = values[1:]

    episodes = np.repeat(np.arange(len(lengths)), lengths)
    rows = read_arrays(joined, source, config, owned=True)
    ids = np.array([f"{source}/{index}" for index in range(len(lengths))], dtype=object)
    rows.ids["episode"], rows.names["episode"] = (
        pd.Series(ids[episodes], dtype=object),
        ("episode",),
    )
    rows.locate = lambda row: f"episode {episodes[row]}, step {row - starts[episodes[row]]}"
    rows.real_actions &= any(
        array.dtype.kind == "f" for key, array in numeric.items() if key.startswith("actions")
    )
    if texts := [key for key in sample if key not in numeric]:
        rows.notes.append(f"Left out, as not numbers: {listing(texts)}.")
    return rows
