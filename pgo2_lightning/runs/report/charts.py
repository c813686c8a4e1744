"""Small charts, each as a data URL. Their names and legends are in the page, so none is drawn."""

import io
from base64 import b64encode
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

COLOURS = {"measured": "#222222", "logged": "#1f66b3", "now": "#c2570c"}
_STYLE = {
    "font.size": 9,
    "font.sans-serif": ["Arial", "Helvetica", "Liberation Sans", "DejaVu Sans"],
    "svg.fonttype": "none",
    "svg.hashsalt": "pgo2",  # so that the same run gives the same page
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#999999",
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "grid.color": "#ececec",
    "axes.axisbelow": True,
}


def _chart(draw: Callable[..., None]) -> Callable[..., str]:
    @wraps(draw)
    def as_url(*facts: Any) -> str:
        with style.context(["default", _STYLE]):
            figure, image = Figure(figsize=(3.4, 2.1), layout="constrained"), io.BytesIO()
            draw(figure.add_subplot(), *facts)
            figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
        return f"data:image/svg+xml;base64,{b64encode(image.getvalue()).decode()}"

    return as_url


@_chart
def stretch(axes: Axes, one: dict[str, Any], column: dict[str, Any]) -> None:
    """On the scale of all that column's stretches, which keeps a small miss small."""
    axes.plot(one["measured"], color=COLOURS["measured"], linewidth=1.2)
    axes.plot(one["predicted"], color=COLOURS["logged"], linestyle="--")
    values = [each[key] for each in column["stretches"] for key in ("measured", "predicted")]
    axes.update_datalim([(0, np.min(values)), (0, np.max(values))])
    _counting(axes, "steps")


@_chart
def scatter(axes: Axes, column: dict[str, Any]) -> None:
    ends = [min(column["measured"]), max(column["measured"])]
    axes.plot(ends, ends, color=COLOURS["measured"], linewidth=0.8)
    axes.plot(column["measured"], column["predicted"], ".", color=COLOURS["logged"])
    axes.set(xlabel="measured", ylabel="predicted")


@_chart
def response(axes: Axes, curves: dict[str, Any]) -> None:
    for key, curve in curves.items():
        steps, colour = range(len(curve["mean"])), COLOURS[key]
        axes.fill_between(steps, curve["low"], curve["high"], color=colour, alpha=0.15, linewidth=0)
        axes.plot(curve["mean"], color=colour, linestyle="--" if key == "logged" else "-")
    _counting(axes, "steps after the change")


@_chart
def costs(axes: Axes, rows: list[dict[str, Any]]) -> None:
    known = [(row["query"], row["given_up"]) for row in rows if row["given_up"] is not None]
    numbers, each = zip(*known, strict=True)
    axes.axhline(0, color="#999999", linewidth=0.8)
    axes.plot(numbers, np.cumsum(each), color=COLOURS["now"])
    _counting(axes, "try")


def _counting(axes: Axes, label: str) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    axes.set_xlabel(label)
