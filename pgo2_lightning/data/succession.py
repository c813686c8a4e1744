"""Where a log has no times, whether its values look as if each row follows the one above."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pgo2_lightning.data.config import AS_LISTED
from pgo2_lightning.data.regression import residual_variance, standardised
from pgo2_lightning.data.rows import Rows
from pgo2_lightning.errors import UserError

_ROWS, _MOST_COLUMNS = 10_000, 32
_LAGS = 4
_BINS = 8
_MANY = 50  # distinct values, which make a column a measurement


def check_succession(rows: Rows, usable: np.ndarray) -> None:
    """A controller's log is refused if it is shuffled or reversed. Any other gets a note."""
    parts = [rows.values[part][:_ROWS] for part in ("observations", "actions")]
    if sum(part.shape[1] for part in parts) > _MOST_COLUMNS or len(parts[0]) <= _LAGS:
        return
    starts = np.flatnonzero(sliding_window_view(usable[:_ROWS], _LAGS + 1).all(axis=1))
    states, actions = map(standardised, parts)
    both = np.hstack([states, actions])
    measured = any(len(np.unique(column)) > _MANY for column in states.T)
    if not measured or not actions.size or len(starts) < 100 + 10 * _BINS * both.shape[1]:
        return
    controlled = residual_variance(states[starts], actions[starts]).min() < 0.7
    if _independent(both, starts):
        finding = "no row says anything about the one below it, as in a shuffled log"
        if not controlled:
            rows.notes.append(f"The rows were taken as listed, but {finding}.")
            return
    elif controlled and _anticipation(np.hstack(parts), starts) > 0.5:
        finding = (
            "the rows run backwards, it seems: responses come before the jumps that cause them"
        )
    else:
        return
    raise UserError(
        f"{rows.source}: {finding}. Put the oldest row first, or name a column of times with "
        f"data.columns.time=NAME. If the order is right, set data.columns.time={AS_LISTED}."
    )


def _independent(values: np.ndarray, at: np.ndarray) -> bool:
    """Whether a step function of each column explains no more of the next row than chance does."""
    edges = np.quantile(values, np.arange(1, _BINS) / _BINS, axis=0)
    steps = (values[at, None] > edges).reshape(len(at), -1)
    chance = 6 * np.sqrt(2 * steps.shape[1]) / len(at)
    targets = values[at + 1]
    return bool((residual_variance(steps, targets) >= (1 - chance) * targets.var(axis=0)).all())


def _anticipation(values: np.ndarray, starts: np.ndarray) -> float:
    """How much sparser a linear model's errors are backwards than forwards, in nats.

    A jump, as of a setpoint, is one error in the true direction. In the other, it and its
    responses are several. With Gaussian errors the two directions tie.
    """
    values = np.nan_to_num(values, posinf=0, neginf=0).astype(np.float64)
    windows = starts[:, None] + np.arange(_LAGS + 1)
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
