"""What a larger log costs, in updates, memory and queries; and what a second rank gains.

The logs are random numbers, with 17 observation and 6 action columns. Linux only.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from ask_speed import OBSERVATIONS
from cells import Cells, command_line, print_table
from lightning import Trainer
from stopwatch import BOX, WARM_UP, Stopwatch, random_log

from pgo2_lightning.queries.journal import Query
from pgo2_lightning.queries.learner import OnlineLearner
from pgo2_lightning.runs.compose import load_config
from pgo2_lightning.runs.folder import RunFolder
from pgo2_lightning.runs.loading import open_learner

STEPS, QUERIES = 400, 20


class Reporting(Stopwatch):
    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.is_global_zero:
            # getrusage's peak starts from the parent's size.
            peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
            figures = {"rate": self.figures["rate"], "MB": int(peak) * 1024 / 1e6}
            (Path(trainer.default_root_dir) / "watch.json").write_text(json.dumps(figures))


def train_apart(run: Path, log: Path, devices: int) -> dict[str, float]:
    settings = ["task=custom", f"data.path={log}", *BOX, f"run.dir={run}", "report.plots=false"]
    settings += [f"offline.steps={WARM_UP + STEPS + 1}", f"trainer.devices={devices}"]
    settings += ["report.progress=false", "callbacks.watch=scaling.Reporting"]
    settings += ["dynamics.policy_steps=0", "online.strategy=pseudometric"]
    command = [sys.executable, "-m", "pgo2_lightning", "train", *settings]
    subprocess.run(command, cwd=Path(__file__).parent, stdout=subprocess.DEVNULL, check=True)
    return json.loads((run / "watch.json").read_text())


def time_queries(folder: RunFolder) -> dict[str, float]:
    """Each query's three parts. The first also builds the cells, and is reported apart."""
    learner, rng = open_learner(folder, load_config(folder.config), []), np.random.default_rng(0)
    assert isinstance(learner, OnlineLearner)
    clocks = []
    for number in range(1, QUERIES + 2):
        before, after = rng.normal(size=(2, OBSERVATIONS))
        clocks.append([time.perf_counter()])
        learner.anchors.embeddings()
        clocks[-1].append(time.perf_counter())
        action = learner.propose(before).action
        clocks[-1].append(time.perf_counter())
        learner.record(Query(number, before.tolist(), action, rng.normal(), after.tolist()))
        learner.learn()
        clocks[-1].append(time.perf_counter())
    first, *rest = 1000 * np.diff(clocks)
    parts = dict(zip(("refit ms", "search ms", "update ms"), np.median(rest, 0), strict=True))
    return parts | {"slowest query ms": np.sum(rest, 1).max(), "first query ms": first.sum()}


def measure(work: Path, rows: int, devices: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory(dir=work) as folder:
        run = Path(folder).absolute() / "run"
        figures = train_apart(run, random_log(work, rows).absolute(), devices)
        figures |= time_queries(RunFolder(run)) if devices == 1 else {}
    return {name: round(float(figure), 1) for name, figure in figures.items()}


def main() -> None:
    arguments = command_line(__doc__, seeds=[0, 1, 2])
    torch.set_num_threads(1)
    cells = Cells("scaling", arguments)
    sizes = (100_000, 1), (1_000_000, 1), (2_000_000, 1), (100_000, 2)
    rows = {f"{count:,} rows, {ranks} rank": (count, ranks) for count, ranks in sizes}
    for seed in arguments.seeds:
        for row, size in rows.items():
            cells.fill(row, seed, partial(measure, cells.work, *size))
    runs = {row: [cells.read()[row][str(seed)] for seed in arguments.seeds] for row in rows}
    names = list(next(iter(runs.values()))[0])
    table = [
        [row, *(f"{median(r[n] for r in each):.0f}" if n in each[0] else "" for n in names)]
        for row, each in runs.items()
    ]
    print_table(["Log", *names], table)


if __name__ == "__main__":
    main()
