"""Noticing that neighbouring rows come from different systems."""

from collections.abc import Iterator

import numpy as np

from pgo2_lightning.data.config import AS_LISTED
from pgo2_lightning.data.regression import residual_variance, standardised
from pgo2_lightning.data.rows import GLANCE, Rows
from pgo2_lightning.errors import UserError

_MOST_SYSTEMS = 64  # that take turns with no column to say so
_MOST_COLUMNS = 32
_CLEARLY_LESS = 0.6

Pairs = tuple[np.ndarray, np.ndarray]


def refuse_interleaved(rows: Rows, times: np.ndarray | None) -> None:
    """Raise if the first rows follow on from those with the same label, and not from each other."""
    count = min(len(rows), GLANCE)
    ids = np.zeros(count) if rows.episodes is None else rows.episodes[:count]
    clock = np.arange(count) if times is None else times[:count]
    falling = np.sign(np.diff(clock)).sum() < 0
    listed = np.arange(count)[:: -1 if falling else 1]
    ordered = (np.diff(clock[listed]) >= 0).mean() > 0.75 if count > 1 else True
    order = listed[np.lexsort((ids[listed],) if ordered else (clock[listed], ids[listed]))]
    going = ~(rows.flag("terminated") | rows.flag("truncated"))[:count]
    states = standardised(rows.values["observations"][:count, :_MOST_COLUMNS])
    inputs = np.hstack([states, standardised(rows.values["actions"][:count, :_MOST_COLUMNS])])

    def pairs(labels: np.ndarray) -> Pairs:
        grouped = order[np.argsort(labels[order], kind="stable")]
        now, after = grouped[:-1], grouped[1:]
        joined = (labels[now] == labels[after]) & (ids[now] == ids[after]) & going[now]
        return now[joined], after[joined]

    neighbours = pairs(np.zeros(count))
    for name, labels in _labellings(rows, order) if len(neighbours[0]) else ():
        own = pairs(labels)
        if not len(own[0]) or (labels[neighbours[0]] == labels[neighbours[1]]).mean() > 0.7:
            continue
        verdict = _compare(states, inputs, labels, own, neighbours)
        tied = [(clock[now] == clock[after]).mean() for now, after in (own, neighbours)]
        if verdict > 0 or (name and verdict == 0 and tied[0] == 0 and tied[1] > 0.3):
            which = f"column {name!r} names" if name else "take turns, with no column to name them"
            raise UserError(
                f"{rows.source}: neighbouring rows, such as {rows.numbers[order[0]]} and "
                f"{rows.numbers[order[1]]}, seem to mix {labels.max() + 1} systems that {which}. "
                f"Keep them apart with data.columns.episode={name or 'NAME'} "
                "data.interleaved=true. If each row does follow the one before, set "
                f"data.columns.time={AS_LISTED}."
            )


def _labellings(rows: Rows, order: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    for name, cells in rows.labels.items():
        names, codes = np.unique(cells.astype(str), return_inverse=True)
        if len(codes) == len(order) and 1 < len(names) <= len(order) / 3:
            yield name, codes
    for systems in range(2, min(_MOST_SYSTEMS, len(order) // 20) + 1):
        yield "", np.argsort(order) % systems


def _compare(
    states: np.ndarray, inputs: np.ndarray, labels: np.ndarray, own: Pairs, neighbours: Pairs
) -> int:
    """1 if `own` are clearly the true successors, −1 if the neighbours are, and 0 if unclear."""
    if min(len(own[0]), len(neighbours[0])) < 40 + 10 * inputs.shape[1] or not states.size:
        return 0

    def moves(values: np.ndarray) -> list[np.ndarray]:
        return [np.square(values[b] - values[a]).mean(0) + 1e-6 for a, b in (own, neighbours)]

    within, across = moves(states)
    if (across < _CLEARLY_LESS * within).any():
        return -1
    # A label that only tells the state, or the season, explains nothing once its mean is gone.
    means = np.column_stack([np.bincount(labels, column) for column in states.T])
    within, across = moves(states - (means / np.bincount(labels)[:, None])[labels])
    if not (smoother := within < _CLEARLY_LESS * across).any():
        return 0
    # One system that swings to and fro is still best predicted from the row before.
    within, across = (residual_variance(inputs[a], states[b]) for a, b in (own, neighbours))
    return int((smoother & (within < _CLEARLY_LESS * across)).any())
