"""Which files a log's name stands for, and which reader each one needs."""

import glob
import re
from collections.abc import Mapping, Sequence
from importlib import import_module
from os import PathLike
from os.path import lexists
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZipFile

from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.joining import join_files
from pgo2_lightning.data.limits import MAX_FILES, MAX_TEXT_BYTES, check_bytes, check_size
from pgo2_lightning.data.readers.arrays import read_dict
from pgo2_lightning.data.readers.damage import refusing_damage
from pgo2_lightning.data.rows import Rows
from pgo2_lightning.errors import UserError

# A suffix and its module in `readers`, imported on use: pandas and pyarrow are slow to load.
_READERS = {
    **dict.fromkeys((".hdf5", ".h5"), "hdf5"),
    ".npz": "npz",
    **dict.fromkeys((".csv", ".tsv", ".txt"), "text"),
    **dict.fromkeys((".xlsx", ".xlsm"), "workbook"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
}


def read_source(source: Any, config: DataConfig) -> Rows:
    if isinstance(source, Mapping):
        return read_dict(source, config)
    if isinstance(source, list | tuple) and all(isinstance(s, str | PathLike) for s in source):
        return _read_all(source, f"[{', '.join(map(str, source))}]", config)
    if not isinstance(source, str | PathLike):
        from pgo2_lightning.data.readers.frames import read_frame

        return read_frame(source, config)
    path, name = Path(source).expanduser(), str(source)
    if not lexists(path):
        if name.startswith("[") and name.endswith("]"):
            pieces = [piece.strip(" '\"") for piece in name[1:-1].split(",")]
            return _read_all([piece for piece in pieces if piece], name, config)
        if set(name) & set("*?["):
            found = glob.glob(str(path), recursive=True)  # noqa: PTH207 (it may be absolute)
            kept = [file for file in found if not Path(file).name.startswith("~$")]
            return _read_all(sorted(kept, key=natural), name, config)
        from pgo2_lightning.data.catalogue import find_dataset

        path = find_dataset(name)
    if path.is_dir():
        return _read_folder(path, config)
    if path.suffix.lower() == ".zip":
        return _read_zip(path, config)
    if (reader := _reader(path)) is None:
        raise UserError(
            f"{path} is not in a format that can be read ({', '.join(_READERS)}, or a folder or "
            ".zip of them). Pickles are never opened, because they can run code: save a replay "
            "buffer's arrays with numpy.savez."
        )
    if path.is_file() and not path.stat().st_size:
        raise UserError(f"{path} is empty.")
    module = import_module(f"pgo2_lightning.data.readers.{reader}")
    return getattr(module, f"read_{reader}")(path, config)


def natural(name: Any) -> list[str | int]:
    """part-2 comes before part-10."""
    pieces = re.split(r"(\d+)", str(name))
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)]


def _reader(path: Path) -> str | None:
    return _READERS.get(Path(path.name.lower().removesuffix(".gz")).suffix)


def _read_all(paths: Sequence[Any], source: str, config: DataConfig) -> Rows:
    if not 0 < len(paths) <= MAX_FILES:
        raise UserError(f"{source} names {len(paths):,} files; a log has 1 to {MAX_FILES:,}.")
    sizes = [Path(path).stat().st_size for path in paths if Path(path).is_file()]
    check_bytes(source, sum(sizes), MAX_TEXT_BYTES)
    files, length = [], 0
    for path in paths:
        files.append(rows := read_source(path, config))
        length += len(rows)
        check_size(
            source,
            length,
            sum(part.shape[1] for part in rows.values.values()),
            rows.tags is not None,
        )
    return join_files(files, source)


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
    if tables := [file for file in files if _reader(file) == "parquet"]:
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
            check_bytes(str(path), sum(member.file_size for member in members), MAX_TEXT_BYTES)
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
