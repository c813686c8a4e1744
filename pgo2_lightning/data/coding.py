"""Drawing up a log's codebook, and putting its numbers in the place of the user's values."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from math import prod

import numpy as np

from pgo2_lightning.data.codebook import MISSING, SWITCHES, Codebook, Column
from pgo2_lightning.data.columns import listing
from pgo2_lightning.data.limits import MAX_CATEGORIES, MAX_CODED_ACTIONS, check_size
from pgo2_lightning.data.rows import Rows, counted
from pgo2_lightning.data.spaces import DiscreteActions
from pgo2_lightning.errors import UserError

MOST_GUESSED_CHOICES = 20


def draw_up(rows: Rows, counts: Sequence[int], starts: Sequence[int], real: bool) -> Codebook:
    """`counts` and `starts` are the stated ones, if any. `real` actions have bounds."""
    observed = []
    for index, name in enumerate(rows.names["observations"]):
        parts = [part for part in ("observations", "next_observations") if part in rows.values]
        used = [_used(rows, part, index) for part in parts if name in rows.words]
        observed.append(_column(rows, name, sorted({word for words in used for word in words})))
    book = Codebook(tuple(observed), _actions(rows, counts, starts, real))
    if prod(len(column.values) for column in book.actions) > MAX_CODED_ACTIONS:
        raise UserError(
            f"{rows.source}: the values of {listing(book.action_columns)} have more than "
            f"{MAX_CODED_ACTIONS:,} combinations, which is the limit. Use fewer action columns."
        )
    return book if book else Codebook()


def apply_codebook(rows: Rows, book: Codebook) -> None:
    """A value that the codebook lacks makes its row a bad one."""
    for part in ("observations", "next_observations"):
        if part in rows.values and (book or rows.words.keys() & set(rows.names[part])):
            _code_observations(rows, part, book.observations)
    if book.codes_actions:
        name, joint = "+".join(book.action_columns), np.zeros(len(rows), dtype=np.float32)
        for index, column in enumerate(book.actions):
            joint = joint * len(column.values) + _places(rows, "actions", index, column, name)
        rows.values["actions"], rows.names["actions"] = joint[:, None], (name,)
        rows.real_actions = False
    else:
        for index, name in enumerate(rows.names["actions"]):
            places = _places(rows, "actions", index, _numeric(rows, name), name)
            rows.values["actions"][:, index] = places
    for column in book.observations + book.actions:
        if column.values:
            read = "is 0 or 1 for" if column.switch else "has the values"
            rows.notes.append(f"{column.name!r} {read} {listing([*map(str, column.values)])}.")


def _code_observations(rows: Rows, part: str, columns: tuple[Column, ...]) -> None:
    pieces = []
    names: list[str] = []
    for index, name in enumerate(rows.names[part]):
        coded = columns and columns[index].values
        column = replace(columns[index], name=name) if coded else _numeric(rows, name)
        names += column.coded_names
        check_size(rows.source, len(rows), len(names))
        cells = _places(rows, part, index, column, column.coded_names[0])[:, None]
        if column.values and not column.switch:
            cells = np.where(np.isfinite(cells), cells == np.arange(len(column.values)), cells)
        pieces.append(cells)
    rows.values[part], rows.names[part] = np.hstack(pieces, dtype=np.float32), tuple(names)


def _numeric(rows: Rows, name: str) -> Column:
    """Where numbers are needed, a switch is 0 or 1, and any other text is a fault."""
    return _switch(name, rows.words.get(name, [])) or Column(name)


def _switch(name: str, words: list[str]) -> Column | None:
    spelt = {word.lower(): word for word in reversed(words)}
    for pair in SWITCHES:
        if words and spelt.keys() <= set(pair):
            return Column(name, tuple(spelt.get(word, word.upper()) for word in pair), switch=True)
    return None


def _actions(
    rows: Rows, counts: Sequence[int], starts: Sequence[int], real: bool
) -> tuple[Column, ...]:
    names = rows.names["actions"]
    if real or (len(counts) < 2 and not rows.words.keys() & set(names)):
        return tuple(map(Column, names))
    if counts and len(counts) != len(names):
        raise UserError(
            f"{rows.source} has {counted(len(names), 'action column')} ({listing(names)}), but "
            f"task.action_count has {counted(len(counts), 'number')}. Give one for each."
        )
    columns = []
    for index, name in enumerate(names):
        if name in rows.words:
            columns.append(_column(rows, name, _used(rows, "actions", index)))
            if counts and counts[index] != len(columns[-1].values):
                raise UserError(
                    f"{rows.source}: task.action_count gives {name!r} {counts[index]} values, but "
                    f"the log has {listing([*map(str, columns[-1].values)])}. Text needs no count."
                )
            continue
        space = (
            number_actions(rows, counts[index], starts, index) if counts else _spanned(rows, index)
        )
        columns.append(Column(name, tuple(range(space.start, space.start + space.count))))
    return tuple(columns)


def _spanned(rows: Rows, index: int) -> DiscreteActions:
    used = _distinct(rows.values["actions"][:, index])
    if not len(used) or (used % 1).any() or np.ptp(used) >= MOST_GUESSED_CHOICES:
        raise UserError(
            f"{rows.source}: the actions mix text with {rows.names['actions'][index]!r}, which is "
            "not a few whole numbers. Actions are all discrete (task.action_count=[N,N]) or all "
            "continuous (task.action_low and task.action_high, where ON and OFF are 1 and 0)."
        )
    return DiscreteActions(int(np.ptp(used)) + 1, int(used[0]))


def _column(rows: Rows, name: str, words: list[str]) -> Column:
    if all(word.lower() in MISSING for word in words):
        return Column(name)
    if len(words) > MAX_CATEGORIES:
        raise UserError(
            f"{rows.source}: column {name!r} holds {len(words):,} different texts, such as "
            f"{listing(words[:2])}, and the limit for categories is {MAX_CATEGORIES}. List the "
            "columns to learn from in data.columns.observations and data.columns.actions."
        )
    return _switch(name, words) or Column(name, tuple(words))


def _distinct(cells: np.ndarray) -> np.ndarray:
    return np.unique(cells[np.isfinite(cells)])


def _used(rows: Rows, part: str, index: int) -> list[str]:
    """The column's values as the file had them, in the order of `_distinct`."""
    words, found = rows.words.get(rows.names[part][index]), _distinct(rows.values[part][:, index])
    return [words[int(cell)] if words else f"{cell:.7g}" for cell in found]


