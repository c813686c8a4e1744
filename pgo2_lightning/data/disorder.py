"""Noticing from their values that rows do not follow one another: they run backwards, are
shuffled, or take turns between systems.

Small linear fits to the first rows put the order to the test. That takes some hundreds of rows.
Two faults leave no trace where a log has no times. Shuffled rows of random actions look like
independent trials, which they are then taken for; and a linear loop with Gaussian noise alone
reads as well backwards as forwards, unless its rewards tell.
"""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pgo2_lightning.data.columns import FLAGS
from pgo2_lightning.data.config import AS_LISTED, DataConfig
from pgo2_lightning.data.rows import GLANCE, Rows
from pgo2_lightning.errors import UserError

_ROWS, _MOST_COLUMNS = 10_000, 32  # of observations, and as many of actions
_LAGS = 4  # so that an action may take a few steps to tell
_BINS = 8
_MANY = 50  # distinct values, which make a column a measurement
_MOST_SYSTEMS = 64  # that take turns with no column to say so
_CLEARLY_LESS = 0.6

Pairs = tuple[np.ndarray, np.ndarray]


def refuse_disorder(rows: Rows, usable: np.ndarray, config: DataConfig) -> None:
    """Over stretches of `usable` rows. Times or flags leave only the direction in doubt."""
    parts = [rows.values[part][:_ROWS] for part in ("observations", "actions")]
    width = sum(part.shape[1] for part in parts)
    if len(parts[0]) <= _LAGS or width > 2 * _MOST_COLUMNS:
        return
    starts = np.flatnonzero(sliding_window_view(usable[:_ROWS], _LAGS + 1).all(axis=1))
    windows, (states, actions) = starts[:, None] + np.arange(_LAGS + 1), map(_standardised, parts)
    both = np.hstack([states, actions])
    if len(starts) < 30 + 5 * _LAGS * both.shape[1] or not states.size or not actions.size:
        return
    unexplained = _residual_variance(states[starts], actions[starts])
    side, backwards = (
        _reward_side(rows, states, actions, starts + 1),
        "the rows run backwards, it seems",
    )
    # Granger's test, both ways. A controller that reacts late also explains earlier rows, but it
    # still moves later ones.
    forwards = max(_influence(states, actions, w) for w in (windows, windows[:, -2:]))
    if (
        _influence(states, actions, windows[:, ::-1]) >= 0.5
        and forwards <= 0.02 + 10 / len(windows)
        and unexplained.max() >= 0.5
        and side >= 0.7
    ):
        _refuse(rows, f"{backwards}: each action explains the observation before it, not after")
    if rows.times is not None or any(part in rows.values for part in FLAGS):
        return
    if side > 4:
        _refuse(rows, f"{backwards}: each reward is about the row above it, and not the row below")
    measured = any(len(np.unique(column)) > _MANY for column in states.T)
    if not measured or width > _MOST_COLUMNS or len(starts) < 100 + 10 * _BINS * both.shape[1]:
        return
    if _independent(both, starts):
        finding = "no row says anything about the one below it, as in a shuffled log"
        # A reward that is worked out from the row below would then be pure noise.
        if unexplained.min() < 0.7 or "next_" in (config.reward or ""):
            _refuse(rows, finding)
        rows.notes.append(f"The rows were taken as listed, but {finding}.")
    elif unexplained.min() < 0.7 and _anticipation(np.hstack(parts), windows) > 0.5:
        _refuse(rows, f"{backwards}: responses come before the jumps that cause them")


def _refuse(rows: Rows, finding: str) -> None:
    raise UserError(
        f"{rows.source}: {finding}. Put the oldest row first, with each action beside the "
        "observation that it answered and the reward that it earned, or name a column of times "
        f"with data.columns.time=NAME. If the order is right, set data.columns.time={AS_LISTED}."
    )


def _reward_side(rows: Rows, states: np.ndarray, actions: np.ndarray, at: np.ndarray) -> float:
    """What the row below leaves unexplained of a reward, over what the row above does."""
    rewards = _standardised(rows.values["reward"][at])
    shapes = np.hstack([states, np.abs(states), np.square(states)])
    # A cost of moving reads the action before, which is no sign of either order.
    own = np.hstack(
        [shapes[at], actions[at], *(np.abs(actions[at] - actions[at + k]) for k in (1, -1))]
    )
    below, above = (
        _residual_variance(np.hstack([own, shapes[at + side]]), rewards) for side in (1, -1)
    )
    return float((below / above).prod())


