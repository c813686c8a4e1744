"""CSV, TSV and Excel tables. A sheet is read as the text table of its cells' values.

Text may be UTF-8, UTF-16 with a BOM, or cp1252, with any line ending, and may have a title within
its first 100 lines, rows of units, a repeated header, and empty rows and columns. A file that was
cut at the end of a line, or inside a line's last cell, looks whole.
"""

import csv
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TextIO
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
from bs4 import UnicodeDammit
from python_calamine import CalamineError, CalamineWorkbook

from pgo2_lightning.data.columns import Parts, assign_parts, listing
from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.joining import concatenate, join_files
from pgo2_lightning.data.limits import (
    MAX_TEXT_BYTES,
    MAX_WORKBOOK_BYTES,
    check_count,
    check_size,
    refusing_damage,
)
from pgo2_lightning.data.readers.arrays import NOT_NUMBERS, StoredArray, gather
from pgo2_lightning.data.readers.cells import (
    find_decimal_mark,
    read_cells,
    refuse_thousands,
    stated_mark,
)
from pgo2_lightning.data.readers.records import (
    HEADER_LINES,
    Block,
    Header,
    find_headers,
    read_blocks,
    separators_for,
)
from pgo2_lightning.data.rows import GLANCE, Rows
from pgo2_lightning.errors import UserError, unknown_name

WORKBOOKS = (".xlsx", ".xlsm")
_HEAD_BYTES = 2**22  # from which the encoding is told
_TOTALS = ("total", "totals", "grand total", "sum", "average")


class Sheet(NamedTuple):
    source: str
    text: TextIO
    separators: list[str]  # those that it may have
    least_rows: int = 0  # to judge by its start


@contextmanager
def opened(path: Path, config: DataConfig, likely: str = "cp1252") -> Iterator[list[Sheet]]:
    """A workbook's sheets, or a text file as one. `likely` is the encoding if it is not UTF."""
    if path.suffix.lower() in WORKBOOKS:
        yield _sheets(path, config.sheet)
        return
    check_count(path, size := path.stat().st_size, MAX_TEXT_BYTES)
    opener, encoding = gzip.open if path.suffix.lower() == ".gz" else open, config.encoding
    try:
        with opener(path, "rb") as start:
            head = start.read(_HEAD_BYTES) + start.readline(_HEAD_BYTES)
        even = head + b"\0" * (len(head) % 2)  # a line of UTF-16 may end a byte after its line feed
        encoding = (
            encoding or UnicodeDammit(even, user_encodings=["utf-8", likely]).original_encoding
        )
        least = int(0.8 * size * head.count(b"\n") / max(len(head), 1))  # later lines may be longer
        with opener(path, "rt", encoding=encoding) as file:
            yield [Sheet(str(path), file, separators_for(config.separator), least)]
    except UnicodeError as error:
        raise UserError(
            f"{path} is not {encoding} text ({error}). Save it as 'CSV UTF-8', or name its "
            "encoding, as in data.encoding=cp1252 or data.encoding=utf-16-le."
        ) from error
    except LookupError as error:
        if type(error) is not LookupError:
            raise
        raise UserError(f"data.encoding: {error}.") from error
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise UserError(f"{path} is cut short or damaged: {error}") from error


def _sheets(path: Path, wanted: str | None) -> list[Sheet]:
    sheets = []
    with refusing_damage(path, "an Excel workbook", CalamineError):
        with ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        check_count(f"{path}, unpacked,", size, MAX_WORKBOOK_BYTES)
        with CalamineWorkbook.from_path(path) as book:
            if wanted not in (None, *book.sheet_names):
                raise UserError(f"{path}: {unknown_name('sheet', str(wanted), book.sheet_names)}")
            for name in book.sheet_names if wanted is None else [wanted]:
                sheet, text = book.get_sheet_by_name(name, load_merged_cells=False), io.StringIO()
                csv.writer(text, lineterminator="\n").writerows(
                    sheet.to_python(skip_empty_area=False)
                )
                text.seek(0)
                source = f"{path}, sheet {name}" if len(book.sheet_names) > 1 else str(path)
                sheets.append(Sheet(source, text, [","]))
    return sheets


