"""Parquet tables, whose cells may be numbers, lists or structs."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from pgo2_lightning.data.columns import refuse_repeated_names
from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.limits import check_size, refusing_damage
from pgo2_lightning.data.readers.arrays import StoredArray, read_arrays
from pgo2_lightning.data.rows import Rows
from pgo2_lightning.errors import UserError

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def read_parquet(path: Path, config: DataConfig) -> Rows:
    # Unbuffered, a look at the first row would load a whole row group.
    with (
        refusing_damage(path, "a Parquet file"),
        pq.ParquetFile(path, buffer_size=2**16, pre_buffer=False) as file,
    ):
        arrays = _stored_columns(
            file.metadata.num_rows,
            lambda: next(file.iter_batches(batch_size=1, use_threads=False)),
            lambda name: file.read([name], use_threads=False),
            str(path),
        )
        rows = read_arrays(arrays, str(path), config)
    pa.default_memory_pool().release_unused()
    return rows


def read_parquet_folder(path: Path, files: list[Path], config: DataConfig) -> Rows:
    """The files below a folder as one table. A folder called `key=value` adds a column."""
    if (path / "_delta_log").exists():
        raise UserError(f"{path} is a Delta table, which keeps deleted rows. Export it as Parquet.")
    names = [file.as_posix() for file in files]
    options = {"format": "parquet", "partitioning": "hive", "partition_base_dir": path.as_posix()}
    with refusing_damage(path, "one Parquet table"):
        # A file in which a column happens to hold only whole numbers may store it as such.
        schemas = [ds.dataset(names, **options).schema, *map(pq.read_schema, names)]
        schema = pa.unify_schemas(schemas, promote_options="permissive")
        table = ds.dataset(names, schema, **options)
        arrays = _stored_columns(
            table.count_rows(),
            lambda: table.head(1),
            lambda name: table.to_table([name], use_threads=False),
            str(path),
        )
        return read_arrays(arrays, str(path), config)


def _stored_columns(
    length: int, first_row: Callable[[], pa.Table], read: Callable[[str], pa.Table], source: str
) -> dict[str, StoredArray]:
    check_size(source, length, 1)
    if not length:
        raise UserError(f"{source} is empty: it has no rows of data.")
    # A list's length is not in the schema, so the first row gives each column's shape.
    head = first_row()
    refuse_repeated_names(head.schema.names, source)

    def load(name: str, key: str, shape: tuple[int, ...]) -> np.ndarray:
        values = arrow_arrays(name, read(name)[name], source, only=key)[key]
        if values.shape[1:] != shape:
            raise UserError(f"{source}, row 0, column {key!r}: the list is missing.")
        return values

    stored = {}
    for name in head.schema.names:
        firsts = {name: np.empty(1, dtype=object)}
        with suppress(UserError):  # a ragged column is at fault only if it is used
            firsts = arrow_arrays(name, head[name], source)
        for key, first in firsts.items():
            shape = first.shape[1:]
            stored[key] = StoredArray(
                (length, *shape), first.dtype, partial(load, name, key, shape)
            )
    return stored


def arrow_arrays(name: str, column: pa.Array, source: str, only: str = "") -> dict[str, np.ndarray]:
    """A column as arrays: one for each field of a struct, with a further axis for a list."""
    if isinstance(column.type, pa.FixedShapeTensorType):
        kind, chunks = column.type, getattr(column, "chunks", [column])
        cells = pa.chunked_array([chunk.storage for chunk in chunks], kind.storage_type)
        flat = arrow_arrays(name, cells, source)[name]
        axes = [0, *(axis + 1 for axis in kind.permutation or range(len(kind.shape)))]
        return {name: flat.reshape(-1, *kind.shape).transpose(axes) if flat.size else flat}
    if isinstance(column.type, pa.StructType):
        keys = [field.name for field in column.type]
        if not all(key.isdecimal() for key in keys):  # else a tuple, already in its order
            keys.sort()
        arrays: dict[str, np.ndarray] = {}
        for key in keys:
            if not only or f"{only}/".startswith(f"{name}/{key}/") or only == name:
                field = pc.struct_field(column, [key])
                arrays |= arrow_arrays(f"{name}/{key}", field, source, only)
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
    arrays = arrow_arrays(name, pc.list_flatten(column), source, only)
    for key, items in arrays.items():
        arrays[key] = items = items.reshape(int(present.sum()), width, *items.shape[1:])
        if not present.all():
            kind = np.float64 if items.dtype.kind in "biuf" else object
            arrays[key] = np.full((len(column), *items.shape[1:]), np.nan, dtype=kind)
            arrays[key][present] = items
    return arrays
