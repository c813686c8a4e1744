"""The grid world at the defaults: 100 queries on each of 8 layouts, beside its controls."""

from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

from cells import Cells, command_line, print_table, train

# These differ only after the offline phase, and so share that of `pgo2`.
ONLINE_VARIANTS = {
    "Q-greedy queries": "online.strategy=q_greedy",
    "random queries": "online.strategy=random",
    "Euclidean queries": "online.strategy=euclidean",
    "no new data": "online.control=true",
    "no spreading": "online.spread=false",
}
OWN_RUNS = {
    "pgo2_paper": "algo=pgo2_paper",
}


def measure(work: Path, seed: int, setting: str | None, shares_offline: bool) -> dict[str, Any]:
    base = work / f"{seed}-pgo2"
    if setting is None or shares_offline:
        results = train(base, f"seed={seed}")
    if setting is not None:
        borrowed = [f"offline.from_run={base}"] if shares_offline else []
        results = train(
            work / f"{seed}-{setting.replace('=', '-')}", f"seed={seed}", setting, *borrowed
        )
    return {
        f"{phase}_{starts}": round(results[phase]["starts"][starts]["score"], 2)
        for phase in ("offline", "online")
        for starts in ("unseen", "seen")
    } | {"accepted": results["online"]["accepted"]}


def main() -> None:
    arguments = command_line(__doc__, seeds=list(range(100, 108)))
    cells = Cells("grid", arguments)
    rows: dict[str, str | None] = {"pgo2": None, **ONLINE_VARIANTS, **OWN_RUNS}
    for row, setting in rows.items():
        for seed in arguments.seeds:
            cells.fill(
                row, seed, partial(measure, cells.work, seed, setting, row in ONLINE_VARIANTS)
            )

    columns = "offline_unseen", "online_unseen", "offline_seen", "online_seen"
    table = []
    for row, setting in rows.items():
        runs = [cells.read()[row][str(seed)] for seed in arguments.seeds]
        means = [f"{mean(run[column] for run in runs):.1f}" for column in columns]
        each = " ".join(f"{run['online_unseen']:.0f}" for run in runs)
        table.append([row, f"`{setting}`" if setting else "", *means, each])
    header = ["Unseen, M = 0", "Unseen, M = 100", "Seen, M = 0", "Seen, M = 100"]
    print_table(["Run", "Setting", *header, "Unseen, M = 100, by layout"], table)


if __name__ == "__main__":
    main()
