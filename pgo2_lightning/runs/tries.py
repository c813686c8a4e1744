"""The results of queries, from a table with a row for each."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from pgo2_lightning.data.codebook import Column
from pgo2_lightning.data.columns import NEXT_NAMES, plain
from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.readers.cells import find_decimal_mark, read_cells, stated_mark
from pgo2_lightning.data.readers.records import (
    Block,
    Header,
    find_headers,
    read_blocks,
    separators_for,
)
from pgo2_lightning.data.readers.text import opened
from pgo2_lightning.errors import UserError
from pgo2_lightning.queries.entries import Columns

_FLAGS = ("terminated", "truncated", "discard")
_GROUPS = ("observation", "action", "next_observation")
_TICKS = ("x", "✓", "✔")
# Words that may be meant for one of `tell`'s arguments, or may not.
_LOOKALIKES = {
    "terminated": ("done", "terminal", "ended"),
    "truncated": ("timeout",),
    "discard": ("spoiled", "spoilt", "skip", "ignore", "exclude"),
    "observation": ("obs", "observation", "state"),
    "action": ("action", "applied"),
}

Places = dict[str, dict[str, int]]  # for each of `tell`'s arguments: its columns in the file


def read_tries(
    path: str | PathLike[str], columns: Columns, data: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """Each row as `QueryCampaign.tell`'s arguments, in the order of the queries.

    `data` is the run's `data.*`. It describes the log, so it only settles what this file does not.
    """
    spellings, tries, origins = _spellings(columns, data), {}, dict[int, str]()
    for source, header, blocks in _tables(Path(path), data):
        table = _Table(source, blocks, header, _places(header.names, spellings, source), columns)
        for row, told in table.tries(stated_mark(data.get("decimal"))):
            where, query = f"{source}, row {row}", told["query"]
            if query in origins:
                raise UserError(f"Query {query} is there twice: {origins[query]}, and {where}.")
            tries[query], origins[query] = told, where
    if not tries:
        raise UserError(
            f"{path} has no tries. It needs a header with a column 'query' beside the results, "
            "such as 'reward', and under it a row for each query."
        )
    return [tries[query] for query in sorted(tries)]


def _tables(path: Path, data: Mapping[str, Any]) -> Iterator[tuple[str, Header, list[Block]]]:
    """Each sheet that has a header: the widest row with a column for the query."""
    with opened(path, DataConfig(), data.get("encoding") or "cp1252") as sheets:
        for source, text, separators, _ in sheets:
            also = separators_for(data.get("separator")) if len(separators) > 1 else []
            found = find_headers(text, separators + also, source)
            found = [one for one in found if "query" in map(_key, one.names)]
            header = max(found, key=lambda one: sum(map(bool, one.names)), default=None)
            if header is not None and sum(map(bool, header.names)) > 1:
                yield source, header, list(read_blocks(text, header, source))


def _spellings(columns: Columns, data: Mapping[str, Any]) -> dict[str, dict[str, list[str]]]:
    """For each argument and each of its values, the headers that give it, the usual one first."""
    logged, observed = data.get("columns") or {}, columns.users_observation_names
    following = {
        name: [pattern.format(name) for pattern in ("next_{}", *NEXT_NAMES)] for name in observed
    }
    if len(own := logged.get("next_observations") or ()) == len(observed):
        for name, spelling in zip(observed, own, strict=True):
            following[name].append(str(spelling))
    singles = ("query", "reward", *_FLAGS)
    return {part: {part: [part, str(logged.get(part) or part)]} for part in singles} | {
        "observation": {name: [name] for name in observed},
        "action": {name: [name] for name in columns.users_action_names},
        "next_observation": following,
    }


def _key(name: str) -> str:
    """One spelling for `next_level`, `Level next` and `NextLevel`."""
    return "".join(sorted(plain(name).strip("#:_").split("_"), key=lambda word: word != "next"))


def _places(
    names: Sequence[str], spellings: dict[str, dict[str, list[str]]], source: str
) -> Places:
    known = {one for group in spellings.values() for ways in group.values() for one in ways}
    keys, places, absent = [_key(name) for name in names], Places(), dict[str, str]()
    for part, group in spellings.items():
        for name, ways in group.items():
            for way in ways:
                key = _key(way)
                found = [
                    index
                    for index, header in enumerate(names)
                    if header == way or (header not in known and keys[index] == key)
                ]
                if len(found) > 1:
                    raise UserError(f"{source} has {len(found)} columns for {way!r}. Keep one.")
                if found:
                    places.setdefault(part, {})[name] = found[0]
                    break
            else:
                absent[_key(ways[0])] = ways[0]
        if part not in places:
            absent = (
                dict.fromkeys(_LOOKALIKES.get(part, ()), next(iter(group.values()))[0]) | absent
            )
    taken = {index for group in places.values() for index in group.values()}
    for index, name in enumerate(names):
        if name and index not in taken and (meant := _resembled(name, absent)):
            raise UserError(
                f"{source}: column {name!r} looks like {meant!r}. Call it that; or, if it is "
                "something else, give it another name."
            )
    return places


def _resembled(name: str, absent: dict[str, str]) -> str | None:
    """The name that this one misspells, or holds among other words such as a unit."""
    key, words = _key(name), plain(name.replace("(", " ").replace(")", " ")).split("_")
    spans = {_key("_".join(words[i:j])) for j in range(len(words) + 1) for i in range(j)}
    near = [
        *sorted(spans & absent.keys(), key=lambda span: (-len(span), span)),
        *get_close_matches(key, absent, n=1, cutoff=0.8),
        *(other for other in absent if sorted(other) == sorted(key)),
    ]
    return absent[near[0]] if near else None


class _Table:
    """The cells below one header."""

    def __init__(
        self, source: str, blocks: list[Block], header: Header, places: Places, columns: Columns
    ) -> None:
        self.source, self.header, self.places = source, header, places
        self.uses = Counter(index for group in places.values() for index in group.values())
        self.rows, self.cells = list[int](), {index: list[str]() for index in self.uses}
        for block in blocks:
            for row, fault in block.misshapen.items():
                raise UserError(f"{source}, row {row}: {fault}.")
            self.rows += block.numbers.tolist()
            for index, cells in self.cells.items():
                cells += [cell.strip() for cell in block.columns[index].to_pylist()]
        book, observed = columns.codebook, columns.users_observation_names
        self.wanted = dict.fromkeys(_GROUPS, observed) | {"action": columns.users_action_names}
        coded = {one.name: one for one in book.observations + book.actions if one.values}
        self.categories: dict[int, Column] = {
            index: coded[name]
            for part in _GROUPS
            for name, index in places.get(part, {}).items()
            if name in coded
        }
        self.numbers: dict[int, np.ndarray] = {}

    def tries(self, stated_mark: str | None) -> Iterator[tuple[int, dict[str, Any]]]:
        """Each with the number of its row. A row with only a remark is none."""
        numeric = {
            index: pa.array(cells, pa.string())
            for index, cells in self.cells.items()
            if index not in self.categories
        }
        self.mark = self._mark(numeric, stated_mark)
        wordless = {*self.places["query"].values(), *self.places.get("reward", {}).values()}
        for index, cells in numeric.items():
            values, _, words = read_cells(cells, self.mark)
            worded = np.isin(np.arange(len(values)), words) & (index in wordless)
            self.numbers[index] = np.where(worded, np.nan, values)
        for at, row in enumerate(self.rows):
            if any(cells[at] for cells in self.cells.values()):
                yield row, self._try(at)

    def _mark(self, numeric: dict[int, pa.Array], stated: str | None) -> str:
        named = {self.header.names[index]: cells for index, cells in numeric.items()}
        try:
            found = find_decimal_mark(
                named, np.array(self.rows), self.header.separator, self.source
            )
        except UserError as error:
            if stated is None:
                raise UserError(
                    f"{str(error).rpartition(' Say which')[0]} If it is a decimal, add a zero to "
                    "its end; if not, take the mark out."
                ) from error
            found = stated
        return found or "."

    def _try(self, at: int) -> dict[str, Any]:
        given = {
            part: index
            for part in ("reward", *_FLAGS)
            if (index := self.places.get(part, {}).get(part)) is not None and self.cells[index][at]
        }
        query = float(self.numbers[index := self.places["query"]["query"]][at])
        if not (query >= 1 and query.is_integer()):
            raise self._fault(at, index, "is not a query's number, as `pgo2 ask` gave it")
        told: dict[str, Any] = {"query": int(query)}
        told |= {part: self._flag(at, given[part]) for part in _FLAGS if part in given}
        if told.get("discard"):  # what was noted of a spoiled try is of no use
            return {"query": told["query"], "discard": True}
        if "reward" in given:
            told["reward"] = self._value(at, given["reward"])
        return told | {part: values for part in _GROUPS if (values := self._group(at, part))}

    def _group(self, at: int, part: str) -> dict[str, Any]:
        found = self.places.get(part, {})
        filled = {name: index for name, index in found.items() if self.cells[index][at]}
        # A column with two parts, such as a reward that is also observed, begins no group.
        if not (own := [index for index in filled.values() if self.uses[index] == 1]):
            return {}
        for name in self.wanted[part]:
            if name not in filled:
                usual = f"next_{name}" if part == "next_observation" else name
                lacking = self.header.names[found[name]] if name in found else usual
                raise UserError(
                    f"{self.source}, row {self.rows[at]}, column {lacking!r}: it is "
                    f"{'empty' if name in found else 'missing'}, and "
                    f"{self.header.names[own[0]]!r} is filled in. Give all of the "
                    f"{part.replace('_', ' ')}, or none."
                )
        return {name: self._value(at, index) for name, index in filled.items()}

    def _value(self, at: int, index: int) -> Any:
        if (column := self.categories.get(index)) is not None:
            try:
                return column.values[column.index(self.cells[index][at])]
            except UserError as error:
                choices = ", ".join(map(repr, column.values))
                raise self._fault(at, index, f"is not one of {choices}") from error
        if not np.isfinite(value := self.numbers[index][at]):
            raise self._fault(at, index, "is not a number")
        return float(value)

    def _flag(self, at: int, index: int) -> bool:
        cell = self.cells[index][at]
        value = 1 if cell.lower() in _TICKS else read_cells(pa.array([cell]), self.mark)[0][0]
        if value not in (0, 1):
            raise self._fault(at, index, "is neither yes nor no")
        return bool(value)

    def _fault(self, at: int, index: int, fault: str) -> UserError:
        where = f"{self.source}, row {self.rows[at]}, column {self.header.names[index]!r}"
        return UserError(f"{where}: {self.cells[index][at][:40]!r} {fault}.")
