"""`data.where`: keeping only some rows, and never joining across the others."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from pgo2_lightning.data.codebook import folded
from pgo2_lightning.data.columns import listing
from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.expression import Expression, Text
from pgo2_lightning.data.rows import Rows, counted
from pgo2_lightning.errors import UserError


def holds(
    rows: Rows, config: DataConfig, at: Any = slice(None), given: Mapping[str, np.ndarray] = {}
) -> np.ndarray:
    """The condition at those rows, from their own cells or the columns `given` in their place."""
    condition = Expression(config.where or "", "data.where")
    columns = dict(zip(condition.names, rows.names["where"], strict=True))
    cells = given or dict(zip(rows.names["where"], rows.values["where"][at].T, strict=True))
    zero = np.zeros(len(rows.numbers[at]), dtype=np.result_type(*cells.values()))
    known = np.ones(len(zero), dtype=bool)

    def value_of(written: str) -> Any:
        name = columns[written]
        if rows.times is not None and rows.dated and name in rows.clock_names:
            times = rows.times[at]
            return Text(lambda test, text: test(times, _moment(text, config, condition)))
        known[:] &= np.isfinite(cells[name])
        if name not in rows.words:
            return cells[name]

        def compare(test: Callable[[Any, Any], Any], text: str) -> np.ndarray:
            passed = [test(folded(word), folded(text)) for word in rows.words[name]]
            return np.isin(cells[name], np.flatnonzero(passed))

        return Text(compare)

    return (condition.evaluate(value_of, zero) != 0) & known


def keep_rows(rows: Rows, config: DataConfig, wanted: np.ndarray) -> None:
    """The rows must be in order. Each gap ends an episode."""
    refuse_none(rows, config, wanted)
    dropped = counted(int((~wanted).sum()), "row")
    rows.notes.append(f"data.where left out {dropped} of {len(rows):,}.")
    before_gap = np.append(~wanted[1:], False)
    rows.breaks = before_gap if rows.breaks is None else rows.breaks | before_gap
    rows.take(np.flatnonzero(wanted))


def refuse_none(rows: Rows, config: DataConfig, wanted: np.ndarray) -> None:
    if not wanted.any():
        texts = [name for name in rows.names["where"] if name in rows.words]
        values = "".join(f" {name!r} has {listing(rows.words[name])}." for name in texts)
        raise UserError(f"{rows.source}: data.where={config.where} keeps no row.{values}")


def _moment(text: str, config: DataConfig, condition: Expression) -> float:
    try:
        moment = pd.to_datetime(text, format="ISO8601")
        return (moment if moment.tz else moment.tz_localize(config.timezone or "UTC")).timestamp()
    except ValueError as error:
        raise condition.error(f'write {text!r} as a date such as "2026-03-02 06:00"') from error
