"""Offline training at the defaults on d3rlpy's Pendulum and CartPole logs, and on a narrow one.

PGO2_TEST_DATA must name a folder that holds d3rlpy/pendulum_random_v1.1.0.h5 and
d3rlpy/cartpole_v1.1.0.h5. Each return is the mean of 50 episodes, on reset seeds 1000 to 1049.
"""

import os
from functools import partial
from pathlib import Path
from typing import Any

from cells import Cells, command_line, pgo2, print_table, train

LOGS = {
    "Pendulum, random": ("Pendulum-v1", "pendulum_random_v1.1.0.h5"),
    "CartPole": ("CartPole-v1", "cartpole_v1.1.0.h5"),
}


def offline(folder: Path, env_id: str, log: Path, seed: int, *settings: str) -> dict[str, Any]:
    task = "task=custom", f"task.env_id={env_id}", f"data.path={log}"
    return train(folder, *task, f"seed={seed}", "online.queries=0", *settings)


def figures(results: dict[str, Any]) -> dict[str, Any]:
    return {
        "return": round(results["offline"]["return"], 1),
        "log_return": round(results["log"]["return"], 1),
        "coverage": round(results["log"]["coverage"], 2),
        "backup": results["log"]["backup"],
    }


def real_log(work: Path, name: str, seed: int, *settings: str) -> dict[str, Any]:
    env_id, file = LOGS[name]
    log = Path(os.environ["PGO2_TEST_DATA"]) / "d3rlpy" / file
    return figures(offline(work / f"{env_id}-{seed}", env_id, log, seed, *settings))


def write_narrow_log(work: Path, seed: int) -> Path:
    """100 episodes of the trained Pendulum policy, with no action noise."""
    log = work / f"narrow-{seed}.hdf5"
    if not log.exists():
        real_log(work, "Pendulum, random", seed)
        policy = work / f"Pendulum-v1-{seed}"
        pgo2("collect", "Pendulum-v1", "--policy", policy, "--episodes", 100, "--out", log)
    return log


def narrow_log(work: Path, seed: int, algo: str) -> dict[str, Any]:
    writer, log = real_log(work, "Pendulum, random", seed), write_narrow_log(work, seed)
    results = offline(work / f"narrow-{algo}-{seed}", "Pendulum-v1", log, seed, f"algo={algo}")
    return figures(results) | {"writer_return": writer["return"]}


def main() -> None:
    arguments = command_line(__doc__, seeds=[0, 1, 2])
    cells = Cells("real_logs", arguments)
    rows = {name: partial(real_log, cells.work, name) for name in LOGS}
    rows["Pendulum, narrow"] = partial(narrow_log, cells.work, algo="pgo2")
    rows["Pendulum, narrow, pgo2_paper"] = partial(narrow_log, cells.work, algo="pgo2_paper")
    table = []
    for row, measure in rows.items():
        for seed in arguments.seeds:
            cells.fill(row, seed, partial(measure, seed))
        runs = [cells.read()[row][str(seed)] for seed in arguments.seeds]
        columns = "coverage", "backup", "log_return", "return"
        table.append([row, *(", ".join(_distinct(runs, column)) for column in columns)])
    print_table(["Log", "Coverage", "Backup", "The log's return", "Return, by seed"], table)


def _distinct(runs: list[dict[str, Any]], column: str) -> list[str]:
    values = [str(run[column]) for run in runs]
    return values[:1] if column != "return" and len(set(values)) == 1 else values


if __name__ == "__main__":
    main()
