"""`Transitions` that are handed to a task, whose actions are coded anew to fit its space."""

from dataclasses import replace
from typing import Any

import numpy as np

from pgo2_lightning.data.codebook import Codebook, Column
from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.frames import FrameStacks
from pgo2_lightning.data.readers.arrays import column_names
from pgo2_lightning.data.rows import Rows
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.errors import UserError

_ARRAYS = {
    **dict.fromkeys(("observations", "next_observations", "rewards"), np.float32),
    **dict.fromkeys(("terminated", "truncated"), np.bool_),
}


def action_rows(log: Transitions, config: DataConfig) -> Rows:
    """Its actions as a file would have them, beside the names of its observations."""
    source, book = log.source or "The log", log.codebook
    done = log.settings or DataConfig()
    if config.where not in (None, done.where) or config.resample not in (None, done.resample):
        raise UserError(f"{source} is already read: give where and resample to load_transitions.")
    shapes = {key: np.shape(getattr(log, key)) for key in ("actions", *_ARRAYS)}
    seen, even = shapes["observations"], all(one[:1] == (len(log),) for one in shapes.values())
    if not (len(log) and even and len(seen) > 1 and seen == shapes["next_observations"]):
        raise UserError(f"{source} needs a row for each step in every array, but has {shapes}.")
    actions, words = np.reshape(log.actions, (len(log), -1)).astype(np.float32), {}
    if book.codes_actions:
        places = np.unravel_index(log.actions, [len(column.values) for column in book.actions])
        actions = np.column_stack(places).astype(np.float32)
        for index, column in enumerate(book.actions):
            if isinstance(column.values[0], str):
                words[column.name] = [*map(str, column.values)]
            else:
                actions[:, index] += column.values[0]
    observed = log.observation_names or (column_names("obs", seen) if len(seen) == 2 else ())
    acted = log.action_names or column_names("action", actions.shape)
    names = {
        "observations": book.observation_columns or tuple(observed),
        "actions": book.action_columns or tuple(acted),
    }
    numbers = np.arange(len(log)) if log.source_rows is None else log.source_rows
    return Rows(source, {"actions": actions}, names, numbers, words=words)


def recoded(log: Transitions, rows: Rows, book: Codebook) -> Transitions:
    """The log with the actions of `rows`, to which `book` was applied. Every cell is finite."""
    arrays: dict[str, Any] = {}
    for key, kind in _ARRAYS.items():
        if isinstance(array := getattr(log, key), FrameStacks):
            continue
        arrays[key] = array = np.asarray(array, None if np.ndim(array) > 2 else kind)
        for index in np.flatnonzero(~np.isfinite(array).reshape(len(log), -1).all(axis=1))[:1]:
            raise UserError(f"{rows.source}, row {rows.numbers[index]}: {key} are not finite.")
    for (number, _), fault in rows.unreadable.items():
        raise UserError(f"{rows.source}, row {number}: {fault}.")
    observed = log.codebook.observations or tuple(map(Column, rows.names["observations"]))
    if any(column.values for column in book.observations) and book.observations != observed:
        raise UserError(f"{rows.source} does not have the categories of the run's log.")
    book = Codebook(observed, book.actions or tuple(map(Column, rows.names["actions"])))
    return replace(
        log,
        **arrays,
        actions=rows.values["actions"],
        observation_names=log.observation_names or rows.names["observations"],
        action_names=rows.names["actions"],
        codebook=book or Codebook(),
        source=rows.source,
        notes=tuple(dict.fromkeys([*log.notes, *rows.notes])),
    )
