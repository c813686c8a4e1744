"""Timing `pgo2 train` from inside, on a log of random numbers."""

import io
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from ask_speed import ACTIONS, write_log
from lightning import Callback, Trainer
from torch.utils.flop_counter import FlopCounterMode

from pgo2_lightning.cli.main import main as command

WARM_UP = 20
BOX = f"task.action_low={[0] * ACTIONS}", f"task.action_high={[1] * ACTIONS}"


def random_log(work: Path, rows: int) -> Path:
    path = work / f"random-{rows}.hdf5"
    if not path.exists():
        write_log(path, rows, np.random.default_rng(0))
    return path


def train_here(work: Path, *settings: str) -> None:
    """In this process, in a folder that is then deleted."""
    quiet = "task=custom", "report.progress=false", "report.plots=false", "dynamics.policy_steps=0"
    with tempfile.TemporaryDirectory(dir=work) as folder, redirect_stdout(io.StringIO()):
        if status := command(["train", *quiet, f"run.dir={folder}/run", *settings]):
            raise SystemExit(status)


def timed(work: Path, steps: int, *settings: str, rows: int = 100_000) -> dict[str, float]:
    length, watch = f"offline.steps={WARM_UP + steps + 1}", "callbacks.watch=stopwatch.Stopwatch"
    train_here(work, f"data.path={random_log(work, rows)}", *BOX, length, watch, *settings)
    return Stopwatch.figures


class Stopwatch(Callback):
    """Counts the products' arithmetic in the warm-up's last ten steps, and times those after it."""

    figures: ClassVar[dict[str, float]] = {}

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        advance, self.inside, self.flops = module.advance, 0.0, 0

        def watched(batch: Any) -> Any:
            if WARM_UP - 10 <= batch.step < WARM_UP and module.replays is None:
                with FlopCounterMode(display=False) as counter:
                    figures = advance(batch)
                self.flops += counter.get_total_flops()
                return figures
            start = time.perf_counter()
            figures = advance(batch)
            self.inside += (time.perf_counter() - start) * (batch.step >= WARM_UP)
            return figures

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
        Stopwatch.figures = {"rate": rate, "outside": outside, "gflops": gflops}
