"""docs/comparison.md, from paper.csv."""

import json

import pandas as pd
from cells import RESULTS, listed, markdown, read_table

from pgo2_lightning.benchmark.report.formats import Quantity, number
from pgo2_lightning.benchmark.report.results import Results, mean_of

CONTROLLERS = {"expert (controller)": "Expert", "behaviour (controller)": "Log's policy"}
FIRST = 40  # queries, of which the optimal ones are counted


def read_cells() -> pd.DataFrame:
    """As `cell_table` gives them."""
    texts = dict.fromkeys(
        ("starts", "reason", "log", "code", "platform", "curve", "visits"), object
    )
    return read_table(RESULTS / "paper.csv").astype(texts).fillna(dict.fromkeys(texts, ""))


def blocks() -> dict[str, str]:
    results = Results(read_cells())
    return {"scores": scores(results), "seeds": seeds(results), "optimal": optimal(results)}


def scores(results: Results) -> str:
    def entry(task: str, method: str) -> str:
        before, after = (results.sample(task, method, m) for m in (0, results.largest))
        if after.empty:
            return results.lack(task, method, results.largest)
        start = f"{number(before.mean(), 1)} → " if (task, method) in results.asking else ""
        return f"{start}{Quantity(mean_of(after))}{results.mark(method, task)}"

    rows = [[m, *(entry(task, m) for task in results.tasks)] for m in results.methods]
    for label, name in CONTROLLERS.items():
        rows.append([name, *(number(results.sample(t, label, 0).mean(), 1) for t in results.tasks)])
    return markdown(["Method", *results.tasks], rows)


def seeds(results: Results) -> str:
    first, largest = results.methods[0], results.largest
    stages = {"0": (0, False), str(largest): (largest, False), "Control": (largest, True)}
    rows = [
        [name, *(listed(results.sample(task, first, *stage), 1) for task in results.tasks)]
        for name, stage in stages.items()
    ]
    return markdown(["M", *results.tasks], rows)


def optimal(results: Results) -> str:
    def share(method: str) -> str:
        done = results.done("gridworld", method, FIRST)
        count = sum(json.loads(visits)["optimal"] for visits in done["visits"])
        return f"`{method}` {count / done['queries'].sum():.0%}"

    return ", ".join(share(m) for m in results.methods if ("gridworld", m) in results.asking)
