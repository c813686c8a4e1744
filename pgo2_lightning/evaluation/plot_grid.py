"""Maps of the grid world: the policy, its visits, the query paths and the learned distances."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from pgo2_lightning.policies.concave import ConcavePolicy
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.tasks.grid_layout import BLOCK, MOVES, SIZE, Cell, GridLayout
from pgo2_lightning.tasks.gridworld import HORIZON, GridTask

_WALL, _BLOCK, _ARRIVES, _STRAYS = "0.25", "#cc00aa", "#0060a8", "#e06000"
_GOAL: dict[str, Any] = {"marker": "*", "ms": 15, "mfc": "#30d050", "mec": "black", "ls": ""}
_START: dict[str, Any] = {"marker": "o", "ms": 13, "mfc": "none", "mec": "black", "ls": ""}
# In inches: a map's side, and the margins around it. A layout engine would double the time.
_SIDE, _LEFT, _RIGHT, _BELOW, _ABOVE = 4.6, 0.55, 0.9, 0.8, 0.35


def policy_figure(task: GridTask, policy: Policy) -> Figure:
    layout, actions = task.layout, _actions(task.layout, policy)
    cells = list(actions)
    arrives = np.array([_walk(layout, actions, cell)[-1] == layout.goal for cell in cells])
    figure, (axes,) = _maps(layout, 1, {"arrives": _ARRIVES, "never arrives": _STRAYS})
    moves = 0.7 * np.array([MOVES[actions[cell]] for cell in cells])
    _arrows(axes, cells - moves / 2, moves, color=np.where(arrives, _ARRIVES, _STRAYS))
    axes.set_title(f"The policy reaches the goal from {arrives.sum()} of {len(cells)} cells")
    return figure


def visits_figure(task: GridTask, policy: Policy) -> Figure:
    """The paper's figure 2: where the policy goes from each unseen start."""
    layout, actions = task.layout, _actions(task.layout, policy)
    episodes = [_walk(layout, actions, cell) for cell in layout.cells(unseen=True)]
    counts = np.zeros((SIZE, SIZE))
    np.add.at(counts, tuple(np.concatenate(episodes).T), 1)
    figure, (axes,) = _maps(layout, 1)
    # An episode that is stuck counts its cell up to a hundred times.
    scale = LogNorm(1, len(episodes) * (HORIZON + 1))
    image = axes.imshow(np.ma.masked_equal(counts, 0), cmap="YlOrRd", norm=scale)
    _colour_bar(axes, image, "visits", format="%d")
    arrived = sum(episode[-1] == layout.goal for episode in episodes)
    axes.set_title(f"Visits from the {len(episodes)} unseen starts; {arrived} reach the goal")
    return figure


def query_paths_figure(task: GridTask, steps: Sequence[tuple[Any, Any]]) -> Figure:
    """An arrow for each query's (observation, next observation); a cross where it was blocked."""
    before, after = np.array(steps, dtype=float).transpose(1, 0, 2)
    numbers, moves = np.arange(1, len(steps) + 1), after - before
    moved = moves.any(1)
    figure, (axes,) = _maps(task.layout, 1)
    colours = ScalarMappable(Normalize(0.5, len(steps) + 0.5), "viridis")
    # Each arrow keeps to its right, so a step and its reverse both show.
    tails = before + 0.1 * moves + 0.13 * moves[:, ::-1] * (1, -1)
    if moved.any():
        _arrows(axes, tails[moved], 0.8 * moves[moved], color=colours.to_rgba(numbers[moved]))
    rows, columns = before[~moved].T
    axes.scatter(columns, rows, s=22, c=colours.to_rgba(numbers[~moved]), marker="x")
    _colour_bar(axes, colours, "query", ticks=MaxNLocator(integer=True, min_n_ticks=1))
    axes.set_title(f"The paths of {len(steps)} queries; × marks the {(~moved).sum()} blocked")
    return figure


