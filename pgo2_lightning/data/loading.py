"""Reading a log, wherever it is kept."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pgo2_lightning.data.config import ColumnsConfig, DataConfig
from pgo2_lightning.data.numbering import number_actions
from pgo2_lightning.data.pairing import pair_rows
from pgo2_lightning.data.readers.arrays import read_dict
from pgo2_lightning.data.rows import Rows
from pgo2_lightning.data.spaces import ActionSpace, DiscreteActions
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
    keep_outliers: bool = DataConfig.keep_outliers,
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
        keep_outliers=keep_outliers,
        interleaved=interleaved,
        separator=separator,
        decimal=decimal,
        encoding=encoding,
    )
    with _fitting(source):
        return pair_rows(_read(source, config), config, None)


def load_configured(config: DataConfig, space: ActionSpace | None = None) -> Transitions:
    """Read `config.path`. Given a space, an action outside it makes its row a bad one."""
    with _fitting(config.path):
        log = pair_rows(_read(_path(config), config), config, space)
    return log if space is None else conform_actions(log, space)


def load_numbered(config: DataConfig, count: int) -> tuple[Transitions, DiscreteActions]:
    """The same for `count` discrete actions, whose first number the log is left to show."""
    with _fitting(config.path):
        rows = _read(_path(config), config)
        space = number_actions(rows, count) if len(rows) else DiscreteActions(count)
        return conform_actions(pair_rows(rows, config, space), space), space


def _path(config: DataConfig) -> str:
    if not config.path:
        raise UserError("No log was given. Name one with data.path=FILE.")
    return config.path


@contextmanager
def _fitting(source: Any) -> Iterator[None]:
    try:
        yield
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
        from pgo2_lightning.data.readers.minari import is_minari, read_minari
        from pgo2_lightning.data.readers.parquet import read_parquet_folder

        return (read_minari if is_minari(path) else read_parquet_folder)(path, config)
    reader = _READERS.get(Path(path.name.lower().removesuffix(".gz")).suffix)
    if reader is None:
        raise UserError(
            f"{path} is not in a format that can be read ({', '.join(_READERS)}, or a Minari or "
            "Parquet folder). Save a workbook as CSV. Pickles are never opened, because they can "
            "run code."
        )
    if path.is_file() and not path.stat().st_size:
        raise UserError(f"{path} is empty.")
    module = import_module(f"pgo2_lightning.data.readers.{reader}")
    return getattr(module, f"read_{reader}")(path, config)
