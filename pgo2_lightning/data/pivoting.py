"""Long tables: a row for each reading, with its tag, its time and its value."""

from dataclasses import replace

import numpy as np

from pgo2_lightning.data.clocks import find_clock
from pgo2_lightning.data.columns import assign_parts, listing, unused
from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.limits import check_size
from pgo2_lightning.data.resampling import resampled
from pgo2_lightning.data.rows import Rows, counted
from pgo2_lightning.data.selection import holds, refuse_none
from pgo2_lightning.data.words import as_categories, code_words
from pgo2_lightning.errors import UserError


def pivot(rows: Rows, config: DataConfig) -> Rows:
    """The tags are the columns that `data.columns` names."""
    assert rows.tags is not None
    tags, codes = [str(tag) for tag in rows.tags.categories], rows.tags.codes
    settings = replace(config.columns, time=None, episode=None, tag=None, value=None)
    clock = find_clock(rows, config)
    if clock is None:
        raise UserError(f"{rows.source}: name its column of times with data.columns.time=NAME.")
    rows.times, rows.dated, rows.clock_names = clock.times, clock.dated, clock.names
    passed, texts = np.ones(len(rows), dtype=bool), rows.texts.get(rows.names["value"][0])
    if rows.tested:
        code_words(rows)
        refuse_none(rows, config, passed := holds(rows, config))
        rows.notes.append(f"data.where left out {counted(int((~passed).sum()), 'reading')}.")
        config, rows.tested = replace(config, where=None), {}
    names = [*tags, *clock.names]
    parts = assign_parts(names, replace(config, columns=settings), rows.source)
    used = sorted({index for indices in parts.values() for index in indices})
    _note_left_out(rows, [names[i] for i in unused(tags, parts)])

    wanted, timed = np.isin(codes, used) & passed, np.isfinite(clock.times)
    if (lost := wanted & ~timed).any():
        fault = f"row {rows.numbers[lost.argmax()]}: its time is missing or unreadable"
        if not config.drop_bad_rows:
            raise UserError(f"{rows.source}, {fault}. Correct it, or set data.drop_bad_rows=true.")
        rows.notes.append(f"Dropped {counted(int(lost.sum()), 'reading')}. The first is {fault}.")
    ids = np.zeros(len(rows), dtype=np.int8) if rows.episodes is None else rows.episodes
    order = np.flatnonzero(wanted & timed)
    order = order[np.lexsort((clock.times[order], ids[order]))]
    values, rows.texts, rows.unreadable = rows.values.pop("value")[order, 0], {}, {}
    rows.clocks, rows.tags, rows.unused, codes = {}, None, [], codes[order]
    rows.take(order)

    readings = {}
    for index in used:
        places = np.flatnonzero(codes == index)
        cells, name = values[places], names[index]
        if texts is not None and len(own := texts.reindex(order[places]).dropna()):
            own.index = np.flatnonzero(np.isin(order[places], own.index))
            if labels := as_categories(cells, own):
                rows.words[name] = labels
            for place, word in own[np.isinf(cells[own.index])][:1].items():
                rows.unreadable[int(rows.numbers[places[place]]), name] = (
                    f"{word!r} is not a number"
                )
        known = ~np.isnan(cells)
        readings[name] = places[known], cells[known]
        _refuse_mixed(rows, name, *readings[name])
    check_size(rows.source, max(len(cells) for _, cells in readings.values()), len(used))
    rows.names |= {part: tuple(names[index] for index in at) for part, at in parts.items()}
    return resampled(rows, lambda _, name: readings[name], config)


def _note_left_out(rows: Rows, tags: list[str]) -> None:
    rows.notes.append("Each row is one reading, and the tags were made into columns.")
    if left := [*tags, *(name for name in rows.unused if name not in rows.clocks)]:
        rows.notes.append(f"Not used: {listing(left)}.")


def _refuse_mixed(rows: Rows, name: str, places: np.ndarray, cells: np.ndarray) -> None:
    assert rows.times is not None
    clash = (np.diff(rows.times[places]) == 0) & (cells[1:] != cells[:-1])
    if rows.episodes is not None:
        clash &= np.diff(rows.episodes[places]) == 0
    # Two readings may share a second now and then, but not time after time.
    if (np.diff(np.flatnonzero(clash)) <= 2).sum() >= 3:
        first, second = rows.numbers[places[clash.argmax() :][:2]]
        raise UserError(
            f"{rows.source}: rows {first} and {second}, among others, give {name!r} two values at "
            "one time. If the clocks were put back, name the zone, as in "
            "data.timezone=Europe/Berlin. If they are from different systems, name the column "
            "that says which with data.columns.episode=NAME."
        )
