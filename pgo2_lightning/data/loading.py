"""Reading a log, wherever it is kept: rows, then time and episodes, then checks."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from pgo2_lightning.data.arranging import arrange
from pgo2_lightning.data.codebook import Codebook
from pgo2_lightning.data.coding import apply_codebook, draw_up, number_actions
from pgo2_lightning.data.config import ColumnsConfig, DataConfig
from pgo2_lightning.data.expression import Expression
from pgo2_lightning.data.formula import with_rewards
from pgo2_lightning.data.joining import align
from pgo2_lightning.data.pairing import pair_rows
from pgo2_lightning.data.ready import action_rows, recoded
from pgo2_lightning.data.rows import Rows
from pgo2_lightning.data.sources import read_source
from pgo2_lightning.data.spaces import NO_SPACE, ActionSpace, BoxActions, DiscreteActions, widened
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.data.validation import conform_actions
from pgo2_lightning.errors import UserError, unknown_name
from pgo2_lightning.trust import vouch

Paths = str | PathLike[str] | Sequence[str | PathLike[str]]
Source = Paths | Mapping[str, Any] | pd.DataFrame | Transitions


def load_transitions(
    source: Paths | Mapping[str, Any] | pd.DataFrame,
    *,
    columns: Mapping[str, Any] | None = None,
    rewardless: bool = False,
    **settings: Any,
) -> Transitions:
    """Read a log. It needs no bounds: a task or a DataModule holds it to those later.

    Args:
        source: A file or several, a glob, a folder, a Minari id, a D4RL name, a DataFrame or a
            dict of arrays. The last two are copied, and never changed.
        columns: The `data.columns.*` settings, such as `{"actions": ["valve"]}`.
        rewardless: Give a log with no reward rewards of 0, and do not refuse it.
        **settings: Any other `data.*` setting, such as `reward`, `where` or `drop_bad_rows`.

    Returns:
        Transitions in your units, whose `notes` say what was inferred or dropped.

    Raises:
        UserError: The log cannot be read. The message names the row, the column and the remedy.

    Example:
        >>> frame = pd.DataFrame({"obs": [58, 61, 63], "action": [70, 40, 50]})
        >>> load_transitions(frame, reward="-abs(next_obs - 60)").rewards.tolist()
        [-1.0, -3.0]
    """
    for kind, given, keys in (
        ("key of columns", columns or {}, [key.name for key in fields(ColumnsConfig)]),
        ("setting", settings, [key.name for key in fields(DataConfig) if key.name != "path"]),
    ):
        for name in given.keys() - keys:
            raise unknown_name(kind, name, keys)
    if callable(settings.get("reader")):
        source = settings.pop("reader")(source)
    config = DataConfig(columns=ColumnsConfig(**(columns or {})), **settings)
    config.path = str(source) if isinstance(source, str | PathLike | list | tuple) else None
    vouch(filter(None, [config.reader_code()]))
    if isinstance(source, Transitions):
        raise UserError("These are Transitions already. Give load_transitions a file or a table.")
    return replace(load_configured(config, rewardless=rewardless, source=source), settings=config)


def load_configured(
    config: DataConfig,
    space: ActionSpace | None = None,
    rewardless: bool = False,
    codebook: Codebook | None = None,
    source: Source | None = None,
) -> Transitions:
    """Read `source`, or else `config.path`. An action outside `space` makes its row a bad one.

    One pair of bounds serves every action column. Given a codebook, the log is coded by it.
    """
    with _arranged(source, config, rewardless) as rows:
        if codebook is None:
            counts = (space.count,) if isinstance(space, DiscreteActions) else ()
            codebook = draw_up(rows, counts, (), real=isinstance(space, BoxActions))
        elif codebook:
            _take_columns(rows, codebook.observation_columns, codebook.action_columns)
        space = space and widened(space, len(rows.names["actions"]))
        return _finished(source, rows, config, space, codebook)


def load_numbered(
    config: DataConfig,
    counts: Sequence[int],
    starts: Sequence[int],
    rewardless: bool = False,
    source: Source | None = None,
) -> tuple[Transitions, DiscreteActions]:
    """The same for discrete actions: a count for each column, or none if the actions are text.

    Without `starts`, the log is left to show each column's first number.
    """
    with _arranged(source, config, rewardless) as rows:
        book = draw_up(rows, counts, starts, real=False)
        if book.codes_actions:
            space = DiscreteActions(len(book.action_values))
        elif counts:
            space = number_actions(rows, counts[0], starts)
        else:
            raise UserError(f"{rows.source}: its actions are numbers, so {NO_SPACE}")
        return _finished(source, rows, config, space, book), space


def load_later(
    config: DataConfig, path: Source, log: Transitions, space: ActionSpace
) -> Transitions:
    """A later export of the plant that gave `log`, with that log's columns and codebook."""
    book = log.codebook
    with _arranged(path, config, rewardless=not log.rewards.any()) as rows:
        _take_columns(
            rows,
            book.observation_columns or log.observation_names,
            book.action_columns or log.action_names,
        )
        later = _finished(path, rows, config, space, book)
    before, now = _usual_step(log), _usual_step(later)
    if before and now and not 2 / 3 < now / before < 3 / 2:
        raise UserError(
            f"{later.source} has a row every {now:g} s, and the run's log every {before:g} s. "
            "Export it at the same rate."
        )
    return later


@contextmanager
def _arranged(source: Source | None, config: DataConfig, rewardless: bool) -> Iterator[Rows]:
    if source is None and not (source := config.path):
        raise UserError("No log was given. Name one with data.path=FILE.")
    if config.reward is not None:
        Expression(config.reward, "data.reward")  # a slip is found before a long read
    try:
        if isinstance(source, Transitions):
            yield action_rows(source, config)
        else:
            yield arrange(read_source(source, config), config, rewardless)
    except MemoryError as error:
        name = source if isinstance(source, str | PathLike) else "The log"
        raise UserError(f"{name} does not fit in this machine's memory: {error}") from error


def _finished(
    source: Source | None, rows: Rows, config: DataConfig, space: ActionSpace | None, book: Codebook
) -> Transitions:
    apply_codebook(rows, book)
    if isinstance(source, Transitions):
        log = recoded(source, rows, book)
    else:
        log = replace(pair_rows(rows, config, space), codebook=book)
    log = log if space is None else conform_actions(log, space)
    if config.reward is None or (log.settings and log.settings.reward == config.reward):
        return log
    return with_rewards(log, config.reward)


def _take_columns(rows: Rows, observed: tuple[str, ...], done: tuple[str, ...]) -> None:
    listed = rows.names["observations"]
    names = rows.names | {"observations": observed, "actions": done}
    if "observations" not in rows.values and listed != observed:  # they are already coded
        raise UserError(f"{rows.source} needs the columns of the run's log, in order: {observed}.")
    if "next_observations" in names and sorted(listed) == sorted(observed):
        following = dict(zip(listed, names["next_observations"], strict=True))
        names["next_observations"] = tuple(following[name] for name in observed)
    align(rows, names, "the run's log")


def _usual_step(log: Transitions) -> float | None:
    if log.times is None or log.times.dtype.kind != "M":
        return None
    steps = np.diff(log.times)[~(log.terminated | log.truncated)[:-1]] / np.timedelta64(1, "s")
    usual = float(np.median(steps)) if len(steps) else 0
    return usual if usual > 0 and np.median(np.abs(steps - usual)) < usual / 10 else None
