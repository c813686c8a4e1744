"""Reading a log, wherever it is kept."""

from collections.abc import Mapping
from dataclasses import fields
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pgo2_lightning.data.config import ColumnsConfig, DataConfig
from pgo2_lightning.data.pairing import pair_rows
from pgo2_lightning.data.readers.arrays import read_dict
from pgo2_lightning.data.rows import Rows
from pgo2_lightning.data.spaces import ActionSpace
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.data.validation import conform_actions
from pgo2_lightning.errors import UserError, unknown_name

if TYPE_CHECKING:
    import pandas as pd

# A suffix and its module in `readers`, imported on use: pandas and pyarrow are slow to load.
_READERS = {
    ".hdf5": "hdf5",
    ".h5": "hdf5",
    ".npz": "npz",
    ".csv": "text",
    ".tsv": "text",
    ".txt": "text",
    ".parquet": "parquet",
    ".pq": "parquet",
}


def load_transitions(
    source: "str | PathLike[str] | Mapping[str, Any] | pd.DataFrame",
    *,
    columns: Mapping[str, Any] | None = None,
    drop_bad_rows: bool = DataConfig.drop_bad_rows,
    interleaved: bool = DataConfig.interleaved,
    separator: str | None = DataConfig.separator,
    decimal: str | None = DataConfig.decimal,
    encoding: str = DataConfig.encoding,
) -> Transitions:
    """Read a log: a file, a Minari folder or id, a D4RL name, a dict of arrays or a DataFrame.

    The options are the `data.*` settings: `data.columns.actions=[valve]` is
    `columns={"actions": ["valve"]}`. The result's `notes` say what was inferred or dropped.
    A log that cannot be read raises `UserError`, naming the row and the column.
    """
    parts = [part.name for part in fields(ColumnsConfig)]
    for part in columns or ():
        if part not in parts:
            raise unknown_name("key of columns", part, parts)
    config = DataConfig(
        columns=ColumnsConfig(**(columns or {})),
        drop_bad_rows=drop_bad_rows,
        interleaved=interleaved,
        separator=separator,
        decimal=decimal,
        encoding=encoding,
    )
    return _load(source, config, None)


def load_configured(config: DataConfig, space: ActionSpace | None = None) -> Transitions:
    """Read `config.path`. Given a space, an action outside it makes its row a bad one."""
    if not config.path:
        raise UserError("No log was given. Name one with data.path=FILE.")
    log = _load(config.path, config, space)
    return log if space is None else conform_actions(log, space)


def _load(source: Any, config: DataConfig, space: ActionSpace | None) -> Transitions:
    try:
        return pair_rows(_read(source, config), config, space)
    except MemoryError as error:
        name = source if isinstance(source, str | PathLike) else "The log"
        raise UserError(f"{name} does not fit in this machine's memory: {error}") from error


def _read(source: Any, config: DataConfig) -> Rows:
    if isinstance(source, Mapping):
        return read_dict(source, config.columns)
    if not isinstance(source, str | PathLike):
        from pgo2_lightning.data.readers.frames import read_frame

        return read_frame(source, config)
    path = Path(source).expanduser()
    if not path.exists():
        from pgo2_lightning.data.catalogue import find_dataset

        path = find_dataset(str(source))
    if path.is_dir():
        from pgo2_lightning.data.readers.minari import read_minari

        return read_minari(path, config)
    reader = _READERS.get(Path(path.name.lower().removesuffix(".gz")).suffix)
    if reader is None:
        raise UserError(
            f"{path} is not in a format that can be read ({', '.join(_READERS)}, or a Minari "
            "folder). Save a workbook as CSV. Pickles are never opened, because they can run code."
        )
    if path.is_file() and not path.stat().st_size:
        raise UserError(f"{path} is empty.")
    module = import_module(f"pgo2_lightning.data.readers.{reader}")
    return getattr(module, f"read_{reader}")(path, config)
