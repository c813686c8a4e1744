"""A picture of days on the power grid."""

import numpy as np
from matplotlib.figure import Figure

from pgo2_lightning.tasks.power_env import HIGHEST, HORIZON, LOWEST, SETPOINTS, TARGET, VOLTAGES
from pgo2_lightning.tasks.power_network import PLANTS


def draw_days(rollouts: dict[str, list[np.ndarray]]) -> Figure:
    """Each set's first day: every bus's voltage above, and the plants' setpoints below."""
    figure = Figure(figsize=(1.2 + 3.4 * len(rollouts), 5), layout="constrained")
    grid = figure.subplots(2, len(rollouts), sharex=True, sharey="row", squeeze=False)
    for (above, below), (name, episodes) in zip(grid.T, rollouts.items(), strict=True):
        day = episodes[0]
        buses = above.plot(day[:, VOLTAGES], color="tab:blue", alpha=0.2, linewidth=0.6)
        target = above.axhline(TARGET, color="black", linestyle="--", linewidth=1)
        above.set_title(name)
        plants = below.plot(day[:, SETPOINTS], linewidth=1.3)
        below.set(xlabel="hour", xlim=(0, HORIZON), xticks=range(0, HORIZON + 1, 6))
        below.set_ylim(LOWEST - 0.003, HIGHEST + 0.003)
    grid[0, 0].set_ylabel("voltage (pu)")
    grid[1, 0].set_ylabel("setpoint (pu)")
    beside = {"loc": "center left", "bbox_to_anchor": (1, 0.5), "frameon": False}
    above.legend([buses[0], target], ["a bus", "target"], **beside)
    below.legend(plants, [str(numbers[0]) for numbers in PLANTS], title="plant at bus", **beside)
    return figure
