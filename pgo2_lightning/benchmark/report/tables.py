"""What each table holds."""

from collections import defaultdict
from itertools import product

import numpy as np

from pgo2_lightning.benchmark.records import CONTROLLERS, DONE, Cell, Record
from pgo2_lightning.benchmark.report.comparison import mark, protocols, standings
from pgo2_lightning.benchmark.report.formats import Item, Quantity, Table
from pgo2_lightning.benchmark.report.results import Results, Sample
from pgo2_lightning.evaluation.statistics import Summary

Column = tuple[str, str | None]  # a task, and a set of its starts


def table1(results: Results) -> Table:
    title = f"Table 1: every method goes on training, M = {results.largest}"
    budgets = dict.fromkeys(results.methods, results.largest)
    return _scores(results, "table1", title, _headlines(results), budgets)


def as_trained(results: Results) -> Table:
    title = f"Offline baselines as trained, the others at M = {results.middle}"
    columns = _headlines(results) if results.largest else []
    budgets = {method: results.budget_as_trained(method) for method in results.methods}
    return _scores(results, "as_trained", title, columns, budgets)


def other_starts(results: Results) -> Table:
    title = f"Table 1, from the other starts, M = {results.largest}"
    columns: list[Column] = [(t, name) for t, sets in results.sets.items() for name in sets[1:]]
    budgets = dict.fromkeys(results.methods, results.largest)
    return _scores(results, "other_starts", title, columns, budgets)


def _headlines(results: Results) -> list[Column]:
    return [(task, next(iter(sets), None)) for task, sets in results.sets.items()]


def _scores(
    results: Results, name: str, title: str, columns: list[Column], budgets: dict[str, int]
) -> Table:
    rows: list[list[Item]] = []
    for method, budget in budgets.items():
        asks = any(results.asks(task, method) for task in results.tasks)
        samples = [(t, results.sample(t, method, budget, starts=starts)) for t, starts in columns]
        rows.append([method, budget * asks, *(_mean(results, t, s, method) for t, s in samples)])
    fixed = [(task, results.controllers(task, starts)) for task, starts in columns]
    for label in dict.fromkeys(label for _, samples in fixed for label in samples):
        means = [_mean(results, task, samples.get(label, Sample({}))) for task, samples in fixed]
        rows.append([f"{label} (controller)", None, *means])
    names = [_named(results, task) + f", {starts}" * bool(starts) for task, starts in columns]
    caption = "Mean over seeds. A controller is one of the task's own policies, and is not trained."
    return Table(name, title, caption, ["Method", "Queries", *names], rows if columns else [])


def aggregates(results: Results) -> Table:
    rows: list[list[Item]] = []
    for protocol, budgets in protocols(results).items():
        for s in standings(results, budgets):
            remark = f"{s.mark}{'' if s.complete else ' (seeds are lacking)'}".strip()
            figures = [
                s.iqm and Quantity(s.iqm, remark),
                s.first_iqm and Quantity(s.first_iqm),
                s.improvement and Quantity(s.improvement, remark, decimals=2),
            ]
            rows.append([protocol, s.method, s.tasks, *figures])
    first = results.methods[0]
    header = ["Protocol", "Method", "Tasks", "IQM", f"{first}'s IQM there", f"P({first} is better)"]
    caption = (
        "The interquartile mean of scores over seeds and the tasks that a method has run, and the "
        "probability that a run of the first method beats one of its runs."
    )
    return Table("aggregates", "Over all tasks", caption, header, rows, labels=2)


def by_budget(results: Results) -> Table:
    rows: list[list[Item]] = []
    for task, method in product(results.tasks, results.methods):
        arms = ["queries", *["control"] * results.has_control]
        if not results.largest or not results.sample(task, method, 0):
            continue
        for arm in arms if results.asks(task, method) else ["none"]:
            stages = [(m, arm == "control" and m > 0) for m in results.budgets]
            means = [_mean(results, task, results.sample(task, method, *s), method) for s in stages]
            rows.append([_named(results, task), method, arm, *means])
    header = ["Task", "Method", "New data", *(f"M = {budget}" for budget in results.budgets)]
    caption = "The control makes the same updates on logged rows, and spends no query."
    return Table("budgets", "Each budget, beside its control", caption, header, rows, labels=3)


def gains(results: Results) -> Table:
    rows: list[list[Item]] = []
    budget = results.largest
    for task, method in product(results.tasks, results.methods):
        done = results.done(task, method, budget)
        declined = f"{sum(record.accepted is False for record in done.values())} of {len(done)}"
        for starts in results.sets[task] if done and results.asks(task, method) else []:
            after, before, control = (
                results.sample(task, method, *stage, starts=starts)
                for stage in ((budget, False), (0, False), (budget, True))
            )
            gain = after - before
            worst = (
                Quantity(Summary(gain.values.min()), "", _decimals(results, task)) if gain else None
            )
            means = [_mean(results, task, sample) for sample in (gain, after - control)]
            rows.append([_named(results, task), method, starts, *means, worst, declined])
    header = [
        "Task",
        "Method",
        "Starts",
        "Over M = 0",
        "Over the control",
        "Worst seed",
        "Declined",
    ]
    caption = (
        "Differences within each seed. The worst seed is against M = 0. "
        "A declined update leaves the offline policy."
    )
    return Table("gains", f"What {budget} queries gain", caption, header, rows, labels=3)


