"""A one-page picture of a log."""

from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pgo2_lightning.data.episodes import episode_lengths, episode_returns
from pgo2_lightning.data.spaces import ActionSpace, BoxActions, DiscreteActions
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.errors import UserError
from pgo2_lightning.files import replacing

_ACROSS = 4
_MOST_ACTIONS = 8
_MOST_OBSERVATIONS = 12
_BINS = 40


def check_plot_path(path: Path) -> None:
    if path.suffix.lower().lstrip(".") not in FigureCanvasBase.get_supported_filetypes():
        raise UserError(f"Cannot draw to {path}: end the name in .png, .svg or .pdf.")


def plot_log(log: Transitions, space: ActionSpace | None, path: Path) -> None:
    """Returns in the log's order, and the spread of lengths, rewards, actions and observations."""
    actions = list(zip(log.action_names, log.actions.reshape(len(log), -1).T, strict=True))
    observations = list(zip(log.observation_names, log.observations.T, strict=True))
    hidden = len(actions[_MOST_ACTIONS:]) + len(observations[_MOST_OBSERVATIONS:])
    actions, observations = actions[:_MOST_ACTIONS], observations[:_MOST_OBSERVATIONS]
    down = 1 + -(-(len(actions) + len(observations)) // _ACROSS)

    # A column called "$ per $" is a name, not a formula.
    with rc_context({"text.parse_math": False, "font.size": 9}):
        figure = Figure(figsize=(3 * _ACROSS, 2.2 * down + 0.4), layout="constrained")
        title = f"{Path(log.source).name}: {len(log):,} transitions"
        figure.suptitle(title + (f" ({hidden:,} more columns not drawn)" if hidden else ""))
        grid = figure.add_gridspec(down, _ACROSS)
        _draw_returns(figure.add_subplot(grid[0, :2]), log)
        panels = (figure.add_subplot(grid[cell]) for cell in range(2, down * _ACROSS))
        _histogram(next(panels), episode_lengths(log), "episode length", "C0", "episodes")
        _histogram(next(panels), log.rewards, "reward", "C0")
        for index, (name, values) in enumerate(actions):
            axes = next(panels)
            _histogram(axes, values, f"action: {name}", "C1")
            if isinstance(space, BoxActions):
                for bound in (space.low[index], space.high[index]):
                    axes.axvline(bound, color="black", linestyle=":")
            elif isinstance(space, DiscreteActions):
                axes.set_xlim(space.start - 0.6, space.start + space.count - 0.4)
        for name, values in observations:
            _histogram(next(panels), values, name, "C2")
        with replacing(path) as draft:
            figure.savefig(draft, dpi=110)


def _draw_returns(axes: Axes, log: Transitions) -> None:
    returns = episode_returns(log)
    shown = np.arange(0, len(returns), 1 + len(returns) // 5_000)
    axes.plot(shown, returns[shown], ".", markersize=3 if len(shown) > 100 else 6)
    axes.set(xlabel="episode", ylabel="return")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _histogram(axes: Axes, values: np.ndarray, name: str, colour: str, unit: str = "rows") -> None:
    low, high = float(values.min()), float(values.max())
    whole = high - low <= _BINS and (values == np.round(values)).all()
    if low == high or whole:
        places, counts = np.unique(values, return_counts=True)
        axes.bar(places, counts, width=0.8, color=colour)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    else:
        counts, edges = np.histogram(values, np.linspace(low, high, _BINS + 1))
        axes.stairs(counts, edges, fill=True, color=colour)
        axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.set(xlabel=name[:40], ylabel=unit)
