"""The paper's figures 3 and 4, the learning curves and the aggregates. A row is a task."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from pgo2_lightning.benchmark.report.comparison import mark, protocols, standings
from pgo2_lightning.benchmark.report.results import Results, Sample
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
            axes.set_yticks(range(len(methods)), [_marked(results, task, m) for m in methods])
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
    if not sample:
        spot = axes.get_yaxis_transform()
        axes.text(0.5, place, sample.lack, transform=spot, ha="center", va="center", color="0.4")
        return
    _interval(axes, place, sample.summary(), _style(results, method)["color"])
    axes.plot(sample.values, np.full(len(sample.values), place + 0.2), **_SEED)
    if budget and results.asks(task, method):
        for stage, style in (((0, False), _BEFORE), ((budget, True), _CONTROL)):
            if other := results.sample(task, method, *stage):
                axes.plot(other.values.mean(), place - 0.2 * stage[1], **style)


def budgets_figure(results: Results) -> Figure:
    figure, grid = _panels(len(results.measured), 2, 3.0, sharey="row")
    for task, row in zip(results.measured, grid, strict=True):
        drawn = []
        for axes, protocol in zip(row, _COLUMNS, strict=True):
            for method in results.methods:
                idle = protocol == _COLUMNS[0] and results.plan.methods[method].as_trained
                line = {m: results.sample(task, method, 0 if idle else m) for m in results.budgets}
                drawn += _line(axes, line, _style(results, method))
                if results.has_control and not idle and results.asks(task, method):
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
                drawn += _line(axes, results.curve(task, method, starts), _style(results, method))
            axes.set(xlabel="offline updates", ylabel=results.units[task])
            axes.set_title(f"{task}, {starts} starts")
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
            _fit(axes, drawn)
    _legend(figure, _method_key(results))
    return figure


def aggregates_figure(results: Results) -> Figure:
    named = protocols(results)
    figure, grid = _panels(len(named), 2, 0.9 + 0.3 * len(results.methods), sharex="col")
    for (protocol, budgets), (left, right) in zip(named.items(), grid, strict=True):
        found, labels = standings(results, budgets), []
        for place, standing in enumerate(found):
            colour = _style(results, standing.method)["color"]
            for axes, summary in ((left, standing.iqm), (right, standing.improvement)):
                if summary is not None:
                    _interval(axes, place, summary, colour)
            fewer = f" ({standing.tasks} of {len(results.tasks)} tasks)"
            label = f"{standing.method} {standing.mark}".rstrip()
            labels.append(label + fewer * (standing.tasks < len(results.tasks)))
        for axes in (left, right):
            axes.set_yticks(range(len(found)), labels)
            axes.set(ylim=(len(found) - 0.4, -0.6), title=protocol)
        left.set_xlabel("interquartile mean of scores")
        right.set(xlabel=f"P({results.methods[0]} is better)", xlim=(0, 1.02))
        right.axvline(0.5, color="0.3", ls=":")
    return figure


def _panels(rows: int, columns: int, height: float, **sharing: Any) -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(max(5 * columns, 7), rows * height + 0.4), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **sharing)


def _interval(axes: Axes, place: int, summary: Summary, colour: Any) -> None:
    axes.barh(place, summary.value, 0.75, color=colour, alpha=0.65)
    if summary.low is not None and summary.high is not None:
        axes.plot([summary.low, summary.high], [place, place], color="black", lw=1)


def _line(
    axes: Axes, samples: dict[int, Sample], style: dict[str, Any], band: bool = True
) -> list[float]:
    """The means, with a gap where a cell is absent. Returns every seed's figure."""
    summaries = [s.summary() if s else Summary(np.nan) for s in samples.values()]
    value, low, high = np.array(summaries, dtype=float).reshape(-1, 3).T
    axes.plot(list(samples), value, **style)
    if band:
        axes.fill_between(list(samples), low, high, color=style["color"], alpha=0.1, lw=0)
    return [figure for sample in samples.values() for figure in sample.by_seed.values()]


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
    ran = [m for m in results.methods if any(results.done(t, m, 0) for t in results.tasks)]
    return {method: _style(results, method) for method in ran}


def _legend(figure: Figure, key: dict[str, dict[str, Any]]) -> None:
    handles = [Line2D([], [], **style) for style in key.values()]
    columns = max(1, min(7, int(11 * figure.get_figwidth() / (6 + max(map(len, key), default=0)))))
    figure.legend(handles, list(key), loc="outside lower center", ncols=columns, frameon=False)


def _marked(results: Results, task: str, method: str) -> str:
    return f"{method} {mark(results, [task], method)}".rstrip()


def _measure(results: Results, task: str) -> str:
    return f"{results.units[task]}, {results.sets[task][0]} starts"
