"""A DataFrame or a dict of arrays, whose cells may be numbers, text, arrays or dicts."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, cast

import numpy as np
import pandas as pd

from pgo2_lightning.data.columns import refuse_repeated_names
from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.readers.arrays import leaves, read_arrays
from pgo2_lightning.data.rows import Rows
from pgo2_lightning.errors import UserError


def read_memory(table: Any, config: DataConfig, source: str = "") -> Rows:
    if isinstance(table, pd.DataFrame):
        source = source or "The DataFrame"
        if levels := [name for name in table.index.names if name is not None and name not in table]:
            table = table.reset_index(levels)
        refuse_repeated_names([str(name) for name in table.columns], source)
    elif not isinstance(table, Mapping):
        raise UserError(
            "A log is a path, a D4RL name, a Minari id, a dict of arrays or a pandas DataFrame, "
            f"not {type(table).__name__}."
        )
    arrays: dict[str, np.ndarray] = {}
    for key, column in table.items():
        for name, leaf in leaves(column, str(key)).items():
            arrays |= _unpacked(name, leaf)
    return read_arrays(arrays, source or "The dict of arrays", config)


def _unpacked(name: str, cells: Any) -> dict[str, np.ndarray]:
    """A column of dicts is an array for each key, and one of lists has a further axis."""
    if isinstance(cells, pd.Series):
        plain = isinstance(cells.dtype, np.dtype) and cells.dtype != object
        cells = cells.to_numpy() if plain else cells.to_numpy(object, na_value=cast(Any, None))
    boxed = isinstance(cells, list | tuple) or (np.ndim(cells) and np.asarray(cells).dtype == "O")
    first = next((cell for cell in cells if cell is not None), None) if boxed else None
    if isinstance(first, Mapping):
        steps, arrays = [leaves(cell, name) for cell in cells], dict[str, np.ndarray]()
        for key in leaves(first, name):
            arrays |= _unpacked(key, [step.get(key) for step in steps])
        return arrays
    nested = isinstance(first, list | tuple | np.ndarray)
    with suppress(ValueError):
        return {name: np.asarray(list(cells) if nested else cells)}
    # A cell of another shape than the first makes its row a bad one.
    shape = np.array(first, dtype=object).shape
    stacked = np.full((len(cells), *shape), None, dtype=object)
    for index, cell in enumerate(cells):
        if cell is not None:
            fits = np.array(cell, dtype=object).shape == shape
            stacked[index] = cell if fits else "a list of another length"
    return {name: stacked}
