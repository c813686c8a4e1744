"""Whole-process time of the campaign's commands, on a log of 17 observation and 6 action columns.

    python benchmarks/ask_speed.py [--rows 1000000] [--repeats 3] [--earlier 59] [--folder DIR]

The run is trained for a few steps only, and the log is random numbers. Every `ask` is
in a new state. The later ones each follow a `tell`, and so also learn from one query. Unix only.
"""

import argparse
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import h5py
import numpy as np

from pgo2_lightning import QueryCampaign

OBSERVATIONS, ACTIONS = 17, 6


def write_log(path: Path, rows: int, random: np.random.Generator) -> None:
    with h5py.File(path, "w") as file:
        file["observations"] = random.standard_normal((rows, OBSERVATIONS), dtype=np.float32)
        file["actions"] = random.random((rows, ACTIONS), dtype=np.float32)
        file["rewards"] = random.standard_normal(rows, dtype=np.float32)
        file["timeouts"] = np.arange(rows) % 1000 == 999


def pgo2(*arguments: object) -> tuple[float, float]:
    """Wall and CPU seconds of one command."""
    command = [sys.executable, "-m", "pgo2_lightning", *map(str, arguments)]
    start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    wall, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    return wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure(folder: Path, rows: int, repeats: int, earlier: int) -> dict[str, list]:
    random, log, run = np.random.default_rng(0), folder / "log.hdf5", folder / "run"
    write_log(log, rows, random)
    pgo2(
        *("train", "task=custom", f"data.path={log}", f"run.dir={run}", "offline.steps=20"),
        *(f"task.action_low={[0] * ACTIONS}", f"task.action_high={[1] * ACTIONS}"),
        *(f"online.queries={earlier + repeats + 1}", "report.progress=false", "report.plots=false"),
        "online.strategy=pseudometric",  # the slowest
    )

    def state() -> str:
        return ",".join(map(str, random.standard_normal(OBSERVATIONS)))

    times = defaultdict(list)
    for _ in range(repeats):
        times["--help"].append(pgo2("--help"))
        times["ask, first query"].append(pgo2("ask", run, "--obs", state()))

    campaign = QueryCampaign(run)
    for query in range(1, earlier + 1):
        before, after = random.standard_normal((2, OBSERVATIONS))
        campaign.tell(
            query, random.normal(), after, observation=before, action=random.random(ACTIONS)
        )
    campaign.ask(random.standard_normal(OBSERVATIONS))
    for query in range(earlier + 1, earlier + repeats + 1):
        result = ("--query", query, "--reward", random.normal(), "--next-obs", now := state())
        times["tell"].append(pgo2("tell", run, *result))
        times[f"ask, after {earlier + 1} or more"].append(pgo2("ask", run, "--obs", now))
        times["ask, repeated"].append(pgo2("ask", run, "--obs", now))
        times["status"].append(pgo2("status", run))
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--earlier", type=int, default=59, help="queries before the later asks")
    parser.add_argument("--folder", type=Path, help="where to write 300 MB a million rows")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        times = measure(Path(folder), arguments.rows, arguments.repeats, arguments.earlier)

    print("| Command | Wall s, median | Wall s, worst | CPU s, median | CPU s, worst |")
    print("|---|--:|--:|--:|--:|")
    for name, pairs in times.items():
        cells = [f(column) for column in zip(*pairs, strict=True) for f in (statistics.median, max)]
        print(f"| {name} | {' | '.join(f'{cell:.2f}' for cell in cells)} |")


if __name__ == "__main__":
    main()
