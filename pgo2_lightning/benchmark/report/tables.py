"""What each table holds."""

from itertools import product

import numpy as np
import pandas as pd

from pgo2_lightning.benchmark.records import DONE
from pgo2_lightning.benchmark.report.formats import Item, Quantity, Table
from pgo2_lightning.benchmark.report.results import ABLATION, CONTROLLER, Results, mean_of
from pgo2_lightning.evaluation import statistics


def table1(results: Results) -> Table:
    title = f"Table 1: every method goes on training, M = {results.largest}"
    return _scores(results, title, slice(1), dict.fromkeys(results.methods, results.largest))


def other_starts(results: Results) -> Table:
    title = f"Table 1, from the other starts, M = {results.largest}"
    return _scores(results, title, slice(1, None), dict.fromkeys(results.methods, results.largest))


def as_trained(results: Results) -> Table:
    title = f"Offline baselines as trained, the others at M = {results.middle}"
    budgets = {method: results.budget_as_trained(method) for method in results.methods}
    return _scores(results, title, slice(1 if results.largest else 0), budgets)


def _scores(results: Results, title: str, sets: slice, budgets: dict[str, int]) -> Table:
    columns = [(t, starts) for t in results.tasks for starts in (results.sets[t] or [""])[sets]]
    rows: list[list[Item]] = []
    for method, budget in budgets.items():
        asks = any((task, method) in results.asking for task in results.tasks)
        means = [_stage(results, task, method, budget, starts=starts) for task, starts in columns]
        rows.append([method, budget * asks, *means])
    for label in results.with_role(CONTROLLER):
        means = [_mean(results, t, results.sample(t, label, 0, starts=s)) for t, s in columns]
        if any(means):
            rows.append([label, None, *means])
    names = [_named(results, task) + f", {starts}" * bool(starts) for task, starts in columns]
    caption = "Mean over seeds. A controller is one of the task's own policies, and is not trained."
    return Table(title, caption, ["Method", "Queries", *names], rows if columns else [])


def aggregates(results: Results) -> Table:
    protocols = {
        f"M = {results.middle}, offline baselines as trained": results.budget_as_trained,
        f"M = {results.largest}, every method goes on training": lambda _: results.largest,
    }
    first, rows = results.methods[0], list[list[Item]]()
    for protocol, budget in (protocols if results.largest else {"M = 0": lambda _: 0}).items():
        for method in results.methods:
            if standing := _standing(results, (first, budget(first)), (method, budget(method))):
                rows.append([protocol, method, *standing])
    header = ["Protocol", "Method", "Tasks", "IQM", f"{first}'s IQM there", f"P({first} is better)"]
    caption = (
        "The interquartile mean of scores over seeds and the tasks that a method has run, and the "
        "probability that a run of the first method beats one of its runs."
    )
    return Table("Over all tasks", caption, header, rows, labels=2)


def _standing(results: Results, first: tuple[str, int], other: tuple[str, int]) -> list[Item]:
    """Of two methods, each with its budget, over the tasks that the second has run."""
    tasks = [task for task in results.tasks if len(results.sample(task, *other))]
    ours, theirs = ([results.sample(t, *side).to_numpy() for t in tasks] for side in (first, other))
    lacking = any(results.lack(task, *side) for task in tasks for side in (first, other))
    remark = f"{results.mark(other[0], *tasks)}{' (seeds are lacking)' * lacking}".strip()

    def iqm(strata: list[np.ndarray], remark: str = "") -> Item:
        scored = [s for t, s in zip(tasks, strata, strict=True) if results.units[t] == "score"]
        if not scored:
            return None
        return Quantity(statistics.summarise(statistics.interquartile_mean, scored), remark)

    if not tasks:
        return []
    if first == other or not all(map(len, ours)):
        return [len(tasks), iqm(theirs, remark), None, None]
    better = Quantity(statistics.summarise_improvement(ours, theirs), remark, decimals=2)
    return [len(tasks), iqm(theirs, remark), iqm(ours), better]


def by_budget(results: Results) -> Table:
    rows: list[list[Item]] = []
    for task, method in product(results.tasks, results.methods):
        if not results.largest or results.done(task, method, 0).empty:
            continue
        arms = ["queries", *["control"] * results.has_control]
        for arm in arms if (task, method) in results.asking else ["none"]:
            stages = [(m, arm == "control" and m > 0) for m in results.budgets]
            means = [_stage(results, task, method, *stage) for stage in stages]
            rows.append([_named(results, task), method, arm, *means])
    header = ["Task", "Method", "New data", *(f"M = {budget}" for budget in results.budgets)]
    caption = "The control makes the same updates on logged rows, and spends no query."
    return Table("Each budget, beside its control", caption, header, rows, labels=3)


