"""Reading a log, wherever it is kept."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from pgo2_lightning.data.arranging import arrange
from pgo2_lightning.data.codebook import Codebook
from pgo2_lightning.data.coding import apply_codebook, draw_up
from pgo2_lightning.data.config import ColumnsConfig, DataConfig
from pgo2_lightning.data.expression import Expression
from pgo2_lightning.data.formula import with_rewards
from pgo2_lightning.data.joining import align
from pgo2_lightning.data.numbering import number_actions
from pgo2_lightning.data.pairing import pair_rows
from pgo2_lightning.data.rows import Rows
from pgo2_lightning.data.sources import read_source
from pgo2_lightning.data.spaces import NO_SPACE, ActionSpace, BoxActions, DiscreteActions, widened
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.data.validation import conform_actions
from pgo2_lightning.errors import UserError, unknown_name

if TYPE_CHECKING:
    import pandas as pd

Paths = str | PathLike[str] | Sequence[str | PathLike[str]]


def load_transitions(
    source: "Paths | Mapping[str, Any] | pd.DataFrame",
    *,
    columns: Mapping[str, Any] | None = None,
    reward: str | None = DataConfig.reward,
    where: str | None = DataConfig.where,
    resample: str | None = DataConfig.resample,
    timezone: str | None = DataConfig.timezone,
    day_first: bool | None = DataConfig.day_first,
    drop_bad_rows: bool = DataConfig.drop_bad_rows,
    keep_outliers: bool = DataConfig.keep_outliers,
    interleaved: bool = DataConfig.interleaved,
    separator: str | None = DataConfig.separator,
    decimal: str | None = DataConfig.decimal,
    encoding: str | None = DataConfig.encoding,
    sheet: str | None = DataConfig.sheet,
    rewardless: bool = False,
) -> Transitions:
    """Read a log: files, a folder, a Minari id, a D4RL name, a dict of arrays or a DataFrame.

    The options are the `data.*` settings: `data.columns.actions=[valve]` is
    `columns={"actions": ["valve"]}`. With `rewardless`, a log with no reward gets rewards of 0.
    The result's `notes` say what was inferred or dropped. A log that cannot be read raises
    `UserError`, naming the row and the column.
    """
    parts = [part.name for part in fields(ColumnsConfig)]
    for part in columns or ():
        if part not in parts:
            raise unknown_name("key of columns", part, parts)
    config = DataConfig(
        columns=ColumnsConfig(**(columns or {})),
        reward=reward,
        where=where,
        resample=resample,
        timezone=timezone,
        day_first=day_first,
        drop_bad_rows=drop_bad_rows,
        keep_outliers=keep_outliers,
        interleaved=interleaved,
        separator=separator,
        decimal=decimal,
        encoding=encoding,
        sheet=sheet,
    )
    with _arranged(source, config, rewardless) as rows:
        return _finished(rows, config, None, draw_up(rows, (), (), real=False))


def load_configured(
    config: DataConfig,
    space: ActionSpace | None = None,
    rewardless: bool = False,
    codebook: Codebook | None = None,
) -> Transitions:
    """Read `config.path`. Given a space, an action outside it makes its row a bad one.

    One pair of bounds serves every action column. Given a codebook, the log is coded by it.
    """
    with _arranged(_path(config), config, rewardless) as rows:
        if codebook is None:
            counts = (space.count,) if isinstance(space, DiscreteActions) else ()
            codebook = draw_up(rows, counts, (), real=isinstance(space, BoxActions))
        elif codebook:
            _take_columns(rows, codebook.observation_columns, codebook.action_columns)
        return _finished(
            rows, config, space and widened(space, len(rows.names["actions"])), codebook
        )


def load_numbered(
    config: DataConfig,
    count: int | Sequence[int] = (),
    rewardless: bool = False,
    starts: Sequence[int] = (),
) -> tuple[Transitions, DiscreteActions]:
    """The same for discrete actions: a count for each column, or none if the actions are text.

    Without `starts`, the log is left to show each column's first number.
    """
    counts = [count] if isinstance(count, int) else count
    with _arranged(_path(config), config, rewardless) as rows:
        book = draw_up(rows, counts, starts, real=False)
        if book.codes_actions:
            space = DiscreteActions(len(book.action_values))
        elif not counts:
            raise UserError(f"{rows.source}: its actions are numbers, so {NO_SPACE}")
        elif starts:
            space = DiscreteActions(counts[0], starts[0])
        else:
            space = number_actions(rows, counts[0])
        return _finished(rows, config, space, book), space


def load_later(
    config: DataConfig, path: Paths, log: Transitions, space: ActionSpace
) -> Transitions:
    """A later export of the plant that gave `log`, with that log's columns and codebook."""
    book = log.codebook
    with _arranged(path, config, rewardless=not log.rewards.any()) as rows:
        _take_columns(
            rows,
            book.observation_columns or log.observation_names,
            book.action_columns or log.action_names,
        )
        later = _finished(rows, config, space, book)
    before, now = _usual_step(log), _usual_step(later)
    if before and now and not 2 / 3 < now / before < 3 / 2:
        raise UserError(
            f"{later.source} has a row every {now:g} s, and the run's log every {before:g} s. "
            "Export it at the same rate."
        )
    return later


def _path(config: DataConfig) -> str:
    if not config.path:
        raise UserError("No log was given. Name one with data.path=FILE.")
    return config.path


@contextmanager
def _arranged(source: Any, config: DataConfig, rewardless: bool) -> Iterator[Rows]:
    if config.reward is not None:
        Expression(config.reward, "data.reward")  # a slip is found before a long read
    try:
        yield arrange(read_source(source, config), config, rewardless)
    except MemoryError as error:
        name = source if isinstance(source, str | PathLike) else "The log"
        raise UserError(f"{name} does not fit in this machine's memory: {error}") from error


def _finished(
    rows: Rows, config: DataConfig, space: ActionSpace | None, book: Codebook
) -> Transitions:
    apply_codebook(rows, book)
    log = replace(pair_rows(rows, config, space), codebook=book)
    log = log if space is None else conform_actions(log, space)
    return log if config.reward is None else with_rewards(log, config.reward)


def _take_columns(rows: Rows, observed: tuple[str, ...], done: tuple[str, ...]) -> None:
    listed = rows.names["observations"]
    names = rows.names | {"observations": observed, "actions": done}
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
