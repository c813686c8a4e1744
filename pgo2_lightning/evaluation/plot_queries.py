"""What each query did and earned, and how near its anchor was."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pgo2_lightning.data.transitions import Transitions

_MOST_ACTIONS = 3


def queries_figure(
    log: Transitions,
    rewards: Sequence[float],
    anchor_distances: Sequence[float | None],
    actions: Sequence[Any],
) -> Figure:
    """One panel a figure. A strategy that matches no anchor has no panel of distances."""
    panels = [("reward", np.array(rewards))]
    if any(distance is not None for distance in anchor_distances):
        panels.append(("distance to the anchor", np.array(anchor_distances, dtype=float)))
    columns = np.reshape(actions, (len(rewards), -1)).T
    names = log.action_names or [str(index) for index in range(len(columns))]
    for name, column in zip(names, columns[:_MOST_ACTIONS], strict=False):
        panels.append((f"action: {name[:60]}", column))

    height = 1.6 * len(panels) + 0.5
    figure = Figure(figsize=(8, height))
    figure.subplots_adjust(0.09, 0.5 / height, 0.98, 1 - 0.3 / height, hspace=0.3)
    column_of_axes = figure.subplots(len(panels), sharex=True)
    for axes, (title, values) in zip(column_of_axes, panels, strict=True):
        axes.plot(np.arange(1, len(values) + 1), values, ".-", linewidth=0.6)
        axes.set_title(title, loc="left")
        axes.yaxis.set_major_locator(MaxNLocator(4, integer=values.dtype.kind == "i"))
    first, last = column_of_axes[0], column_of_axes[-1]
    mean = first.axhline(log.rewards.mean(dtype=np.float64), color="0.4", linestyle=":")
    first.legend([mean], ["the log's mean"], loc=(0.8, 1), frameon=False)
    last.set_xlabel("query")
    last.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figure
