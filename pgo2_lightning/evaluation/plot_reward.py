"""The reward that inverse RL has recovered, on logged rows."""

import numpy as np
from matplotlib.figure import Figure

from pgo2_lightning.data.transitions import Transitions

_MOST_COLUMNS, _MOST_ACTIONS, _MOST_LABELS = 4, 3, 10
_REWARD = "recovered reward"


def reward_figure(
    log: Transitions, rows: np.ndarray, rewards: np.ndarray, discrete: bool
) -> Figure:
    """Against the first observation columns. On a box it colours each column and action."""
    columns = [("row of the log", rows)]
    if log.observations[0].ndim == 1:
        columns = _named(log.observation_names, log.observations[rows], "column")[:_MOST_COLUMNS]
    actions = _named(log.action_names, log.actions[rows], "action")[:_MOST_ACTIONS]
    size = 3 * len(columns) + 2.5, 2.8 * len(actions) + 0.7
    figure = Figure(figsize=size, layout="constrained")
    figure.suptitle("Recovered reward of logged rows, Q(s, a) − γV(s′)")
    grid = figure.subplots(len(actions), len(columns), sharex="col", sharey="row", squeeze=False)
    low, high = np.quantile(rewards, [0.02, 0.98])
    for line, (action, taken) in zip(grid, actions, strict=True):
        line[0].set_ylabel(_REWARD if discrete else action)
        for axes, (_, values) in zip(line, columns, strict=True):
            if discrete:
                for choice in np.unique(taken):
                    chosen = taken == choice
                    axes.scatter(values[chosen], rewards[chosen], s=8, label=f"{choice:g}")
            else:
                dots = axes.scatter(values, taken, s=8, c=rewards, vmin=low, vmax=high)
    for axes, (name, _) in zip(grid[-1], columns, strict=True):
        axes.set_xlabel(name)
    if not discrete:
        figure.colorbar(dots, ax=grid, label=_REWARD, extend="both")
    elif len(np.unique(taken)) <= _MOST_LABELS:
        figure.legend(*axes.get_legend_handles_labels(), title=action, loc="outside right center")
    return figure


def _named(names: tuple[str, ...], table: np.ndarray, noun: str) -> list[tuple[str, np.ndarray]]:
    columns = table.reshape(len(table), -1).T
    return [(names[i][:40] if names else f"{noun} {i}", c) for i, c in enumerate(columns)]