def _places(rows: Rows, part: str, index: int, column: Column, shown: str) -> np.ndarray:
    """Each cell's place among the column's values. A fault is noted under the name `shown`."""
    name, cells = rows.names[part][index], rows.values[part][:, index].copy()
    for (number, _), fault in [item for item in rows.unreadable.items() if item[0][1] == name]:
        rows.unreadable[number, shown] = fault
    if not column.values and name not in rows.words:
        return cells
    known, words = np.isfinite(cells), _used(rows, part, index)
    which = np.searchsorted(_distinct(cells), cells[known])
    places = np.where([word.lower() in MISSING for word in words], np.nan, np.inf)
    for place, word in enumerate(words):
        with suppress(UserError):
            places[place] = column.index(word)
    cells[known] = places[which]
    if (strange := np.isinf(cells[known])).any():
        numbers = rows.numbers[known][strange]
        valid = f"one of {listing([*map(str, column.values)])}" if column.values else "a number"
        word = words[which[strange][numbers.argmin()]]
        of = "" if shown == name else f", in {name!r},"
        rows.unreadable[int(numbers.min()), shown] = f"{word[:40]!r}{of} is not {valid}"
    return cells


def number_actions(
    rows: Rows, count: int, starts: Sequence[int], column: int = 0
) -> DiscreteActions:
    """From 0, unless a start is stated, or the log shows another or leaves 0 in doubt."""
    if starts:
        return DiscreteActions(count, starts[column])
    used, space = _distinct(rows.values["actions"][:, column]), DiscreteActions(count)
    if len(used) == count and used[-1] - used[0] == count - 1:
        space = DiscreteActions(count, int(used[0]))
    elif 0 not in used and count in used:
        space = DiscreteActions(count, 1)
    elif 0 not in used and 1 in used and count > 2:
        # These exist whether the system counts from 0 or from 1.
        space = DiscreteActions(count - 1, 1)
    if space.start:
        rows.notes.append(
            f"The actions in {rows.names['actions'][column]!r} start at {space.start}, so only "
            f"{space.start} to {space.start + space.count - 1} are chosen. If the first of the "
            f"{count} actions has another number, give it as task.action_low."
        )
    return space