def _influence(states: np.ndarray, actions: np.ndarray, windows: np.ndarray) -> float:
    """max over columns of log Var(s′ | earlier s) / Var(s′ | earlier s and a)."""
    seen, done = (part[windows[:, :-1]].reshape(len(windows), -1) for part in (states, actions))
    outcomes = states[windows[:, -1]]
    without = _residual_variance(seen, outcomes)
    return float(np.log(without / _residual_variance(np.hstack([seen, done]), outcomes)).max())


def _independent(values: np.ndarray, at: np.ndarray) -> bool:
    """Whether a step function of each column explains no more of the next row than chance does."""
    edges = np.quantile(values, np.arange(1, _BINS) / _BINS, axis=0)
    steps = (values[at, None] > edges).reshape(len(at), -1)
    chance = 6 * np.sqrt(2 * steps.shape[1]) / len(at)
    targets = values[at + 1]
    return bool((_residual_variance(steps, targets) >= (1 - chance) * targets.var(axis=0)).all())


def _anticipation(values: np.ndarray, windows: np.ndarray) -> float:
    """How much sparser a linear model's errors are backwards than forwards, in nats.

    A jump, as of a setpoint, is one error in the true direction. In the other, it and its
    responses are several. With Gaussian errors the two directions tie.
    """
    values = np.nan_to_num(values, posinf=0, neginf=0).astype(np.float64)
    seen = values[np.unique(windows)]
    varies = seen.std(axis=0) > 0
    values = (values - seen.mean(axis=0))[:, varies] / seen.std(axis=0)[varies]
    sizes = []
    for order in (windows, windows[:, ::-1]):
        past = np.column_stack([values[order[:, :-1]].reshape(len(order), -1), np.ones(len(order))])
        errors = values[order[:, -1]] - past @ np.linalg.lstsq(past, values[order[:, -1]])[0]
        whitened, scales = np.linalg.qr(errors)
        # What the others give exactly leaves only rounding, which has no direction.
        real = np.abs(np.diag(scales)) > 1e-3 * np.sqrt(len(order))
        sizes.append(np.where(real, np.log(np.abs(whitened).mean(axis=0)), np.nan))
    return float(np.nansum(sizes[0] - sizes[1]))


def refuse_interleaved(rows: Rows) -> None:
    """Raise if the first rows follow on from those with the same label, and not from each other."""
    count = min(len(rows), GLANCE)
    ids = np.zeros(count) if rows.episodes is None else rows.episodes[:count]
    clock = np.arange(count) if rows.times is None else rows.times[:count]
    falling = np.sign(np.diff(clock)).sum() < 0
    listed = np.arange(count)[:: -1 if falling else 1]
    ordered = (np.diff(clock[listed]) >= 0).mean() > 0.75 if count > 1 else True
    order = listed[np.lexsort((ids[listed],) if ordered else (clock[listed], ids[listed]))]
    going = ~rows.flag("terminated", "truncated")[:count]
    states = _standardised(rows.values["observations"][:count, :_MOST_COLUMNS])
    inputs = np.hstack([states, _standardised(rows.values["actions"][:count, :_MOST_COLUMNS])])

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
        names, codes = np.unique(
            cells.loc[: GLANCE - 1].to_numpy().astype(str), return_inverse=True
        )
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
    within, across = (_residual_variance(inputs[a], states[b]) for a, b in (own, neighbours))
    return int((smoother & (within < _CLEARLY_LESS * across)).any())


def _standardised(values: np.ndarray) -> np.ndarray:
    """The columns that vary, at unit variance, with their tails and bad cells pulled in."""
    values = np.nan_to_num(values).astype(np.float64)
    low, high = np.quantile(values, [0.05, 0.95], axis=0)
    values = values.clip(2 * low - high, 2 * high - low)[:, high > low]
    return (values - values.mean(0)) / values.std(0)


def _residual_variance(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """What least squares leaves of each standardised target. Rounding sets a floor."""
    inputs = np.column_stack([inputs, np.ones(len(inputs))])
    gram = inputs.T @ inputs + 1e-8 * len(inputs) * np.eye(inputs.shape[1])
    residuals = targets - inputs @ np.linalg.solve(gram, inputs.T @ targets)
    return np.square(residuals).sum(0) / (len(inputs) - inputs.shape[1]) + 1e-6
