"""Faults that only the log's owner can settle. `inspect` reports them; training refuses them."""

import numpy as np

from pgo2_lightning.data.config import ColumnsConfig
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.errors import UserError

_ROWS = 10_000


def refuse_doubtful(log: Transitions, settings: ColumnsConfig) -> None:
    """Naming a part's columns is the owner's word that they are right."""
    if settings.observations is None:
        _refuse_useless_columns(log)
    ends = np.flatnonzero(log.terminated[:-1])[:_ROWS]
    if settings.terminated is None and len(ends) >= 3 and not log.terminated.all():
        lasts = log.observations[ends]
        # A few states that recur may repeat by chance.
        if (lasts == log.observations[ends + 1]).all() and len(np.unique(lasts, axis=0)) > 2:
            raise UserError(
                f"{log.source}: the observation of every terminal row is repeated on the next, so "
                "the system seems to run on. If the flags only mark segments, name their column "
                "with data.columns.truncated=NAME; if they are real ends, with "
                "data.columns.terminated=NAME."
            )


def _refuse_useless_columns(log: Transitions) -> None:
    values = log.observations[:_ROWS].astype(np.float64)
    if len(values) < 50:
        return
    steps, size = np.diff(values, axis=0), np.abs(values).max(axis=0)
    grain = np.spacing(size.astype(np.float32))
    even = (np.abs(steps - np.median(steps, axis=0)) <= 2 * grain).mean(axis=0) > 0.9
    span = np.ptp(values, axis=0)
    exact = (size < 2**24) & (values == values.round()).all(axis=0)
    for faulty, fault in (
        ((steps > 0).all(axis=0) & even, "only counts up, like a clock, so no value will recur"),
        (
            (span > 0) & (span < 100 * grain) & (size > 1e4) & ~exact,
            "is too large for its spread to survive float32 (subtract a constant from it)",
        ),
    ):
        if faulty.any():
            raise UserError(
                f"{log.source}: column {log.observation_names[faulty.argmax()]!r} {fault}. List "
                "the columns to learn from, with or without it, in "
                "data.columns.observations=[NAME,NAME]."
            )
