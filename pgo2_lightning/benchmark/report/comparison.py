"""The first method against each other one, over all the tasks that the other has run."""

from typing import NamedTuple

from pgo2_lightning.benchmark.report.results import CLIMBING, UNKNOWN, Results
from pgo2_lightning.evaluation.statistics import (
    Summary,
    interquartile_mean,
    summarise,
    summarise_improvement,
)


class Standing(NamedTuple):
    method: str
    tasks: int
    iqm: Summary | None  # over the tasks that have scores
    first_iqm: Summary | None  # the first method's, on the same tasks
    improvement: Summary | None  # of the first method over this one
    mark: str
    complete: bool


def protocols(results: Results) -> dict[str, dict[str, int]]:
    """The paper's two, each as every method's number of queries."""
    found = {
        f"M = {results.middle}, offline baselines as trained": {
            method: results.budget_as_trained(method) for method in results.methods
        },
        f"M = {results.largest}, every method goes on training": dict.fromkeys(
            results.methods, results.largest
        ),
    }
    return found if results.largest else {"M = 0": dict.fromkeys(results.methods, 0)}


def mark(results: Results, tasks: list[str], method: str) -> str:
    trends = {results.trend(task, method) for task in tasks}
    return "†" * (CLIMBING in trends) + "‡" * (UNKNOWN in trends)


def standings(results: Results, budgets: dict[str, int]) -> list[Standing]:
    first = results.methods[0]
    ours = {task: results.sample(task, first, budgets[first]) for task in results.tasks}
    found = []
    for method in results.methods:
        theirs = {task: results.sample(task, method, budgets[method]) for task in results.tasks}
        tasks = [task for task in results.tasks if theirs[task]]
        scored = [task for task in tasks if results.units[task] == "score"]
        compared = method != first and all(ours[task] for task in tasks)
        if not tasks:
            continue
        iqm = first_iqm = improvement = None
        if scored:
            iqm = summarise(interquartile_mean, [theirs[task].values for task in scored])
        if scored and compared:
            first_iqm = summarise(interquartile_mean, [ours[task].values for task in scored])
        if compared:
            pair = [[side[task].values for task in tasks] for side in (ours, theirs)]
            improvement = summarise_improvement(pair[0], pair[1])
        complete = not any(side[task].lack for side in (ours, theirs) for task in tasks)
        marks = mark(results, tasks, method)
        found.append(Standing(method, len(tasks), iqm, first_iqm, improvement, marks, complete))
    return found
