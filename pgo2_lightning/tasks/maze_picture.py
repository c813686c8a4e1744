"""A maze from above, with the paths that the ball took."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Rectangle

from pgo2_lightning.tasks.maze_layout import CENTRE, GOAL_RADIUS, MazeLayout


def draw_paths(layout: MazeLayout, rollouts: dict[str, list[np.ndarray]], cut: bool) -> Figure:
    rows, columns, edge = len(layout.plan), len(layout.plan[0]), CENTRE - 0.5
    size = 3.6 * columns / rows * len(rollouts), 4.2
    figure = Figure(figsize=size, layout="constrained")
    panels = figure.subplots(1, len(rollouts), squeeze=False)[0]
    for axes, (name, episodes) in zip(panels, rollouts.items(), strict=True):
        for i, j in layout.cells("#"):
            axes.add_patch(Rectangle((j + edge, i + edge), 1, 1, color="0.35"))
        key: dict[str, Artist] = {}
        for i, j in layout.cells("u" if cut else ""):
            region = Rectangle((j + edge, i + edge), 1, 1, color="moccasin", zorder=0)
            key["cut from the log"] = axes.add_patch(region)
        goal = Circle(layout.goal[::-1], GOAL_RADIUS, color="lightgreen", zorder=0)
        key["goal"] = axes.add_patch(goal)
        for path in episodes:
            axes.plot(path[:, 1], path[:, 0], color="C0", linewidth=1, alpha=0.5)
            (key["start"],) = axes.plot(*path[0, 1::-1], "o", color="C0", markersize=3)
            (key["end"],) = axes.plot(*path[-1, 1::-1], "x", color="C3", markersize=5, zorder=3)
        axes.set(xlim=(edge, columns + edge), ylim=(rows + edge, edge), aspect="equal")
        axes.set(title=f"From {name} starts", xlabel="column", ylabel="row")
        axes.set(xticks=range(columns), yticks=range(rows))
    figure.legend(key.values(), key, loc="outside lower center", ncols=len(key), frameon=False)
    return figure
