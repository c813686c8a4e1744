"""Splitting delimited text into a header and blocks of cells."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from pgo2_lightning.data.limits import MAX_LINE_CHARACTERS
from pgo2_lightning.errors import UserError

_SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|"}
HEADER_LINES = 100
_UNIT_ROWS = 3
_PADDING = " \t\ufeff\u00a0"
_FIGURE = re.compile(r"[(+\-−]?[.,]?\d[\d\s.,:/eETZ+\-]*[)%]?|\d.*\d:\d\d.*")  # or a date
_BLOCK_CHARACTERS = 2**22
_NUMERIC = re.compile(r"[\d\s.,;|+\-eE]*\d[\d\s.,;|+\-eE]*")


@dataclass
class Header:
    names: list[str]
    separator: str
    row: int  # counted from 1, as a spreadsheet does
    end: int  # the lines down to its last
    top: list[str]  # the file's first lines

    @cached_property
    def units(self) -> list[list[str]]:
        """The rows of words alone that lie between it and the numbers."""
        found: list[list[str]] = []
        with suppress(csv.Error):
            for cells in _reader(self.top[self.end :], self.separator):
                if any(_FIGURE.fullmatch(cell.strip()) for cell in cells):
                    return found if len(found) <= _UNIT_ROWS else []
                if "".join(cells).strip():
                    found.append([cell.strip(_PADDING) for cell in cells])
        return []


@dataclass
class Block:
    columns: list[pa.Array]  # of strings
    numbers: np.ndarray
    misshapen: dict[int, str] = field(default_factory=dict)  # row number to what is wrong


def find_headers(file: TextIO, separators: list[str], source: str) -> list[Header]:
    """The rows at the top that are mostly words, under each separator, the first row first."""
    top = [line.lstrip("\ufeff") for line in islice(_lines(file, source), HEADER_LINES)]
    if any("\0" in line for line in top):
        raise UnicodeError("it contains NUL characters")
    found = []
    for separator in separators:
        with suppress(csv.Error):  # with the wrong separator, a wide row is a cell over csv's limit
            for row, cells in enumerate(reader := _reader(top, separator), start=1):
                # numpy.savetxt writes its header as a comment.
                names = [" ".join(cell.lstrip("#\ufeff").split()) for cell in cells]
                words = sum(bool(name) and not _NUMERIC.fullmatch(name) for name in names)
                if words and (row == 1 or 2 * words >= sum(map(bool, names))):
                    found.append(Header(names, separator, row, reader.line_num, top))
    return sorted(found, key=lambda header: (header.row, header.end, header.separator))


def read_blocks(file: TextIO, header: Header, source: str) -> Iterator[Block]:
    """The rows below the header, without the empty ones."""
    file.seek(0)
    rest, row = _lines(file, source), header.row + 1
    for _ in range(header.end):
        next(rest)
    while text := file.read(_BLOCK_CHARACTERS):
        text += next(rest, "")
        lines = text.count("\n") + (not text.endswith("\n"))
        block = _split_regular(text, lines, header, row) or _split_any(
            chain(io.StringIO(text), rest), lines, header, row, source
        )
        row += len(block.numbers)
        block = _without_rows(block, [""] * len(header.names))
        for cells in (header.names, *header.units):  # again, where exports were pasted together
            block = _without_rows(block, cells)
        if len(block.numbers):
            yield block


def _lines(file: TextIO, source: str) -> Iterator[str]:
    while line := file.readline(MAX_LINE_CHARACTERS):
        if len(line) == MAX_LINE_CHARACTERS:
            raise UserError(f"{source} has a line over the limit of {len(line):,} characters.")
        yield line


def separators_for(setting: str | None) -> list[str]:
    if setting is None:
        return list(_SEPARATORS.values())
    separator = {**_SEPARATORS, "space": " ", "\\t": "\t"}.get(setting, setting)
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
        raise UserError(
            f"data.separator must be comma, semicolon, tab, space or one character: {setting!r}."
        )
    return [separator]


def _reader(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _split_regular(text: str, lines: int, header: Header, row: int) -> Block | None:
    """The fast way, for a block in which every line is one full row."""
    if text.count('"') % 2:
        return None
    content, names = text.encode(), [str(index) for index in range(len(header.names))]
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(content),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(content) + 1, column_names=names
            ),
            pyarrow.csv.ParseOptions(delimiter=header.separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    if table.num_rows != lines:
        return None
    return Block([column.combine_chunks() for column in table.columns], row + np.arange(lines))


def _split_any(text: Iterator[str], lines: int, header: Header, row: int, source: str) -> Block:
    width = len(header.names)
    named = max(index for index, name in enumerate(header.names) if name) + 1
    reader = _reader(text, header.separator, strict=True)
    records: list[list[str]] = []
    misshapen = {}
    try:
        while reader.line_num < lines:
            cells = next(reader)
            if "".join(cells[width:] if len(cells) >= named else cells).strip():
                misshapen[row + len(records)] = _misshapen(len(cells), header)
                cells = ["inf"] * width
            records.append(cells[:width] + [""] * (width - len(cells)))
    except csv.Error as error:
        raise UserError(
            f"{source}, row {row + len(records)}: a quotation mark is misplaced or never closed "
            f"({error})."
        ) from error
    columns = [pa.array(column, pa.string()) for column in zip(*records, strict=True)]
    return Block(columns, row + np.arange(len(records)), misshapen)


def _misshapen(cells: int, header: Header) -> str:
    count = f"it has {cells} of the header's {len(header.names)} cells"
    if cells < len(header.names):
        return f"{count}, and stops before column {header.names[cells]!r} (is the file cut short?)"
    hint = " (a comma inside a number needs quotes around it)" if header.separator == "," else ""
    return f"it has {cells} cells, but the header has {len(header.names)}{hint}"


def _without_rows(block: Block, cells: list[str]) -> Block:
    """Leave out the rows that have just these cells."""
    same = np.ones(len(block.numbers), dtype=bool)
    for column, cell in zip(block.columns, cells, strict=False):
        trimmed = pc.utf8_trim(column, _PADDING) if cell else pc.utf8_trim_whitespace(column)
        same &= pc.equal(trimmed, cell).to_numpy(zero_copy_only=False)
        if not same.any():
            return block
    columns = [column.filter(~same) for column in block.columns]
    return Block(columns, block.numbers[~same], block.misshapen)
