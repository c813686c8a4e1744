"""Several files' rows as one log."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pgo2_lightning.data.columns import listing, plain
from pgo2_lightning.data.rows import Rows
from pgo2_lightning.errors import UserError


def concatenate(pieces: Sequence[Rows], source: str) -> Rows:
    """Rows with the same columns, and numbers of their own. The pieces are used up."""
    first, starts = pieces[0], np.cumsum([0, *map(len, pieces)])
    joined = Rows(source, {}, first.names, np.concatenate([rows.numbers for rows in pieces]))
    for part in list(first.values):
        joined.values[part] = np.concatenate([rows.values.pop(part) for rows in pieces])
    for kind in ("ids", "clocks", "labels", "texts"):
        found = defaultdict(list)
        for rows, start in zip(pieces, starts, strict=False):
            for name, cells in getattr(rows, kind).items():
                found[name].append(cells.set_axis(cells.index + start))
        setattr(joined, kind, {name: pd.concat(cells) for name, cells in found.items()})
    joined.unreadable = {cell: why for rows in pieces for cell, why in rows.unreadable.items()}
    joined.real_actions = any(rows.real_actions for rows in pieces)
    joined.unused = list(dict.fromkeys(name for rows in pieces for name in rows.unused))
    joined.notes = list(dict.fromkeys(note for rows in pieces for note in rows.notes))
    return joined


def join_files(files: Sequence[Rows], source: str) -> Rows:
    """Each file ends an episode, unless a column of times shows that the next one runs on."""
    files = [rows for rows in files if len(rows)] or files[:1]
    if len(files) == 1:
        return files[0]
    first, sources, breaks = files[0], [rows.source for rows in files], list[Any]()
    offsets = np.cumsum([0, *(rows.numbers[-1] + (rows.numbers[0] == 0) for rows in files)])
    for rows, offset in zip(files, offsets.tolist(), strict=False):
        align(rows, first.names, first.source)
        if [*map(plain, rows.clocks)] != [*map(plain, first.clocks)]:
            raise UserError(
                f"{rows.source} has its times in {listing([*rows.clocks])}, and {first.source} in "
                f"{listing([*first.clocks])}. Name one column with data.columns.time=NAME."
            )
        rows.clocks = dict(zip(first.clocks, rows.clocks.values(), strict=True))
        rows.numbers = rows.numbers + offset
        rows.unreadable = {(at + offset, name): why for (at, name), why in rows.unreadable.items()}
        breaks += [
            np.zeros(len(rows) - 1, bool) if rows.breaks is None else rows.breaks[:-1],
            [True],
        ]
    joined, lasts = concatenate(files, source), [int(rows.numbers[-1]) for rows in files]

    def locate(number: int) -> str:
        index = bisect_left(lasts, number)
        return f"{sources[index]}, row {number - offsets[index]}"

    joined.breaks, joined.locate = np.concatenate(breaks), locate
    shown = listing([name.replace("\\", "/").rpartition("/")[2] for name in sources])
    joined.notes.insert(0, f"Joined {shown}. Their rows are numbered on from one to the next.")
    return joined


def align(rows: Rows, names: dict[str, tuple[str, ...]], other: str) -> None:
    """Give the rows those columns, in that order and spelling."""
    by_name: list[dict[str, Any]] = [rows.texts, rows.words]
    for part in names | rows.names:
        ours, wanted = rows.names.get(part, ()), names.get(part, ())
        keys = [plain(name) for name in ours]
        if sorted(keys) != sorted(map(plain, wanted)):
            raise UserError(
                f"{rows.source} has {listing(ours)} for the {part.replace('_', ' ')}, and {other} "
                f"has {listing(wanted)}. They need the same columns."
            )
        if ours == wanted:
            continue
        order = [ours.index(name) if name in ours else keys.index(plain(name)) for name in wanted]
        if part in rows.values:
            rows.values[part] = np.ascontiguousarray(rows.values[part][:, order])
        rows.names[part] = wanted
        for index, name in zip(order, wanted, strict=True):
            for kept in by_name:
                if ours[index] in kept:
                    kept[name] = kept[ours[index]]
