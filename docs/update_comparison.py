"""Redraw the comparison's reports, and its tables and pictures in the docs, from its results."""

import json
import re
import shutil
from collections.abc import Callable
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
from scipy.stats import fisher_exact

from pgo2_lightning.benchmark.records import Store
from pgo2_lightning.benchmark.report import tables
from pgo2_lightning.benchmark.report.comparison import mark
from pgo2_lightning.benchmark.report.formats import Item, Quantity, Table, shown, to_markdown
from pgo2_lightning.benchmark.report.page import write_report
from pgo2_lightning.benchmark.report.results import Results, Sample
from pgo2_lightning.evaluation import statistics

ROOT = Path(__file__).parents[1]
PAGES = ROOT / "README.md", ROOT / "docs" / "comparison.md"
RESULTS = ROOT / "benchmarks" / "results"
STORES = {
    name: Store(RESULTS / name)
    for name in ("paper", "holding", "walker", "defaults", "ablations", "ablations60")
}
PICTURES = "figure2", "figure3", "figure4", "curves"
OURS = "pseudometric"
SOLVED = -175  # on Pendulum; benchmarks/defaults.py has the tests' rules
TESTED = range(214, 226), range(226, 266)
TRIALS = [*product(["plant", "narrow", "random"], [range(210, 214)]), *product(["random"], TESTED)]


