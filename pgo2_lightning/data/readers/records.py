"""Splitting delimited text into a header and blocks of cells."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from pgo2_lightning.data.columns import Parts, assign_parts
from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.limits import MAX_LINE_CHARACTERS, check_size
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
    parts: Parts
    separator: str
    row: int  # counted from 1, as a spreadsheet does
    units: list[list[str]]  # the rows of words alone that lie between it and the numbers


@dataclass
class Block:
    columns: list[pa.Array]  # of strings
    numbers: np.ndarray
    misshapen: dict[int, str] = field(default_factory=dict)  # row number to what is wrong


def read_header(file: TextIO, config: DataConfig, source: str, between: str = "") -> Header:
    """The first row that names observations and actions. `file` is left just below it."""
    lines = [line.lstrip("\ufeff") for line in islice(_lines(file, source), HEADER_LINES)]
    separators = [between] if between else separators_for(config.separator)
    if any("\0" in line for line in lines):
        raise UnicodeError("it contains NUL characters")
    failures = []
    for row, end, separator, names in sorted(header_candidates(lines, separators)):
        check_size(source, 1, len(names))
        try:
            parts = assign_parts(names, config, source)
        except UserError as error:
            failures.append((sum(map(bool, names)), error))
            continue
        file.seek(0)
        for _ in range(end):
            file.readline()
        return Header(names, parts, separator, row, unit_rows(lines[end:], separator))
    if not "".join(lines).strip():
        raise UserError(f"{source} is empty.")
    if not failures:
        raise UserError(f"{source} has no header. Add a first row that names the columns.")
    width, failure = max(failures, key=lambda failure: failure[0])
    if width == 1:
        raise UserError(
            f"{source} has no header of several columns in its first {HEADER_LINES} lines. Add "
            "one, or say what lies between columns with data.separator=comma, semicolon, tab, "
            "space or the character itself."
        )
    raise failure


def read_blocks(file: TextIO, header: Header, source: str) -> Iterator[Block]:
    """The rows below the header, without the empty ones."""
    rest, row = _lines(file, source), header.row + 1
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


def header_candidates(
    lines: list[str], separators: list[str]
) -> Iterator[tuple[int, int, str, list]]:
    for separator in separators:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        try:
            for row, cells in enumerate(reader, start=1):
                # numpy.savetxt writes its header as a comment.
                names = [" ".join(cell.lstrip("#\ufeff").split()) for cell in cells]
                words = sum(bool(name) and not _NUMERIC.fullmatch(name) for name in names)
                if words and (row == 1 or 2 * words >= sum(map(bool, names))):
                    yield row, reader.line_num, separator, names
        except csv.Error:
            continue  # with the wrong separator, a wide row is one cell over csv's limit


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
    reader = csv.reader(text, delimiter=header.separator, skipinitialspace=True, strict=True)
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


def unit_rows(lines: list[str], separator: str) -> list[list[str]]:
    found: list[list[str]] = []
    with suppress(csv.Error):
        for cells in csv.reader(lines, delimiter=separator, skipinitialspace=True):
            if any(_FIGURE.fullmatch(cell.strip()) for cell in cells):
                return found if len(found) <= _UNIT_ROWS else []
            if "".join(cells).strip():
                found.append([cell.strip(_PADDING) for cell in cells])
    return []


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
