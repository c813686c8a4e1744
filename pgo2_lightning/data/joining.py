"""Several files' rows as one log."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

import numpy as np

from pgo2_lightning.data.columns import listing, plain
from pgo2_lightning.data.limits import check_size
from pgo2_lightning.data.rows import GLANCE, Rows
from pgo2_lightning.errors import UserError


def join_files(files: Sequence[Rows], source: str) -> Rows:
    """Each file ends an episode, unless a column of times shows that the next one runs on."""
    files = [rows for rows in files if len(rows)] or files[:1]
    first = files[0]
    if len(files) == 1:
        return first
    import pandas as pd

    lengths = [len(rows) for rows in files]
    check_size(source, sum(lengths), sum(part.shape[1] for part in first.values.values()))
    offsets = np.cumsum([0, *(rows.numbers[-1] + (rows.numbers[0] == 0) for rows in files)])
    for rows, offset in zip(files, offsets, strict=False):
        align(rows, first.names, first.source)
        if plain(" ".join(rows.clocks)) != plain(" ".join(first.clocks)):
            raise UserError(
                f"{rows.source} has its times in {listing([*rows.clocks])}, and {first.source} in "
                f"{listing([*first.clocks])}. Name one column with data.columns.time=NAME."
            )
        rows.numbers = rows.numbers + offset
    joined = Rows(source, {}, first.names, np.concatenate([rows.numbers for rows in files]))
    for part in list(first.values):
        joined.values[part] = np.concatenate([rows.values.pop(part) for rows in files])
    for name in first.tested:
        joined.tested[name] = np.concatenate([rows.tested[name] for rows in files])
    for index, name in enumerate(first.clocks):
        pieces = [pd.Series([*rows.clocks.values()][index]) for rows in files]
        joined.clocks[name] = pd.concat(pieces, ignore_index=True)
    starts = np.cumsum([0, *lengths])
    for name in {name for rows in files for name in rows.texts}:
        found = [(rows.texts.get(name), start) for rows, start in zip(files, starts, strict=False)]
        joined.texts[name] = pd.concat(
            [texts.set_axis(texts.index + start) for texts, start in found if texts is not None]
        )
    if first.tags is not None:
        tags: list[Any] = [rows.tags for rows in files]
        joined.tags = pd.api.types.union_categoricals(tags)
    if first.episodes is not None:
        joined.episodes = _shared_ids(files)
    joined.breaks = np.concatenate(
        [np.zeros(len(rows), dtype=bool) if rows.breaks is None else rows.breaks for rows in files]
    )
    joined.breaks[starts[1:] - 1] = True
    for name in set(first.labels).intersection(*(rows.labels for rows in files)):
        joined.labels[name] = np.concatenate([rows.labels[name] for rows in files])[:GLANCE]
    for rows, offset in zip(files, offsets, strict=False):
        joined.unreadable |= {
            (at + int(offset), name): why for (at, name), why in rows.unreadable.items()
        }
    joined.real_actions = any(rows.real_actions for rows in files)
    joined.unused = list(dict.fromkeys(name for rows in files for name in rows.unused))
    sources, lasts = [rows.source for rows in files], [int(rows.numbers[-1]) for rows in files]

    def locate(number: int) -> str:
        index = bisect_left(lasts, number)
        return f"{sources[index]}, row {number - offsets[index]}"

    joined.locate = locate
    shown = listing([name.replace("\\", "/").rpartition("/")[2] for name in sources])
    joined.notes = [f"Joined {shown}. Their rows are numbered on from one to the next."]
    joined.notes += dict.fromkeys(note for rows in files for note in rows.notes)
    return joined


def align(rows: Rows, names: dict[str, tuple[str, ...]], other: str) -> None:
    """Give the rows those columns, in that order and spelling."""
    by_name: list[dict[str, Any]] = [rows.texts, rows.words, rows.tested]
    for part in (names.keys() | rows.names.keys()) - {"time"}:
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


def _shared_ids(files: Sequence[Rows]) -> np.ndarray:
    known: dict[str, int] = {}
    pieces = []
    for place, rows in enumerate(files):
        assert rows.episodes is not None
        labels = rows.ids or [f"{place}/{code}" for code in range(rows.episodes.max() + 1)]
        codes = [known.setdefault(label, len(known)) for label in labels]
        pieces.append(np.array([*codes, -1])[rows.episodes])
    return np.concatenate(pieces)