def gains(results: Results) -> Table:
    rows: list[list[Item]] = []
    budget = results.largest
    for task, method in product(results.tasks, results.methods):
        accepted = results.done(task, method, budget)["accepted"]
        if accepted.empty or (task, method) not in results.asking:
            continue
        declined = f"{(accepted == 0).sum()} of {len(accepted)}"
        for starts in results.sets[task]:
            after, before, unasked = (
                results.sample(task, method, m, control, starts)
                for m, control in ((budget, False), (0, False), (budget, True))
            )
            means = [_mean(results, task, after - other) for other in (before, unasked)]
            means[1] = means[1] or results.lack(task, method, budget, control=True)
            worst = Quantity(statistics.Summary((after - before).min()), "", _digits(results, task))
            rows.append([_named(results, task), method, starts, *means, worst, declined])
    header = ["Task", "Method", "Starts", "Over M = 0", "Over the control"]
    header += ["Worst seed", "Declined"]
    caption = (
        "Differences within each seed. The worst seed is against M = 0. "
        "A declined update leaves the offline policy."
    )
    return Table(f"What {budget} queries gain", caption, header, rows, labels=3)


def ablations(results: Results) -> Table:
    first, budget, labels = results.methods[0], results.largest, results.with_role(ABLATION)
    rows: list[list[Item]] = []
    for task, label in product(results.tasks if labels else [], [first, *labels]):
        means = [_stage(results, task, label, m) for m in (0, budget)]
        change = results.sample(task, label, budget) - results.sample(task, first, budget)
        if any(means):  # an ablation may keep to some tasks
            less = None if label == first else _mean(results, task, change)
            rows.append([_named(results, task), label, *means, less])
    header = ["Task", "Variant", "M = 0", f"M = {budget}", f"Less {first}'s"]
    caption = "The last column is the difference within each seed."
    return Table("Ablations", caption, header, rows, labels=2)


def cost(results: Results) -> Table:
    rows: list[list[Item]] = []
    for task, method in product(results.tasks, results.methods + results.with_role(ABLATION)):
        offline, *online = (results.done(task, method, m) for m in results.budgets)
        if len(offline):
            asked = (task, method) in results.asking and len(online[-1])
            spent = [*_spent([offline]), *(_spent(online) if asked else [None, None])]
            rows.append([task, method, results.trend(task, method), *spent])
    header = ["Task", "Method", "Curve", "Offline updates", "Offline CPU s"]
    header += ["Online updates", "Online CPU s"]
    caption = (
        f"Means over seeds. Online updates are those at M = {results.largest}, and their time is "
        "that of all budgets, since each goes on from the last. Times include evaluation."
    )
    return Table("Updates and CPU time", caption, header, rows, labels=3)


def _spent(phases: list[pd.DataFrame]) -> list[Item]:
    seconds = np.nansum([phase["cpu_seconds"].mean() for phase in phases])
    return [round(phases[-1]["updates"].mean()), round(seconds)]


def absences(results: Results) -> Table:
    absent = results.cells[results.cells["status"] != DONE]
    rows: list[list[Item]] = []
    for _, cells in absent.groupby(["task", "method", "status", "reason"], sort=False):
        seeds, row = ", ".join(map(str, sorted(set(cells["seed"])))), cells.iloc[0]
        rows.append([row.task, row.method, row.status, seeds, row.reason, row.log, len(cells)])
    header = ["Task", "Method", "Status", "Seeds", "Reason", "Log, among the runs", "Cells"]
    caption = "A missing cell has not run, or ran with other settings."
    return Table("Cells with no result", caption, header, rows, labels=6)


def _stage(
    results: Results, task: str, method: str, budget: int, control: bool = False, starts: str = ""
) -> Item:
    """A method's mean at one budget, or why it has none."""
    sample = results.sample(task, method, budget, control, starts)
    mean = _mean(results, task, sample, results.mark(method, task))
    return mean or results.lack(task, method, budget, control)


def _mean(results: Results, task: str, sample: pd.Series, remark: str = "") -> Item:
    """A difference of samples is taken seed by seed, since a seed fixes the log and the starts."""
    if (sample := sample.dropna()).empty:
        return None
    if len(sample) < len(results.seeds):
        remark += f" ({len(sample)} of {len(results.seeds)} seeds)"
    return Quantity(mean_of(sample), remark.strip(), _digits(results, task))


def _named(results: Results, task: str) -> str:
    return task if results.units[task] == "score" else f"{task} (return)"


def _digits(results: Results, task: str) -> int:
    """One decimal would show a task whose returns are small as all zeros."""
    if results.units[task] == "score":
        return 1
    largest = pd.concat(results.sample(task, m, 0) for m in results.methods).abs().max()
    return int(np.clip(2 - np.floor(np.log10(largest)), 0, 8)) if largest > 0 else 1
