"""A pandas DataFrame, whose cells may be numbers, arrays or dicts."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pgo2_lightning.data.columns import refuse_repeated_names
from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.readers.arrays import leaves, read_arrays, stack_cells
from pgo2_lightning.data.rows import Rows
from pgo2_lightning.errors import UserError

_SOURCE = "The DataFrame"


def read_frame(frame: Any, config: DataConfig) -> Rows:
    if not isinstance(frame, pd.DataFrame):
        raise UserError(
            "A log is a path, a D4RL name, a Minari id, a dict of arrays or a pandas DataFrame, "
            f"not {type(frame).__name__}."
        )
    if levels := [name for name in frame.index.names if name is not None and name not in frame]:
        frame = frame.reset_index(levels)
    refuse_repeated_names([str(name) for name in frame.columns], _SOURCE)
    arrays = {}
    for name, column in frame.items():
        if isinstance(column.dtype, np.dtype) and column.dtype != object:
            arrays[str(name)] = column.to_numpy()
        else:
            arrays |= _unpacked(str(name), column.to_numpy(dtype=object, na_value=None))
    return read_arrays(arrays, _SOURCE, config)


def _unpacked(name: str, cells: np.ndarray) -> dict[str, np.ndarray]:
    first = next((cell for cell in cells if cell is not None), None)
    if isinstance(first, Mapping):
        steps = [leaves(cell, name) for cell in cells]
        arrays: dict[str, np.ndarray] = {}
        for key in leaves(first, name):
            arrays |= _unpacked(key, np.fromiter((step.get(key) for step in steps), dtype=object))
        return arrays
    if isinstance(first, list | tuple | np.ndarray):
        return {name: stack_cells(cells, first)}
    return {name: cells}