def ablations(results: Results) -> Table:
    first, budget = results.methods[0], results.largest
    rows: list[list[Item]] = []
    for task, label in product(
        results.tasks if results.ablations else [], [first, *results.ablations]
    ):
        if label not in results.plan.settings[task]:
            continue
        before, after = (results.sample(task, label, m) for m in (0, budget))
        change = Sample({}) if label == first else after - results.sample(task, first, budget)
        means = [_mean(results, task, sample, label) for sample in (before, after)]
        rows.append([_named(results, task), label, *means, _mean(results, task, change)])
    header = ["Task", "Variant", "M = 0", f"M = {budget}", f"Less {first}'s"]
    caption = "The last column is the difference within each seed."
    return Table("ablations", "Ablations", caption, header, rows, labels=2)


def cost(results: Results) -> Table:
    rows: list[list[Item]] = []
    for task, method in product(results.tasks, results.methods + results.ablations):
        offline, *online = ([*results.done(task, method, m).values()] for m in results.budgets)
        if offline:
            figures: list[Item] = [*_spent([offline]), None, None]
            if results.asks(task, method) and online[-1]:
                figures[2:] = _spent([phase for phase in online if phase])
            rows.append([task, method, results.trend(task, method), *figures])
    header = ["Task", "Method", "Curve", "Offline updates", "Offline CPU s"]
    header += ["Online updates", "Online CPU s"]
    caption = (
        f"Means over seeds. Online updates are those at M = {results.largest}, and their time is "
        "that of all budgets, since each goes on from the last. Times include evaluation."
    )
    return Table("cost", "Updates and CPU time", caption, header, rows, labels=3)


def _spent(phases: list[list[Record]]) -> list[int]:
    seconds = sum(np.mean([record.cpu_seconds for record in phase]) for phase in phases)
    return [round(float(np.mean([record.updates for record in phases[-1]]))), round(seconds)]


def absences(results: Results) -> Table:
    groups: dict[tuple[str, ...], list[Cell]] = defaultdict(list)
    for cell, record in results.records.items():
        if record.status != DONE:
            groups[cell.task, cell.method, record.status, record.reason].append(cell)
    rows: list[list[Item]] = []
    for (task, method, status, reason), cells in groups.items():
        seeds = ", ".join(map(str, sorted({cell.seed for cell in cells})))
        log = results.records[cells[0]].log
        rows.append([task, method or "controllers", status, seeds, reason, log, len(cells)])
    header = ["Task", "Method", "Status", "Seeds", "Reason", "Log, among the runs", "Cells"]
    caption = "A missing cell has not run, or ran with other settings."
    return Table("absent", "Cells with no result", caption, header, rows, labels=6)


def every_cell(results: Results) -> Table:
    rows: list[list[Item]] = []
    for cell, record in results.records.items():
        named = record.controllers if cell.method == CONTROLLERS else {cell.method: record.starts}
        stage: list[Item] = [cell.seed, cell.budget, int(cell.control), record.status]
        accepted = None if record.accepted is None else int(record.accepted)
        work: list[Item] = [record.queries, accepted, record.updates, record.cpu_seconds]
        for label, measures in named.items():
            name = label if cell.method else f"{label} (controller)"
            for starts, figures in (measures or {"": {}}).items():
                outcome = [starts, figures.get("return"), figures.get("score")]
                rows.append([cell.task, name, *stage, *outcome, *work])
    header = ["task", "method", "seed", "budget", "control", "status", "starts", "return", "score"]
    header += ["queries", "accepted", "updates", "cpu_seconds"]
    return Table("cells", "Every cell", "", header, rows)


def _mean(results: Results, task: str, sample: Sample, method: str | None = None) -> Item:
    if not sample:
        return sample.lack
    remark = mark(results, [task], method) if method else ""
    if len(sample.by_seed) < len(results.seeds):
        remark += f" ({len(sample.by_seed)} of {len(results.seeds)} seeds)"
    return Quantity(sample.summary(), remark.strip(), _decimals(results, task))


def _named(results: Results, task: str) -> str:
    return task if results.units[task] == "score" else f"{task} (return)"


def _decimals(results: Results, task: str) -> int:
    """One decimal would show a task whose returns are small as all zeros."""
    if results.units[task] == "score":
        return 1
    samples = [results.sample(task, method, 0) for method in results.methods]
    largest = max((np.abs(sample.values).max() for sample in samples if sample), default=0)
    return int(np.clip(2 - np.floor(np.log10(largest)), 0, 8)) if largest else 1
