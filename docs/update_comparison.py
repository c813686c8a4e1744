"""Redraw the comparison's reports, and its tables and pictures in the docs, from its results."""

import re
import shutil
from collections.abc import Callable
from dataclasses import replace
from itertools import product
from pathlib import Path

from pgo2_lightning.benchmark.records import Store
from pgo2_lightning.benchmark.report import tables
from pgo2_lightning.benchmark.report.comparison import mark
from pgo2_lightning.benchmark.report.formats import Item, Table, shown, to_markdown
from pgo2_lightning.benchmark.report.page import write_report
from pgo2_lightning.benchmark.report.results import Results, Sample

ROOT = Path(__file__).parents[1]
PAGES = ROOT / "README.md", ROOT / "docs" / "comparison.md"
RESULTS = ROOT / "benchmarks" / "results"
STORES = {name: Store(RESULTS / name) for name in ("paper", "walker")}
_FIRST = 40  # queries, of which the optimal ones are counted
PICTURES = "figure2", "figure3", "figure4", "curves"


def updated(page: str) -> str:
    """Each table stands between `<!-- NAME -->` and `<!-- end -->`."""
    paper, walker = map(Results.read, STORES.values())
    makers = {
        "headline": lambda: _headline(paper),
        "table1": lambda: tables.table1(paper),
        "as_trained": lambda: tables.as_trained(paper),
        "gains": lambda: _rows(tables.gains(paper), lambda row: row[1] == paper.methods[0]),
        "cost": lambda: tables.cost(paper),
        "seeds": lambda: _seeds(paper),
        "optimal": lambda: _optimal(paper),
        "walker": lambda: _attempts(walker),
    }

    def block(match: re.Match[str]) -> str:
        return f"<!-- {match[1]} -->\n{to_markdown(makers[match[1]]())}<!-- end -->"

    return re.sub(r"<!-- (\w+) -->\n.*?<!-- end -->", block, page, flags=re.DOTALL)


def _rows(table: Table, wanted: Callable[[list[Item]], bool]) -> Table:
    return replace(table, rows=[row for row in table.rows if wanted(row)])


def _headline(results: Results) -> Table:
    def mean(task: str, method: str, budget: int) -> str:
        sample = results.sample(task, method, budget)
        if not sample or (budget and not results.asks(task, method)):
            return ""
        return f"{shown(float(sample.values.mean()))} {mark(results, [task], method)}"

    columns = list(product(results.tasks, (0, results.largest)))
    rows: list[list[Item]] = [
        [method, *(mean(task, method, budget) for task, budget in columns)]
        for method in results.methods
    ]
    return Table("", "", "", ["Method", *(f"{task}, M = {m}" for task, m in columns)], rows)


def _each(sample: Sample) -> str:
    return ", ".join(shown(float(value)) for value in sample.values)


def _seeds(results: Results) -> Table:
    first, stages = results.methods[0], [(budget, False) for budget in results.budgets]
    rows: list[list[Item]] = [
        [f"{budget}{', control' * control}"]
        + [_each(results.sample(task, first, budget, control)) for task in results.tasks]
        for budget, control in [*stages, (results.largest, True)]
    ]
    return Table("", "", "", ["M", *results.tasks], rows)


def _attempts(results: Results) -> Table:
    (task,) = results.tasks
    rows: list[list[Item]] = [
        [method, *map(results.sample(task, method, results.largest).by_seed.get, results.seeds)]
        for method in results.methods
    ]
    return Table("", "", "", ["Attempt", *(f"Seed {seed}" for seed in results.seeds)], rows)


def _optimal(paper: Results) -> Table:
    def share(method: str) -> str:
        done = paper.done("gridworld", method, _FIRST).values()
        optimal = sum(record.visits["optimal"] for record in done if record.visits)
        return f"{optimal / sum(record.queries for record in done):.0%}"

    shares = {method: share(method) for method in paper.methods if paper.asks("gridworld", method)}
    return Table("", "", "", [*shares], [[*shares.values()]], labels=0)


if __name__ == "__main__":
    for store in STORES.values():
        print(write_report(Results.read(store), store.report))
    for name in PICTURES:
        shutil.copyfile(STORES["paper"].report / f"{name}.png", ROOT / f"docs/pictures/{name}.png")
    for path in PAGES:
        path.write_text(updated(path.read_text(encoding="utf-8")), encoding="utf-8")
