"""report.md, and the files beside it."""

from pathlib import Path
from typing import Any

from matplotlib import rc_context

from pgo2_lightning.benchmark.records import DONE
from pgo2_lightning.benchmark.report import figures, formats, maps, tables
from pgo2_lightning.benchmark.report.results import Results
from pgo2_lightning.files import replacing

_TABLES = {
    "table1": tables.table1,
    "other_starts": tables.other_starts,
    "as_trained": tables.as_trained,
    "budgets": tables.by_budget,
    "gains": tables.gains,
    "aggregates": tables.aggregates,
    "ablations": tables.ablations,
    "cost": tables.cost,
    "absent": tables.absences,
}
PICTURES = {
    "figure2": ("Figure 2: visits and queries", maps.visits_figure),
    "figure3": ("Figure 3: scores", figures.scores_figure),
    "figure4": ("Figure 4: scores by budget", figures.budgets_figure),
    "curves": ("Learning curves", figures.curves_figure),
}
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a label is a name, not a formula
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 10,
}


def write_report(results: Results, folder: Path, note: str = "") -> Path:
    """What this grid has no table or picture for is deleted: it is an earlier grid's."""
    sections = ["# Benchmark", formats.markdown_text(note), _facts(results)]
    for name, make in _TABLES.items():
        table = make(results)
        _write(folder / f"{name}.csv", formats.to_csv(table.frame()) if table.rows else None)
        _write(folder / f"{name}.tex", formats.to_latex(table) if table.rows else None)
        if table.rows:
            legend = f"{table.legend()} [CSV]({name}.csv), [LaTeX]({name}.tex)"
            sections += [f"## {table.title}", formats.to_markdown(table), legend]
    for name, (title, draw) in PICTURES.items():
        with rc_context(_STYLE):
            if figure := draw(results) if results.measured else None:
                with replacing(folder / f"{name}.png") as draft:
                    figure.savefig(draft, dpi=110)
                sections += [f"## {title}", f"![{name}]({name}.png)"]
            else:
                _write(folder / f"{name}.png", None)
    _write(folder / "cells.csv", formats.to_csv(results.cells))
    _write(folder / "report.md", "\n\n".join(part.rstrip() for part in sections if part) + "\n")
    return folder / "report.md"


def _facts(results: Results) -> str:
    done = results.cells[results.cells["status"] == DONE]
    platforms, versions = "; ".join(sorted(set(done["platform"]))), done["code"].nunique()
    facts = [
        f"Seeds: {', '.join(map(str, results.seeds))}. [cells.csv](cells.csv) has every result.",
        "A score is from the final weights. It is 0 for a random policy, and 100 for the expert "
        "or, where the task has one, for a published reference.",
        "Brackets and bands are 95% stratified bootstrap intervals, widened for few seeds."
        if len(results.seeds) > 1
        else "One seed gives no intervals.",
        f"Run on: {formats.markdown_text(platforms)}." if platforms else "",
        f"**The results come from {versions} versions of the code.**" if versions > 1 else "",
    ]
    return "\n".join(f"- {fact}" for fact in facts if fact)


def _write(path: Path, text: str | None) -> None:
    if text is None:
        path.unlink(missing_ok=True)
        return
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")
