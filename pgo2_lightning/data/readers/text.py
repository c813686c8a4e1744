"""CSV and TSV tables, as programs and spreadsheets save them."""

import gzip
import zlib
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgo2_lightning.data.clocks import may_be_clock
from pgo2_lightning.data.columns import unused
from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.limits import MAX_TEXT_BYTES, check_size
from pgo2_lightning.data.readers.arrays import check_next_width
from pgo2_lightning.data.readers.cells import (
    MISSING,
    find_decimal_mark,
    parse_numbers,
    refuse_thousands,
)
from pgo2_lightning.data.readers.records import Block, Header, read_blocks, read_header
from pgo2_lightning.data.rows import GLANCE, Rows
from pgo2_lightning.errors import UserError

_MARKS = {None: None, "point": ".", ".": ".", "comma": ",", ",": ","}
_TOTALS = ("total", "totals", "grand total", "sum", "average")


def read_text(path: Path, config: DataConfig) -> Rows:
    if config.decimal not in _MARKS:
        raise UserError(f"data.decimal must be point or comma, not {config.decimal!r}.")
    if (size := path.stat().st_size) > MAX_TEXT_BYTES:
        raise UserError(
            f"{path} is too large: it has {size:,} bytes, and the limit is {MAX_TEXT_BYTES:,}. "
            "Use a part of it."
        )
    try:
        with _open(path, config.encoding) as file:
            return _read_table(file, config, str(path))
    except UnicodeError as error:
        raise UserError(
            f"{path} is not {config.encoding.removesuffix('-sig')} text ({error}). Save it as "
            "'CSV UTF-8', or name its encoding: data.encoding=cp1252 for Excel's plain CSV on "
            "Windows, data.encoding=utf-16 for its 'Unicode text'."
        ) from error
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise UserError(f"{path} is cut short or damaged: {error}") from error


def _open(path: Path, encoding: str) -> TextIO:
    try:
        if path.suffix.lower() == ".gz":
            return gzip.open(path, "rt", encoding=encoding)
        return path.open(encoding=encoding)
    except LookupError as error:
        raise UserError(f"data.encoding: {error}.") from error


def _read_table(file: TextIO, config: DataConfig, source: str) -> Rows:
    header = read_header(file, config, source)
    names = {part: tuple(header.names[i] for i in at) for part, at in header.parts.items()}
    check_next_width(source, {part: len(columns) for part, columns in names.items()})
    numeric = {part: at for part, at in header.parts.items() if part not in ("episode", "time")}
    used = [index for indices in numeric.values() for index in indices]

    rows = Rows(source, {}, names, np.empty(0, dtype=np.int64))
    pieces: dict[str, list[np.ndarray]] = {part: [] for part in (*header.parts, "numbers")}
    mark, length = _MARKS[config.decimal], 0
    ids: dict[str, int] = {}
    spare = _Spare(header)
    for block in read_blocks(file, header, source):
        length += len(block.numbers)
        check_size(source, length, len(used))
        named = [(header.names[index], block.columns[index]) for index in used]
        mark = mark or find_decimal_mark(named, block.numbers, header.separator, source)
        if config.decimal is None:
            refuse_thousands(named, block.numbers, mark or ".", source)
        spare.add(block)
        for part, indices in numeric.items():
            pieces[part].append(_values(block, indices, names[part], mark or ".", rows))
        for index in header.parts.get("episode", ()):
            pieces["episode"].append(_episode_codes(block, index, ids))
        pieces["numbers"].append(block.numbers)
        rows.unreadable |= {(row, ""): fault for row, fault in list(block.misshapen.items())[:1]}
    if not length:
        return rows

    pa.default_memory_pool().release_unused()
    rows.numbers = np.concatenate(pieces.pop("numbers"))
    rows.values = {part: np.concatenate(pieces.pop(part)) for part in numeric}
    if "episode" in pieces:
        rows.episodes = np.concatenate(pieces["episode"])
    if _ends_in_totals(block):
        rows.unreadable[int(rows.numbers[-1]), ""] = "it is a row of totals, not a step"
        rows.values["observations"][-1] = np.inf
    if header.row > 1:
        rows.notes.append(f"The header is row {header.row}; what is above it was skipped.")
    if mark == "," and config.decimal is None:
        rows.notes.append("The decimal mark was taken to be the comma.")
    spare.give(rows, mark or ".")
    return rows


class _Spare:
    """Gathers what the other columns may say about the order of the rows."""

    def __init__(self, header: Header) -> None:
        self.header, self.unused, self.length = header, unused(header.names, header.parts), 0
        self.clocks: dict[int, list[pa.Array]] = {i: [] for i in header.parts.get("time", ())}
        self.labels: dict[int, list[str]] = {}

    def add(self, block: Block) -> None:
        for index in () if self.length else self.unused:
            name, first = self.header.names[index], block.columns[index][0].as_py()
            if "time" not in self.header.parts and may_be_clock(name, first):
                self.clocks[index] = []
            else:
                self.labels[index] = []
        for index, pieces in self.clocks.items():
            pieces.append(block.columns[index])
        for index, cells in self.labels.items():
            cells += block.columns[index][: GLANCE - len(cells)].to_pylist()
        self.length += len(block.numbers)

    def give(self, rows: Rows, mark: str) -> None:
        names = self.header.names
        rows.unused = [names[index] for index in self.unused]
        rows.labels = {names[index]: np.array(cells) for index, cells in self.labels.items()}
        for index, pieces in self.clocks.items():
            cells, head = pa.chunked_array(pieces), pieces[0][:GLANCE]
            misfits = {each: len(parse_numbers(head, each)[1]) for each in (mark, ".", ",")}
            best = min(misfits, key=misfits.__getitem__)
            rows.clocks[names[index]] = (
                np.concatenate([parse_numbers(piece, best)[0] for piece in pieces])
                if 2 * misfits[best] < len(head)
                else cells.to_pandas()
            )


def _ends_in_totals(block: Block) -> bool:
    """Its label is often in a column that is not used, and its sums would pass for a step."""
    for column in block.columns:
        labels = [cell.strip(" :").lower() in _TOTALS for cell in column[-2:].to_pylist()]
        if labels == [False, True]:
            return True
    return False


def _values(
    block: Block, indices: list[int], names: tuple[str, ...], mark: str, rows: Rows
) -> np.ndarray:
    values = np.empty((len(indices), len(block.numbers)), dtype=np.float32)
    for position, (index, name) in enumerate(zip(indices, names, strict=True)):
        with np.errstate(over="ignore"):
            values[position], unreadable = parse_numbers(block.columns[index], mark)
        for row in unreadable[:1].tolist():
            cell = block.columns[index][row : row + 1]
            fault = f"{cell[0].as_py()[:40]!r} is not a number"
            if not len(parse_numbers(cell, "," if mark == "." else ".")[1]):
                fault += f" where the decimal mark is {mark!r} (data.decimal=point or comma)"
            rows.unreadable[int(block.numbers[row]), name] = fault
    return np.ascontiguousarray(values.T)


def _episode_codes(block: Block, index: int, ids: dict[str, int]) -> np.ndarray:
    encoded: pa.DictionaryArray = pc.utf8_trim_whitespace(block.columns[index]).dictionary_encode()
    known = [
        -1 if label.lower() in MISSING else ids.setdefault(label, len(ids))
        for label in encoded.dictionary.to_pylist()
    ]
    codes = np.array(known, dtype=np.int64)[encoded.indices.to_numpy()]
    codes[np.isin(block.numbers, list(block.misshapen))] = -1
    return codes
