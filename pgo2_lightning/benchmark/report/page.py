"""report.md, and the files beside it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib import rc_context
from matplotlib.figure import Figure

from pgo2_lightning.benchmark.records import DONE
from pgo2_lightning.benchmark.report import figures, maps, tables
from pgo2_lightning.benchmark.report.formats import (
    Table,
    markdown_text,
    to_csv,
    to_latex,
    to_markdown,
)
from pgo2_lightning.benchmark.report.results import Results
from pgo2_lightning.files import replacing

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a label is a name, not a formula
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 10,
}


class _Picture(NamedTuple):
    name: str
    title: str
    draw: Callable[[Results], Figure | None] | None


def write_report(results: Results, folder: Path) -> Path:
    parts: list[Table | _Picture] = [
        tables.table1(results),
        tables.other_starts(results),
        _Picture("figure2", "Figure 2: visits and queries", maps.visits_figure),
        _Picture("figure3", "Figure 3: scores", figures.scores_figure),
        tables.as_trained(results),
        _Picture(
            "figure4",
            "Figure 4: scores by budget",
            figures.budgets_figure if results.largest else None,
        ),
        tables.by_budget(results),
        tables.gains(results),
        tables.aggregates(results),
        _Picture("aggregates", "", figures.aggregates_figure),
        tables.ablations(results),
        _Picture("curves", "Learning curves", figures.curves_figure),
        tables.cost(results),
        tables.absences(results),
    ]
    sections = _opening(results)
    for part in parts:
        sections += (
            _table(part, folder) if isinstance(part, Table) else _picture(part, results, folder)
        )
    _write(folder / "cells.csv", to_csv(tables.every_cell(results)))
    _write(folder / "report.md", "\n\n".join(part.rstrip() for part in sections) + "\n")
    return folder / "report.md"


def _opening(results: Results) -> list[str]:
    done = [record for record in results.records.values() if record.status == DONE]
    platforms = "; ".join(sorted({record.platform for record in done}))
    versions = len({record.code for record in done})
    facts = [
        f"{len(done):,} of {len(results.records):,} cells have a result; "
        "[cells.csv](cells.csv) lists every one.",
        f"Seeds: {', '.join(map(str, results.seeds))}.",
        "A score is from the final weights. It is 0 for a random policy, and 100 for the expert "
        "or, where the task has one, for a published reference.",
        "Brackets and bands are 95% stratified bootstrap intervals, widened for few seeds."
        if len(results.seeds) > 1
        else "One seed gives no intervals.",
        *([f"Run on: {markdown_text(platforms)}."] if done else []),
        *([f"**The results come from {versions} versions of the code.**"] if versions > 1 else []),
    ]
    note = [markdown_text(results.plan.note)] if results.plan.note else []
    return ["# Benchmark", *note, "\n".join(f"- {fact}" for fact in facts)]


def _table(table: Table, folder: Path) -> list[str]:
    for suffix, render in {".csv": to_csv, ".tex": to_latex}.items():
        path = folder / f"{table.name}{suffix}"
        if table.rows:
            _write(path, render(table))
        else:
            path.unlink(missing_ok=True)  # an earlier grid's
    files = f"[CSV]({table.name}.csv), [LaTeX]({table.name}.tex)"
    section = [f"## {table.title}", to_markdown(table), f"{table.legend()} {files}"]
    return section if table.rows else []


def _picture(picture: _Picture, results: Results, folder: Path) -> list[str]:
    path = folder / f"{picture.name}.png"
    with rc_context(_STYLE):
        figure = picture.draw(results) if picture.draw and results.measured else None
        if figure is None:
            path.unlink(missing_ok=True)
            return []
        with replacing(path) as draft:
            figure.savefig(draft, dpi=110)
    return [*[f"## {picture.title}"] * bool(picture.title), f"![{picture.name}]({path.name})"]


def _write(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")
