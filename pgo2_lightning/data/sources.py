"""Which reader each of a log's files needs."""

from collections.abc import Sequence
from os import PathLike, fspath
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZipFile

from pgo2_lightning.data.catalogue import expand, find_dataset, natural
from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.joining import join_files
from pgo2_lightning.data.limits import (
    MAX_FILES,
    MAX_TEXT_BYTES,
    check_count,
    check_size,
    refusing_damage,
)
from pgo2_lightning.data.readers.memory import read_memory
from pgo2_lightning.data.rows import Rows
from pgo2_lightning.errors import UserError
from pgo2_lightning.plugins import load_object

# A suffix and its function in `readers`, from a path and the settings to `Rows`. Each is imported
# on use. A new one hands its columns to `read_arrays` or `read_memory`, as `npz.py` does.
_READERS = {
    **dict.fromkeys((".hdf5", ".h5"), "hdf5:read_hdf5"),
    ".npz": "npz:read_npz",
    **dict.fromkeys((".csv", ".tsv", ".txt", ".xlsx", ".xlsm"), "text:read_text"),
    **dict.fromkeys((".parquet", ".pq"), "parquet:read_parquet"),
}


def read_source(source: Any, config: DataConfig) -> Rows:
    """One name or several, a DataFrame, or a dict of arrays."""
    names = source if isinstance(source, list | tuple) else [source]
    if not all(isinstance(name, str | PathLike) for name in names):
        return read_memory(source, config)
    shown = f"[{', '.join(map(str, names))}]" if names is source else str(source)
    found = [find_dataset(path) for name in names for path in expand(fspath(name))]
    return _read_all(found, shown, config)


def _reader(path: Path) -> str | None:
    return _READERS.get(Path(path.name.lower().removesuffix(".gz")).suffix)


def _read_all(paths: Sequence[Path], source: str, config: DataConfig) -> Rows:
    if not 0 < len(paths) <= MAX_FILES:
        raise UserError(f"{source} names {len(paths):,} files; a log has 1 to {MAX_FILES:,}.")
    if len(paths) > 1:
        check_count(source, sum(path.stat().st_size for path in paths), MAX_TEXT_BYTES)
    files, length = [], 0
    for path in paths:
        files.append(rows := _read_one(path, config))
        width = sum(part.shape[1] for part in rows.values.values())
        check_size(source, length := length + len(rows), width, "tag" in rows.ids)
    return join_files(files, source)


def _read_one(path: Path, config: DataConfig) -> Rows:
    if code := config.reader_code():
        read = load_object("data.reader", *code)
        with refusing_damage(path, f"what data.reader={code.name} reads"):
            table = read(path)
        return read_memory(table, config, str(path))
    if path.is_dir():
        return _read_folder(path, config)
    if path.suffix.lower() == ".zip":
        return _read_zip(path, config)
    if (reader := _reader(path)) is None:
        raise UserError(
            f"{path} is not in a format that can be read ({', '.join(_READERS)}, or a folder or "
            ".zip of them). Name a function that reads it, as in data.reader=pandas.read_feather. "
            "Pickles are never opened, because they can run code: save a replay buffer's arrays "
            "with numpy.savez."
        )
    if path.is_file() and not path.stat().st_size:
        raise UserError(f"{path} is empty.")
    return resolve_name(f"pgo2_lightning.data.readers.{reader}")(path, config)


def _read_folder(path: Path, config: DataConfig) -> Rows:
    from pgo2_lightning.data.readers.minari import is_minari, read_minari
    from pgo2_lightning.data.readers.parquet import read_parquet_folder

    if is_minari(path):
        return read_minari(path, config)
    files = [
        file
        for file in sorted(path.rglob("*"), key=natural)
        if (_reader(file) or file.suffix.lower() == ".zip")
        and file.is_file()
        and not file.name.lower().startswith("readme")
        and not any(part.startswith((".", "_", "~$")) for part in file.relative_to(path).parts)
    ]
    if not files:
        raise UserError(
            f"{path} is not a Minari dataset (it has no data/metadata.json), and holds no log "
            f"files ({', '.join(_READERS)})."
        )
    if tables := [file for file in files if _reader(file) == _READERS[".pq"]]:
        return read_parquet_folder(path, tables, config)
    return _read_all(files, str(path), config)


def _read_zip(path: Path, config: DataConfig) -> Rows:
    with TemporaryDirectory() as folder:
        with refusing_damage(path, "a zip file"), ZipFile(path) as archive:
            members = [
                member
                for member in archive.infolist()
                if _reader(Path(member.filename)) or member.filename.endswith((".json", ".arrow"))
            ]
            check_count(path, sum(member.file_size for member in members), MAX_TEXT_BYTES)
            archive.extractall(folder, members)

        def renamed(text: str) -> str:
            return text.replace(folder, str(path))

        try:
            rows = _read_folder(Path(folder), config)
        except UserError as error:
            error.args = (renamed(str(error)),)
            raise
    rows.source = renamed(rows.source)
    if locate := rows.locate:
        rows.locate = lambda number: renamed(locate(number))
    return rows
