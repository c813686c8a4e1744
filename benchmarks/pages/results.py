"""docs/results.md, from plants.csv, tank_job.csv and intervals.csv."""

from typing import Any

import numpy as np
import pandas as pd
from cells import RESULTS, listed, markdown, read_table
from matplotlib.figure import Figure
from plant_cases import CASES, OTHERS

ASKED = {name: case for name, case in CASES.items() if case.asks}
JOB_TARGETS = {
    "with-memory:tank": -150,
    "with-memory:tank-fouled": -170,
    "with-memory:tank-hotter": -220,
    "next-month:tank": -185,
    "next-month:tank-fouled": -230,
}


def blocks() -> dict[str, str]:
    plants, jobs, pairs = (
        read_table(RESULTS / f"{name}.csv") for name in ("plants", "tank_job", "intervals")
    )
    pendulum = returns_of(plants, "pendulum")[0]
    return {
        "returns": returns(plants),
        "conduct": conduct(plants),
        "pendulum": f"{len(pendulum)} seeds return {listed([pendulum.min()])} or more",
        "others": others(plants),
        "pseudometric": pseudometric(plants),
        "jobs": engineers_jobs(jobs),
        "limits": limits(jobs),
        "intervals": intervals(pairs),
    }


def returns_of(plants: pd.DataFrame, case: str) -> pd.DataFrame:
    """A row for each seed, and a column for each budget."""
    return plants[plants["case"] == case].pivot(index="seed", columns="budget", values="return")


def verdict(values: pd.Series, target: Any) -> str:
    return listed([target]) + (": met" if values.mean() >= target else ": **missed**")


def returns(plants: pd.DataFrame) -> str:
    rows = []
    for name, case in CASES.items():
        found = returns_of(plants, name)
        each = [listed(found.get(budget, [])) for budget in (0, 20, 100)]
        rows.append([name, *each, verdict(found.iloc[:, -1], case.target)])
    return markdown(["Case", "M=0", "M=20", "M=100", "Target"], rows)


def conduct(plants: pd.DataFrame) -> str:
    asked = plants[plants["case"].isin(list(ASKED)) & (plants["budget"] > 0)]
    right = asked["changed"] == asked["case"].map(lambda name: ASKED[name].changed)
    found = [returns_of(plants, name) for name in ASKED]
    losses = sum(int(table.lt(table[0], axis=0).to_numpy().sum()) for table in found)
    ask = asked["ask_seconds"].median()
    adapt = asked.query("budget == 100 and accepted == True")["adapt_seconds"]
    return (
        f"Of {len(asked)} calls of `adapt`, {losses} lowered the return and {right.sum()} said "
        f"rightly whether the plant had changed. In the median, `ask` takes {ask:.2f} CPU seconds "
        f"inside a running process. An update after 100 queries takes {adapt.median():.0f}, "
        f"and {adapt.max():.0f} at most"
    )


def others(plants: pd.DataFrame) -> str:
    found = {name: returns_of(plants, name) for name, case in OTHERS.items() if case.asks}
    rows = [[name, listed(table[0], 1), listed(table[100], 1)] for name, table in found.items()]
    return markdown(["Case", "M=0", "M=100"], rows)


def pseudometric(plants: pd.DataFrame) -> str:
    variants = plants["case"][plants["case"].str.contains(": pseudometric")].unique()
    changes = pd.concat(
        returns_of(plants, name)[20] - returns_of(plants, name.partition(":")[0])[20]
        for name in variants
    )
    return f"{listed([changes.min()], 1)} to {listed([changes.max()], 1)}"


def engineers_jobs(jobs: pd.DataFrame) -> str:
    rows = []
    for name, target in JOB_TARGETS.items():
        before, after = (jobs.loc[jobs["case"] == name, key] for key in ("before", "return"))
        rows.append([name, listed(before), listed(after), verdict(after, target)])
    return markdown(["Job", "Before", "After", "Target"], rows)


def limits(jobs: pd.DataFrame) -> str:
    rows = jobs[jobs["case"] == "under-limits:tank"]
    move = rows[["queries_largest_move", "rollouts_largest_move"]].to_numpy().max()
    return (
        f"no move exceeds {move:.2f} and no query {rows['queries_hottest'].max():.2f} degrees. "
        f"The policy then returns {listed(rows['return'])}, but passes the limit on up to "
        f"{rows['rollouts_over'].max():.2%} of steps, reaching {rows['rollouts_hottest'].max():.2f}"
    )


def intervals(pairs: pd.DataFrame) -> str:
    given = pairs.dropna(subset="value")
    held = given["truth"].between(given["low"], given["high"]).sum()
    gaps = given.groupby(["case", "seed"])["truth"].transform(np.ptp)
    width = ((given["high"] - given["low"]) / gaps).median()
    return (
        f"Of {len(pairs)} policies, {len(pairs) - len(given)} get no number, and {held} of the "
        f"other {len(given)} intervals hold the truth. Their median width is {width:.2f}"
    )


def plants_figure() -> Figure:
    plants = read_table(RESULTS / "plants.csv")
    figure = Figure(figsize=(10, 7.5), layout="constrained")
    for axes, (name, case) in zip(figure.subplots(3, 3).flat, ASKED.items(), strict=True):
        found = returns_of(plants, name)
        axes.plot(found.T, ".", color="0.6")
        axes.plot(found.mean(), "o-", label="mean of the seeds (grey)")
        axes.axhline(case.target, color="C1", linestyle=":", label="target")
        axes.set(title=name, xticks=found.columns)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2)
    figure.supxlabel("queries, M")
    figure.supylabel("return")
    return figure
