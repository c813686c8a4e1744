"""The paper's figure 2: where each method's policy goes from the grid world's unseen starts."""

import json
from math import ceil
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from pgo2_lightning.benchmark.report.results import Results
from pgo2_lightning.tasks.grid_layout import BLOCK, MOVES

_ACROSS, _ARROW = 4, "#0050d0"
_GOAL: dict[str, Any] = {"marker": "*", "ms": 13, "mfc": "#30d050", "mec": "black", "ls": ""}
_BLOCK: dict[str, Any] = {"color": "#cc00aa", "lw": 1.5, "ls": "--"}


def visits_figure(results: Results) -> Figure | None:
    """Under figure 3's protocol, on the first grid task and the first seed that has a map."""
    panels: dict[tuple[str, Any], dict[str, dict[str, Any]]] = {}
    for task in results.tasks:
        for method in results.methods:
            budget = results.budget_as_trained(method)
            for seed, visits in results.done(task, method, budget)["visits"].items():
                if visits:
                    panels.setdefault((task, seed), {})[method] = json.loads(visits)
    if not panels:
        return None
    task, seed = min(panels, key=lambda key: (results.tasks.index(key[0]), key[1]))
    maps = panels[task, seed]
    rows = ceil(len(maps) / _ACROSS)
    columns = ceil(len(maps) / rows)
    figure = Figure(figsize=(max(3.2 * columns + 1, 6), 3.6 * rows + 0.7), layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False).ravel()
    most = max(np.nanmax(_counts(visits)) for visits in maps.values())
    colours = ScalarMappable(LogNorm(1, max(most, 10)), "YlOrRd")
    for axes in grid[len(maps) :]:
        axes.set_axis_off()
    for axes, (method, visits) in zip(grid, maps.items(), strict=False):
        _draw(axes, method, visits, colours)
    figure.colorbar(colours, ax=grid, label="visits", shrink=0.8, format="%d")
    figure.suptitle(f"{task}, seed {seed}: visits from every unseen start")
    arrow: dict[str, Any] = {"color": _ARROW, "marker": ">", "ms": 4}
    key = {"goal": _GOAL, "unseen block": _BLOCK, "a query's action": arrow}
    handles = [Line2D([], [], **style) for style in key.values()]
    figure.legend(handles, list(key), loc="outside lower center", ncols=3, frameon=False)
    return figure


def _counts(visits: dict[str, Any]) -> np.ndarray:
    return np.array([row.replace("#", "nan").split() for row in visits["rows"]], dtype=float)


def _draw(axes: Axes, method: str, visits: dict[str, Any], colours: ScalarMappable) -> None:
    counts = _counts(visits)
    axes.imshow(np.ma.masked_equal(np.isnan(counts), False), cmap=ListedColormap(["0.25"]))
    axes.imshow(colours.to_rgba(np.ma.masked_where(~(counts > 0), counts)))
    corner = len(counts) - BLOCK - 0.5
    axes.add_patch(Rectangle((corner, corner), BLOCK, BLOCK, fill=False, clip_on=False, **_BLOCK))
    axes.plot(*visits["goal"][::-1], **_GOAL)
    asked = np.array([query.split(",") for query in visits["queries"].split()], dtype=int)
    queries = "no queries"
    if asked.size:
        moves = 0.6 * np.array(MOVES)[asked[:, 2]]
        scale: dict[str, Any] = {"angles": "xy", "scale_units": "xy", "scale": 1, "width": 0.007}
        axes.quiver(asked[:, 1], asked[:, 0], moves[:, 1], moves[:, 0], color=_ARROW, **scale)
        queries = f"{len(asked)} queries, {visits['optimal']} on a shortest path"
    arrivals = f"{visits['arrived']} of {visits['starts']} starts reach the goal"
    axes.set(title=f"{method}: {queries}\n{arrivals}", xticks=[], yticks=[])
    axes.title.set_fontsize(9)
