"""CSV and TSV tables, as programs and spreadsheets save them."""

import gzip
import zlib
from collections import defaultdict
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from bs4 import UnicodeDammit

from pgo2_lightning.data.clocks import may_be_clock
from pgo2_lightning.data.columns import listing, unused
from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.limits import MAX_TEXT_BYTES, check_bytes, check_size
from pgo2_lightning.data.readers.arrays import check_next_width
from pgo2_lightning.data.readers.cells import (
    find_decimal_mark,
    parse_numbers,
    read_cells,
    refuse_thousands,
)
from pgo2_lightning.data.readers.records import Block, Header, read_blocks, read_header
from pgo2_lightning.data.rows import GLANCE, Rows
from pgo2_lightning.data.words import MISSING
from pgo2_lightning.errors import UserError

DECIMAL_MARKS = {None: None, "point": ".", ".": ".", "comma": ",", ",": ","}
_NOT_NUMBERS = ("episode", "time", "tag")
_HEAD_BYTES = 2**22  # from which the encoding is told
_TOTALS = ("total", "totals", "grand total", "sum", "average")


def read_text(path: Path, config: DataConfig) -> Rows:
    check_bytes(str(path), path.stat().st_size, MAX_TEXT_BYTES)
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    encoding = config.encoding
    try:
        with opener(path, "rb") as start:
            head = start.read(_HEAD_BYTES) + start.readline(_HEAD_BYTES)
        encoding = encoding or encoding_of(head)
        with opener(path, "rt", encoding=encoding) as file:
            header = read_header(file, config, str(path))
            # Rather than read for minutes and then refuse. Later lines may be longer.
            least = int(0.8 * path.stat().st_size * head.count(b"\n") / max(len(head), 1))
            width = sum(map(len, header.parts.values()))
            check_size(f"{path}, to judge by its start,", least, width, "tag" in header.parts)
            return read_table(file, header, config, str(path))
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


def encoding_of(head: bytes) -> str | None:
    even = head + b"\0" * (len(head) % 2)  # a line of UTF-16 may end a byte after its line feed
    return UnicodeDammit(even, user_encodings=["utf-8", "cp1252"]).original_encoding


def read_table(file: TextIO, header: Header, config: DataConfig, source: str) -> Rows:
    if config.decimal not in DECIMAL_MARKS:
        raise UserError(f"data.decimal must be point or comma, not {config.decimal!r}.")
    names = {part: tuple(header.names[i] for i in at) for part, at in header.parts.items()}
    if "tag" not in names:
        check_next_width(source, {part: len(columns) for part, columns in names.items()})
    numeric = {part: at for part, at in header.parts.items() if part not in _NOT_NUMBERS}
    used = [index for indices in numeric.values() for index in indices]

    rows = Rows(source, {}, names, np.empty(0, dtype=np.int64))
    pieces: dict[str, list] = {part: [] for part in (*header.parts, "numbers")}
    texts: dict[str, dict[int, pd.Series]] = defaultdict(dict)
    mark, length = DECIMAL_MARKS[config.decimal], 0
    ids: dict[str, dict[str, int]] = {"episode": {}, "tag": {}}
    spare = _Spare(header)
    for block in read_blocks(file, header, source):
        check_size(source, length + len(block.numbers), len(used), "tag" in names)
        named = [(header.names[index], block.columns[index]) for index in used]
        mark = mark or find_decimal_mark(named, block.numbers, header.separator, source)
        if config.decimal is None and "tag" not in names:  # whose one column mixes all scales
            refuse_thousands(named, block.numbers, mark or ".", source)
        spare.add(block)
        for part, indices in numeric.items():
            values = np.empty((len(indices), len(block.numbers)), float if part == "where" else "f")
            for position, (index, name) in enumerate(zip(indices, names[part], strict=True)):
                with np.errstate(over="ignore"):
                    values[position], words = _column(block, index, name, mark or ".", rows)
                if len(words):
                    cells = pc.utf8_trim_whitespace(block.columns[index].take(words))
                    texts[name][length] = cells.to_pandas().set_axis(length + words)
            pieces[part].append(np.ascontiguousarray(values.T))
        for part in ids.keys() & header.parts.keys():
            pieces[part].append(_codes(block, header.parts[part][0], ids[part]))
        pieces["numbers"].append(block.numbers)
        rows.unreadable |= {(row, ""): fault for row, fault in list(block.misshapen.items())[:1]}
        length += len(block.numbers)
    if not length:
        return rows

    pa.default_memory_pool().release_unused()
    rows.numbers = np.concatenate(pieces.pop("numbers"))
    rows.values = {part: np.concatenate(pieces.pop(part)) for part in numeric}
    rows.texts = {name: pd.concat(found.values()) for name, found in texts.items()}
    if "where" in names:
        rows.tested = dict(zip(names["where"], rows.values.pop("where").T, strict=True))
    if "episode" in pieces:
        rows.episodes, rows.ids = np.concatenate(pieces["episode"]), list(ids["episode"])
    if "tag" in pieces:
        rows.tags = pd.Categorical.from_codes(
            np.concatenate(pieces["tag"]), pd.Index([*ids["tag"]])
        )
    elif _ends_in_totals(block):
        rows.unreadable[int(rows.numbers[-1]), ""] = "it is a row of totals, not a step"
        rows.values["observations"][-1] = np.inf
    if header.row > 1:
        rows.notes.append(f"The header is row {header.row}; what is above it was skipped.")
    for cells in header.units:
        rows.notes.append(f"Skipped a row of units below the header: {listing(cells)}.")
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
        for index in () if self.length else [*self.unused, *self.header.parts.get("where", ())]:
            name, first = self.header.names[index], block.columns[index][0].as_py()
            if "time" not in self.header.parts and may_be_clock(name, first):
                self.clocks[index] = []
            elif index in self.unused:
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


def _column(
    block: Block, index: int, name: str, mark: str, rows: Rows
) -> tuple[np.ndarray, np.ndarray]:
    """The values, and the positions of the words."""
    values, unreadable, words = read_cells(block.columns[index], mark)
    for row in unreadable[:1].tolist():
        cell = block.columns[index][row : row + 1]
        fault = f"{cell[0].as_py()[:40]!r} is not a number"
        if not len(parse_numbers(cell, "," if mark == "." else ".")[1]):
            fault += f" where the decimal mark is {mark!r} (data.decimal=point or comma)"
        rows.unreadable[int(block.numbers[row]), name] = fault
    return values, words


def _codes(block: Block, index: int, ids: dict[str, int]) -> np.ndarray:
    encoded: pa.DictionaryArray = pc.utf8_trim_whitespace(block.columns[index]).dictionary_encode()
    known = [
        -1 if label.lower() in MISSING else ids.setdefault(label, len(ids))
        for label in encoded.dictionary.to_pylist()
    ]
    codes = np.array(known, dtype=np.int64)[encoded.indices.to_numpy()]
    codes[np.isin(block.numbers, list(block.misshapen))] = -1
    return codes
