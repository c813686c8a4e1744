"""Timing `pgo2 train` from inside, on a log of random numbers."""

import io
import tempfile
import time
from contextlib import redirect_stdout
from math import prod
from pathlib import Path
from typing import Any, ClassVar
from unittest.mock import patch

import h5py
import numpy as np
import torch
from lightning import Callback, Trainer
from torch.utils.flop_counter import FlopCounterMode

from pgo2_lightning.cli.main import main as command
from pgo2_lightning.runs import offline

OBSERVATIONS, ACTIONS, WARM_UP = 17, 6, 30
BOX = f"task.action_low={[0] * ACTIONS}", f"task.action_high={[1] * ACTIONS}"
_ONEDNN = {
    torch.ops.mkldnn._linear_pointwise: lambda left, right, *_, **__: 2 * prod(left) * right[0]
}


def random_log(work: Path, rows: int) -> Path:
    path = work / f"random-{rows}.hdf5"
    if not path.exists():
        rng = np.random.default_rng(0)
        with h5py.File(path, "w") as file:
            file["observations"] = rng.standard_normal((rows, OBSERVATIONS), dtype=np.float32)
            file["actions"] = rng.random((rows, ACTIONS), dtype=np.float32)
            file["rewards"] = rng.standard_normal(rows, dtype=np.float32)
            file["timeouts"] = np.arange(rows) % 1000 == 999
    return path


def training(work: Path, rows: int, steps: int) -> list[str]:
    """The settings of a run that has this many steps to time."""
    return [
        *("task=custom", f"data.path={random_log(work, rows)}", *BOX),
        *(f"offline.steps={WARM_UP + steps + 1}", "dynamics.policy_steps=0"),
        *("report.progress=false", "report.plots=false"),
    ]


def timed(work: Path, steps: int, *settings: str) -> dict[str, float]:
    """In this process, in a folder that is then deleted."""
    settings = *training(work, 100_000, steps), f"callbacks.watch={__name__}.Stopwatch", *settings
    with (
        tempfile.TemporaryDirectory(dir=work) as folder,
        redirect_stdout(io.StringIO()),
        # The run uses CPU graphs, as it would with no stopwatch among its callbacks.
        patch.object(offline, "_is_unwatched", lambda run: run.device.type == "cpu"),
    ):
        if status := command(["train", f"run.dir={folder}/run", *settings]):
            raise SystemExit(status)
    return Stopwatch.metrics


class Stopwatch(Callback):
    """Counts the products' arithmetic in the warm-up's last ten steps, and times those after it."""

    metrics: ClassVar[dict[str, float]] = {}

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        advance, self.inside, self.flops = module.advance, 0.0, 0
        graphs = module.device.type == "cuda" and module.graphs is not None

        def watched(batch: Any) -> Any:
            if WARM_UP - 10 <= batch.step < WARM_UP and not graphs:
                with FlopCounterMode(display=False, custom_mapping=_ONEDNN) as counter:
                    metrics = advance(batch)
                self.flops += counter.get_total_flops()
                return metrics
            start = time.perf_counter()
            metrics = advance(batch)
            self.inside += (time.perf_counter() - start) * (batch.step >= WARM_UP)
            return metrics

        module.advance = watched

    def on_train_batch_start(self, trainer: Trainer, module: Any, batch: Any, index: int) -> None:
        if batch.step not in (WARM_UP, module.steps - 1):
            return
        if module.device.type == "cuda":
            torch.cuda.synchronize()
        if batch.step == WARM_UP:
            self.start = time.perf_counter()
            return
        seconds = time.perf_counter() - self.start
        rate = (batch.step - WARM_UP) / seconds
        outside, gflops = 1 - self.inside / seconds, self.flops * rate / 1e10
        Stopwatch.metrics = {"rate": rate, "outside": outside, "gflops": gflops}