def read_text(path: Path, config: DataConfig) -> Rows:
    """Every sheet that has the columns."""
    tables, passed = [], []
    with opened(path, config) as sheets:
        for sheet in sheets:
            try:
                header, parts = _first_header(sheet, config)
            except UserError as error:
                passed.append((sheet, error))
            else:
                tables.append(_read_table(sheet, header, parts, config))
        if not tables:
            raise max(passed, key=lambda failure: failure[0].text.seek(0, io.SEEK_END))[1]
    rows = join_files(tables, str(path))
    rows.notes += [f"{sheet.source} lacks the columns, and was passed over." for sheet, _ in passed]
    return rows


def _first_header(sheet: Sheet, config: DataConfig) -> tuple[Header, Parts]:
    """The first row that names observations and actions."""
    source, failures = sheet.source, []
    for header in find_headers(sheet.text, sheet.separators, source):
        check_size(source, 1, len(header.names))
        try:
            return header, assign_parts(header.names, config, source)
        except UserError as error:
            failures.append((sum(map(bool, header.names)), error))
    if not failures:
        raise UserError(f"{source} is empty, or has no header: a row that names the columns.")
    width, failure = max(failures, key=lambda failure: failure[0])
    if width == 1:
        raise UserError(
            f"{source} has no header of several columns in its first {HEADER_LINES} lines. Add "
            "one, or say what lies between columns with data.separator=comma, semicolon, tab, "
            "space or the character itself."
        )
    raise failure


def _read_table(sheet: Sheet, header: Header, parts: Parts, config: DataConfig) -> Rows:
    """A block at a time, so that the text is never all in memory."""
    source, mark, long = sheet.source, stated_mark(config.decimal), "tag" in parts
    numeric = [name for part, names in parts.items() if part not in NOT_NUMBERS for name in names]
    check_size(f"{source}, to judge by its start,", sheet.least_rows, len(numeric), long)
    pieces, length = list[Rows](), 0
    for block in read_blocks(sheet.text, header, source):
        check_size(source, length + len(block.numbers), len(numeric), long)
        columns = dict(zip(header.names, block.columns, strict=True))
        used = {name: columns[name] for name in numeric}
        mark = mark or find_decimal_mark(used, block.numbers, header.separator, source)
        if config.decimal is None and not long:  # whose one column mixes all scales
            refuse_thousands(used, block.numbers, mark or ".", source)
        if length >= GLANCE:  # the other columns have said all that they can
            columns = {name: columns[name] for names in parts.values() for name in names}
        arrays = {name: _stored(cells) for name, cells in columns.items()}
        pieces.append(rows := gather(arrays, parts, source, mark, block.numbers))
        rows.unreadable |= {(row, ""): fault for row, fault in list(block.misshapen.items())[:1]}
        parts, length = parts | {"time": [*rows.clocks]}, length + len(rows)
    if not pieces:
        return Rows(source, {}, {}, np.empty(0, dtype=np.int64))
    pa.default_memory_pool().release_unused()
    rows = concatenate(pieces, source)
    rows.clocks = {name: _as_numbers(cells, mark or ".") for name, cells in rows.clocks.items()}
    if not long and _ends_in_totals(block):
        rows.unreadable[int(rows.numbers[-1]), ""] = "it is a row of totals, not a step"
        rows.values["observations"][-1] = np.inf
    if header.row > 1:
        rows.notes.append(f"The header is row {header.row}; what is above it was skipped.")
    for cells in header.units:
        rows.notes.append(f"Skipped a row of units below the header: {listing(cells)}.")
    if mark == "," and config.decimal is None:
        rows.notes.append("The decimal mark was taken to be the comma.")
    return rows


def _stored(cells: pa.Array) -> StoredArray:
    return StoredArray((len(cells),), np.dtype(str), lambda: cells)


def _as_numbers(clock: pd.Series, mark: str) -> pd.Series:
    """Unless it holds dates. It may have a decimal mark where no other column has."""
    head = pa.array(clock[:GLANCE].tolist(), pa.string())
    misfits = {each: len(read_cells(head, each)[1]) for each in (mark, ".", ",")}
    best = min(misfits, key=misfits.__getitem__)
    if 2 * misfits[best] >= len(head):
        return clock
    return pd.Series(read_cells(pa.table({"": clock})[0].combine_chunks(), best)[0])


def _ends_in_totals(block: Block) -> bool:
    """Its label is often in a column that is not used, and its sums would pass for a step."""
    return any(
        [cell.strip(" :").lower() in _TOTALS for cell in column[-2:].to_pylist()] == [False, True]
        for column in block.columns
    )
