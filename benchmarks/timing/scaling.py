"""What a larger log costs, in updates, memory and queries; and what a second rank gains.

The logs are random numbers, with 17 observation and 6 action columns.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from lightning import Trainer

from pgo2_lightning.queries.journal import Query
from pgo2_lightning.queries.learner import OnlineLearner
from pgo2_lightning.runs.compose import load_config
from pgo2_lightning.runs.folder import RunFolder
from pgo2_lightning.runs.loading import open_learner
from timing.stopwatch import OBSERVATIONS, Stopwatch, training

STEPS, QUERIES = 400, 20


class Reporting(Stopwatch):
    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.is_global_zero:
            # getrusage's peak starts from the parent's size.
            peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
            metrics = {"fp32 rate": self.metrics["rate"], "MB": int(peak) * 1024 / 1e6}
            (Path(trainer.default_root_dir) / "watch.json").write_text(json.dumps(metrics))


def train_apart(run: Path, rows: int, devices: int, work: Path) -> dict[str, float]:
    settings = [*training(work, rows, STEPS), f"run.dir={run}", f"trainer.devices={devices}"]
    settings += [f"callbacks.watch={__name__}.Reporting", "online.strategy=pseudometric"]
    command = [sys.executable, "-m", "pgo2_lightning", "train", *settings]
    subprocess.run(command, cwd=Path(__file__).parents[1], stdout=subprocess.DEVNULL, check=True)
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


def measure(rows: int, devices: int, work: Path, seed: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory(dir=work) as folder:
        metrics = train_apart(run := Path(folder) / "run", rows, devices, work)
        return metrics | (time_queries(RunFolder(run)) if devices == 1 else {})


CASES = {
    f"{rows:,} rows, {ranks} rank": partial(measure, rows, ranks)
    for rows, ranks in ((100_000, 1), (1_000_000, 1), (2_000_000, 1), (100_000, 2))
}
