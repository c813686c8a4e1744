"""Parquet tables, whose cells may be numbers, lists or structs."""

from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pgo2_lightning.data.columns import refuse_repeated_names
from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.limits import check_size
from pgo2_lightning.data.readers.arrays import StoredArray, read_arrays
from pgo2_lightning.data.readers.damage import refusing_damage
from pgo2_lightning.data.rows import Rows
from pgo2_lightning.errors import UserError

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def read_parquet(path: Path, config: DataConfig) -> Rows:
    # Unbuffered, a look at the first row would load a whole row group.
    with (
        refusing_damage(path, "a Parquet file"),
        pq.ParquetFile(path, buffer_size=2**16, pre_buffer=False) as file,
    ):
        rows = read_arrays(_stored_columns(file, str(path)), str(path), config.columns)
    pa.default_memory_pool().release_unused()
    return rows


def _stored_columns(file: pq.ParquetFile, source: str) -> dict[str, StoredArray]:
    length = file.metadata.num_rows
    check_size(source, length, 1)
    if not length:
        raise UserError(f"{source} is empty: it has no rows of data.")
    refuse_repeated_names(file.schema_arrow.names, source)
    # A list's length is not in the schema, so the first row gives each column's shape.
    (head,) = islice(file.iter_batches(batch_size=1, use_threads=False), 1)
    return {
        key: StoredArray(
            (length, *first.shape[1:]),
            first.dtype,
            partial(_load, file, name, key, first.shape[1:], source),
        )
        for name in head.schema.names
        for key, first in arrow_arrays(name, head[name], source).items()
    }


def _load(
    file: pq.ParquetFile, name: str, key: str, shape: tuple[int, ...], source: str
) -> np.ndarray:
    values = arrow_arrays(name, file.read([name], use_threads=False)[name], source)[key]
    if values.shape[1:] != shape:
        raise UserError(f"{source}, row 0, column {key!r}: the list is missing.")
    return values


def arrow_arrays(name: str, column: pa.Array, source: str) -> dict[str, np.ndarray]:
    """A column as arrays: one for each field of a struct, with a further axis for a list."""
    if isinstance(column.type, pa.StructType):
        keys = [field.name for field in column.type]
        if not all(key.isdecimal() for key in keys):  # else a tuple, already in its order
            keys.sort()
        arrays: dict[str, np.ndarray] = {}
        for key in keys:
            arrays |= arrow_arrays(f"{name}/{key}", pc.struct_field(column, [key]), source)
        return arrays
    if not isinstance(column.type, _LISTS):
        return {name: column.to_numpy(zero_copy_only=False)}

    lengths = pc.list_value_length(column).fill_null(0).to_numpy(zero_copy_only=False)
    present = lengths > 0
    width = int(lengths[present.argmax()]) if present.any() else 0
    for row in np.flatnonzero(present & (lengths != width))[:1]:
        raise UserError(
            f"{source}, row {row}, column {name!r}: the list has {lengths[row]} values, but "
            f"earlier rows have {width}."
        )
    arrays = arrow_arrays(name, pc.list_flatten(column), source)
    for key, items in arrays.items():
        arrays[key] = items = items.reshape(int(present.sum()), width, *items.shape[1:])
        if not present.all():
            kind = np.float64 if items.dtype.kind in "biuf" else object
            arrays[key] = np.full((len(column), *items.shape[1:]), np.nan, dtype=kind)
            arrays[key][present] = items
    return arrays