def updated(page: str) -> str:
    """Each table stands between `<!-- NAME -->` and `<!-- end -->`."""
    paper, holding, walker, defaults, *ablations = map(Results.read, STORES.values())
    makers = {
        "headline": lambda: _headline(paper),
        "table1": lambda: tables.table1(paper),
        "as_trained": lambda: tables.as_trained(paper),
        "gains": lambda: _rows(tables.gains(paper), lambda row: row[1] == paper.methods[0]),
        "cost": lambda: tables.cost(paper),
        "seeds": lambda: _seeds(paper),
        "ceilings": _ceilings,
        "asking": _asking,
        "optimal": lambda: _optimal(paper, ablations[0]),
        "ablations": lambda: _ablations(ablations),
        "holding": lambda: _holding(holding),
        "walker": lambda: _attempts(walker),
        "defaults": lambda: _defaults(defaults),
        "elsewhere": _elsewhere,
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


def _ceilings() -> Table:
    cells = json.loads((RESULTS / "ceilings.json").read_text(encoding="utf-8"))
    header = {"offline": "M = 0", "online": "M = 100", "expert": "The expert's 100 queries"}
    header["given_back"] = "M = 0, data given back"
    rows: list[list[Item]] = [
        [task, *(", ".join(shown(c[key]) for c in seeds.values() if key in c) for key in header)]
        for task, seeds in sorted(cells.items())
    ]
    return Table("", "", "", ["Domain", *header.values()], rows)


def _asking() -> Table:
    """The pseudometric's score, then each other way's lead over it, on the seeds that both have."""
    cells = json.loads((RESULTS / "asking.json").read_text(encoding="utf-8"))
    columns: dict[str, dict[str, Item]] = {}
    for name, seeds in cells.items():
        task, way = name.split(": ")
        ours = cells[f"{task}: {OURS}"]
        for budget in next(iter(seeds.values())):
            paired = sorted(seeds.keys() & ours.keys())
            leads = [seeds[s][budget] - ours[s][budget] * (way != OURS) for s in paired]
            summary = statistics.summarise(statistics.mean, [np.array(leads)])
            columns.setdefault(f"{task}, M = {budget}", {})[way] = Quantity(summary)
    ways = dict.fromkeys([OURS, *(way for column in columns.values() for way in column)])
    rows: list[list[Item]] = [[way, *(each.get(way) for each in columns.values())] for way in ways]
    return Table("", "", "", ["Way of asking", *columns], rows)


def _each(sample: Sample) -> str:
    return ", ".join(shown(float(value)) for value in sample.values)


def _judged(results: Results, task: str, method: str, budget: int) -> str:
    """Each seed's score, in parentheses if the guard declined the update."""
    done = results.done(task, method, budget)
    return ", ".join(
        f"({shown(score)})" if done[seed].accepted is False else shown(score)
        for seed, score in results.sample(task, method, budget).by_seed.items()
    )


def _seeds(results: Results) -> Table:
    first, stages = results.methods[0], [(budget, False) for budget in results.budgets]
    rows: list[list[Item]] = [
        [f"{budget}{', control' * control}"]
        + [_each(results.sample(task, first, budget, control)) for task in results.tasks]
        for budget, control in [*stages, (results.largest, True)]
    ]
    return Table("", "", "", ["M", *results.tasks], rows)


def _ablations(stores: list[Results]) -> Table:
    """A store has one budget for all of its tasks."""
    columns = [(results, task) for results in stores for task in results.tasks]

    def row(label: str, asks: bool = True) -> list[Item]:
        return [_judged(each, task, label, each.largest * asks) for each, task in columns]

    first = stores[0].methods[0]
    labels = dict.fromkeys(label for results in stores for label in results.ablations)
    rows: list[list[Item]] = [[first, *row(first)], ["no queries", *row(first, asks=False)]]
    rows += [[label, *row(label)] for label in labels if any(row(label))]
    header = [f"{task}, M = {results.largest}" for results, task in columns]
    return Table("", "", "", ["Variant", *header], rows)


def _holding(results: Results) -> Table:
    (task,) = results.tasks
    rows: list[list[Item]] = []
    for budget in results.budgets[1:]:
        free, held = (results.sample(task, method, budget) for method in results.methods)
        rows.append([str(budget), _each(free), _each(held), Quantity((held - free).summary())])
    return Table("", "", "", ["M", *results.methods, "Lead"], rows)


def _defaults(results: Results) -> Table:
    ours, budget = results.methods[0], results.largest
    rows: list[list[Item]] = []
    for task, method in product(results.tasks, results.methods):
        if sample := results.sample(task, method, budget):
            lead = Quantity((results.sample(task, ours, budget) - sample).summary())
            gains = (
                results.sample(task, method, budget, starts=starts)
                - results.sample(task, method, 0, starts=starts)
                for starts in results.sets[task]
            )
            worst = min(float(gain.values.min()) for gain in gains)
            scores = _judged(results, task, method, budget)
            rows.append([task, method, scores, None if method == ours else lead, worst])
    header = ["Task", "Variant", f"M = {budget}", "The default's lead", "Least gain over M = 0"]
    return Table("", "", "", header, rows, labels=2)


def _elsewhere() -> Table:
    cells = json.loads((RESULTS / "defaults.json").read_text(encoding="utf-8"))
    rows: list[list[Item]] = []
    for task, seeds in TRIALS:
        returns = {
            name.split(": ")[1]: np.array([cell[str(seed)]["return"] for seed in seeds])
            for name, cell in cells.items()
            if name.startswith(task) and all(str(seed) in cell for seed in seeds)
        }
        for variant, each in returns.items():
            row: list[Item] = [task, f"{seeds[0]} to {seeds[-1]}", variant]
            row += [round(float(np.median(each))), round(float(each.min())), None, None]
            if task != "plant":
                row[-2] = int((each < SOLVED).sum())
            if seeds in TESTED and variant != "pgo2":
                counts = [np.bincount(r >= SOLVED, minlength=2) for r in (each, returns["pgo2"])]
                row[-1] = f"{fisher_exact(counts, alternative='greater').pvalue:.2g}"
            rows.append(row)
    header = ["Task", "Seeds", "Variant", "Median return", "Worst", f"Under {shown(SOLVED)}", "p"]
    return Table("", "", "", header, rows, labels=3)


def _attempts(results: Results) -> Table:
    (task,) = results.tasks
    rows: list[list[Item]] = [
        [method, *map(results.sample(task, method, results.largest).by_seed.get, results.seeds)]
        for method in results.methods
    ]
    return Table("", "", "", ["Attempt", *(f"Seed {seed}" for seed in results.seeds)], rows)


def _optimal(paper: Results, ablations: Results) -> Table:
    def share(results: Results, label: str) -> str:
        done = results.done("gridworld", label, ablations.largest).values()
        optimal = sum(record.visits["optimal"] for record in done if record.visits)
        return f"{optimal / sum(record.queries for record in done):.0%}"

    shares = {m: share(paper, m) for m in paper.methods if paper.asks("gridworld", m)}
    shares[OURS] = share(ablations, ablations.methods[0])
    for label in ablations.ablations:
        if label.endswith("queries"):
            shares[label.split()[0]] = share(ablations, label)
    return Table("", "", "", [*shares], [[*shares.values()]], labels=0)


if __name__ == "__main__":
    for store in STORES.values():
        print(write_report(Results.read(store), store.report))
    for name in PICTURES:
        shutil.copyfile(STORES["paper"].report / f"{name}.png", ROOT / f"docs/pictures/{name}.png")
    for path in PAGES:
        path.write_text(updated(path.read_text(encoding="utf-8")), encoding="utf-8")