@torch.no_grad()
def distance_maps_figure(task: GridTask, policy: ConcavePolicy) -> Figure:
    layout, units, network = task.layout, policy.units, policy.network
    cells = units.mean.new_tensor(np.argwhere(np.ones((SIZE, SIZE))))
    psi = network.psi(network.encode(units.state(cells))).cpu().numpy().reshape(SIZE, SIZE, -1)
    central = min(layout.cells(unseen=False), key=lambda c: np.hypot(*np.subtract(c, SIZE / 2)))
    origins = {"the query start": layout.query_start, "a seen cell": central}
    figure, panels = _maps(layout, len(origins))
    for axes, (name, origin) in zip(panels, origins.items(), strict=True):
        distances = np.ma.masked_where(layout.walls, np.linalg.norm(psi - psi[origin], axis=-1))
        _colour_bar(axes, axes.imshow(distances, cmap="YlGnBu", vmin=0), "distance in Ψ")
        axes.plot(*origin[::-1], "P", markersize=8, color="red")
        axes.set_title(f"Learned distance from {name} (+), at {origin}")
    return figure


def _actions(layout: GridLayout, policy: Policy) -> dict[Cell, int]:
    cells = layout.cells(unseen=False) + layout.cells(unseen=True)
    return dict(
        zip(cells, policy.act(cells, last_action=policy.guard.limits.start).tolist(), strict=True)
    )


def _walk(layout: GridLayout, actions: dict[Cell, int], start: Cell) -> list[Cell]:
    """An evaluation episode's cells. World and policy are deterministic, so a table serves."""
    cells = [start]
    while len(cells) <= HORIZON and cells[-1] != layout.goal:
        cells.append(layout.move(cells[-1], actions[cells[-1]]))
    return cells


def _maps(
    layout: GridLayout, count: int, colours: dict[str, str] | None = None
) -> tuple[Figure, list[Axes]]:
    """Side-by-side maps with the walls, the goal, the unseen block and the query start."""
    across, height = _LEFT + _SIDE + _RIGHT, _BELOW + _SIDE + _ABOVE
    figure, panels = Figure(figsize=(count * across, height)), []
    for index in range(count):
        left, width = (index + _LEFT / across) / count, _SIDE / across / count
        axes = figure.add_axes((left, _BELOW / height, width, _SIDE / height))
        axes.imshow(np.ma.masked_equal(layout.walls, False), cmap=ListedColormap([_WALL]))
        corner = (SIZE - BLOCK - 0.5,) * 2
        block = Rectangle(corner, BLOCK, BLOCK, fill=False, ec=_BLOCK, lw=2, ls="--", zorder=3)
        axes.add_patch(block).set_clip_on(False)
        (goal,) = axes.plot(*layout.goal[::-1], **_GOAL)
        (start,) = axes.plot(*layout.query_start[::-1], **_START)
        ticks = range(0, SIZE, 4)
        axes.set(xlabel="column", ylabel="row", xticks=ticks, yticks=ticks, autoscale_on=False)
        panels.append(axes)
    key = {"goal": goal, "query start": start, "unseen block": block}
    key |= {name: Line2D([], [], color=colour, lw=3) for name, colour in (colours or {}).items()}
    figure.legend(key.values(), key, loc="lower center", ncols=5, frameon=False, columnspacing=1)
    return figure, panels


def _arrows(axes: Axes, tails: np.ndarray, moves: np.ndarray, color: np.ndarray) -> None:
    """Both arrays are (row, column), in cells."""
    axes.quiver(
        *(*tails.T[::-1], *moves.T[::-1]),
        color=color,
        angles="xy",
        scale_units="xy",
        scale=1,
        width=0.005,
        headwidth=4,
        headlength=4,
        headaxislength=3.6,
    )


def _colour_bar(axes: Axes, colours: ScalarMappable, label: str, **options: Any) -> None:
    axes.figure.colorbar(colours, axes.inset_axes((1.025, 0, 0.035, 1)), label=label, **options)
