"""Noticing that rows run backwards: each action then explains the row above it."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pgo2_lightning.data.config import AS_LISTED
from pgo2_lightning.data.regression import residual_variance, standardised
from pgo2_lightning.data.rows import Rows
from pgo2_lightning.errors import UserError

_ROWS, _MOST_COLUMNS = 10_000, 64
_LAGS = 4  # so that an action may take a few steps to tell


def refuse_backwards(rows: Rows, usable: np.ndarray) -> None:
    """Granger's test, both ways, over stretches of `usable` rows."""
    states, actions = (rows.values[part][:_ROWS] for part in ("observations", "actions"))
    if len(states) <= _LAGS or states.shape[1] + actions.shape[1] > _MOST_COLUMNS:
        return
    starts = np.flatnonzero(sliding_window_view(usable[:_ROWS], _LAGS + 1).all(axis=1))
    windows = starts[:, None] + np.arange(_LAGS + 1)
    states, actions = standardised(states), standardised(actions)
    enough = 30 + 5 * _LAGS * (states.shape[1] + actions.shape[1])
    if len(windows) < enough or not states.size or not actions.size:
        return
    backwards = _influence(states, actions, windows[:, ::-1])
    # A controller that reacts late also explains earlier rows, but it still moves later ones.
    forwards = max(_influence(states, actions, w) for w in (windows, windows[:, -2:]))
    if backwards < 0.5 or forwards > 0.02 + 10 / len(windows):
        return
    follows_state = residual_variance(states[starts], actions[starts]).max() < 0.5
    if not follows_state and not _rewards_look_ahead(rows, states, actions, starts + 1):
        raise UserError(
            f"{rows.source}: the rows run backwards, it seems: each action explains the "
            "observation before it, and not the one after. Put the oldest row first, with each "
            "action beside the observation that it answered, or name a column of times with "
            f"data.columns.time=NAME. If the order is right, set data.columns.time={AS_LISTED}."
        )


def _rewards_look_ahead(
    rows: Rows, states: np.ndarray, actions: np.ndarray, at: np.ndarray
) -> bool:
    """Whether a reward is clearly about the row below its own, and not the row above."""
    rewards = standardised(rows.values["reward"][at])
    shapes = np.hstack([states, np.abs(states), np.square(states)])
    below, above = (
        residual_variance(np.hstack([shapes[at], actions[at], shapes[at + side]]), rewards)
        for side in (1, -1)
    )
    return bool((below < 0.7 * above).any())


def _influence(states: np.ndarray, actions: np.ndarray, windows: np.ndarray) -> float:
    """max over columns of log Var(s′ | earlier s) / Var(s′ | earlier s and a)."""
    seen, done = (part[windows[:, :-1]].reshape(len(windows), -1) for part in (states, actions))
    outcomes = states[windows[:, -1]]
    without = residual_variance(seen, outcomes)
    return float(np.log(without / residual_variance(np.hstack([seen, done]), outcomes)).max())
