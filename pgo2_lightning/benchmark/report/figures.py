"""The paper's figures 3 and 4, and the learning curves. A row is a task."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from pgo2_lightning.benchmark.report.results import AS_TRAINED, Results, mean_of
from pgo2_lightning.evaluation.statistics import Summary

_COLOURS = [colormaps["tab20"](index) for index in (*range(0, 20, 2), *range(1, 20, 2))]
_SHAPES = "osD^vP<>X"
_SEED: dict[str, Any] = {"marker": "o", "ms": 3, "color": "black", "ls": ""}
_BEFORE: dict[str, Any] = {"marker": "|", "ms": 15, "mew": 2, "color": "#c00000", "ls": ""}
_CONTROL: dict[str, Any] = {"marker": "x", "ms": 6, "mew": 1.5, "color": "#c00000", "ls": ""}
_COLUMNS = ("offline baselines as trained", "every method goes on training")


def scores_figure(results: Results) -> Figure:
    methods, count = results.methods, 2 if results.largest else 1
    figure, grid = _panels(len(results.measured), count, 0.9 + 0.3 * len(methods), sharex="row")
    for task, row in zip(results.measured, grid, strict=True):
        for axes, protocol in zip(row, _COLUMNS, strict=False):
            for place, method in enumerate(methods):
                budget = results.middle
                if protocol == _COLUMNS[0]:
                    budget = results.budget_as_trained(method)
                _bar(axes, results, task, place, budget)
            labels = [f"{method} {results.mark(method, task)}".rstrip() for method in methods]
            axes.set_yticks(range(len(methods)), labels)
            axes.set(ylim=(len(methods) - 0.4, -0.6), xlabel=_measure(results, task))
            axes.set_title(f"{task}, M = {results.middle}: {protocol}")
            axes.axvline(0, color="0.5", lw=0.6)
        if np.ptp(row[0].get_xlim()) < 1e-12:  # all are 0, and the line's rounding sets the scale
            row[0].set_xlim(-1, 1)
    key = {"a seed": _SEED, "95% interval of the mean": {"color": "black", "lw": 1}}
    key |= {"M = 0": _BEFORE} if results.largest else {}
    _legend(figure, key | ({"no-new-data control": _CONTROL} if results.has_control else {}))
    return figure


def _bar(axes: Axes, results: Results, task: str, place: int, budget: int) -> None:
    method = results.methods[place]
    sample = results.sample(task, method, budget)
    if sample.empty:
        spot, lack = axes.get_yaxis_transform(), results.lack(task, method, budget)
        axes.text(0.5, place, lack, transform=spot, ha="center", va="center", color="0.4")
        return
    value, *ends = np.array(mean_of(sample), dtype=float)
    axes.barh(place, value, 0.75, color=_style(results, method)["color"], alpha=0.65)
    axes.plot(ends, [place, place], color="black", lw=1)
    axes.plot(sample, np.full(len(sample), place + 0.2), **_SEED)
    if budget and (task, method) in results.asking:
        for stage, style in (((0, False), _BEFORE), ((budget, True), _CONTROL)):
            axes.plot(results.sample(task, method, *stage).mean(), place - 0.2 * stage[1], **style)


def budgets_figure(results: Results) -> Figure | None:
    if not results.largest:
        return None
    figure, grid = _panels(len(results.measured), 2, 3.0, sharey="row")
    for task, row in zip(results.measured, grid, strict=True):
        drawn = []
        for axes, protocol in zip(row, _COLUMNS, strict=True):
            for method in results.methods:
                idle = protocol == _COLUMNS[0] and results.roles[method] == AS_TRAINED
                line = {m: results.sample(task, method, 0 if idle else m) for m in results.budgets}
                drawn += _line(axes, line, _style(results, method))
                if results.has_control and not idle and (task, method) in results.asking:
                    line = {m: results.sample(task, method, m, m > 0) for m in results.budgets}
                    style = _style(results, method) | {"ls": ":", "marker": ""}
                    drawn += _line(axes, line, style, band=False)
            axes.set(xlabel="queries, M", ylabel=_measure(results, task), xticks=results.budgets)
            axes.set_title(f"{task}: {protocol}")
        _fit(row[0], drawn)
    control = {"no-new-data control": {"color": "0.3", "ls": ":"}} if results.has_control else {}
    _legend(figure, _method_key(results) | control)
    return figure


def curves_figure(results: Results) -> Figure:
    widest = max(map(len, results.sets.values()))
    figure, grid = _panels(len(results.measured), widest, 3.0)
    for task, row in zip(results.measured, grid, strict=True):
        for axes in row[len(results.sets[task]) :]:
            axes.set_axis_off()
        for axes, starts in zip(row, results.sets[task], strict=False):
            drawn = []
            for method in results.methods:
                line = dict(results.curve(task, method, starts).T.items())
                drawn += _line(axes, line, _style(results, method))
            axes.set(xlabel="offline updates", ylabel=results.units[task])
            axes.set_title(f"{task}, {starts} starts")
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
            _fit(axes, drawn)
    _legend(figure, _method_key(results))
    return figure


def _panels(rows: int, columns: int, height: float, **sharing: Any) -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(max(5 * columns, 7), rows * height + 0.4), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **sharing)


def _line(
    axes: Axes, samples: dict[Any, pd.Series], style: dict[str, Any], band: bool = True
) -> list[float]:
    """The means, with a gap where a cell is absent. Returns every seed's value."""
    samples = {x: sample.dropna() for x, sample in samples.items()}
    summaries = [mean_of(s) if len(s) else Summary(np.nan) for s in samples.values()]
    value, low, high = np.array(summaries, dtype=float).reshape(-1, 3).T
    axes.plot(list(samples), value, **style)
    if band:
        axes.fill_between(list(samples), low, high, color=style["color"], alpha=0.1, lw=0)
    return [value for sample in samples.values() for value in sample]


def _fit(axes: Axes, values: list[float]) -> None:
    """To the seeds' own range: with few seeds, the bands would flatten every line."""
    if values:
        margin = 0.08 * (max(values) - min(values)) or 1.0
        axes.set_ylim(min(values) - margin, max(values) + margin)


def _style(results: Results, method: str) -> dict[str, Any]:
    index = results.methods.index(method)
    colour, shape = _COLOURS[index % len(_COLOURS)], _SHAPES[index % len(_SHAPES)]
    first = {"lw": 2.2, "zorder": 3} if index == 0 else {"lw": 1.3}
    return {"color": colour, "marker": shape, "ms": 4} | first


def _method_key(results: Results) -> dict[str, dict[str, Any]]:
    ran = [m for m in results.methods if any(len(results.done(t, m, 0)) for t in results.tasks)]
    return {method: _style(results, method) for method in ran}


def _legend(figure: Figure, key: dict[str, dict[str, Any]]) -> None:
    handles = [Line2D([], [], **style) for style in key.values()]
    columns = max(1, min(7, int(11 * figure.get_figwidth() / (6 + max(map(len, key), default=0)))))
    figure.legend(handles, list(key), loc="outside lower center", ncols=columns, frameon=False)


def _measure(results: Results, task: str) -> str:
    return f"{results.units[task]}, {results.sets[task][0]} starts"
