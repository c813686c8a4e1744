"""What `torch.compile` would buy: each stage of an update, compiled and plain by turns in one run.

Default sizes in fp32, on one thread, from an empty cache. It needs a C++ compiler.
"""

import os
import time
from collections.abc import Callable
from functools import cache, partial
from statistics import median
from typing import Any, ClassVar

import torch
from cells import Cells, command_line, print_table
from lightning import Callback, Trainer
from stopwatch import BOX, random_log, train_here

from pgo2_lightning import ranks

TURN, ROUNDS = 40, 5
METHODS = {name: [f"algo={name}"] for name in ("bc", "td3bc", "iql", "cql", "pgo2")}
METHODS["pgo2 dueling"] = ["algo.backup=in_sample"]


def cpu_seconds() -> float:
    """With the compiler's."""
    children = os.times()
    return time.process_time() + children.children_user + children.children_system


class ByTurns(Callback):
    """Even turns are plain, and odd ones compiled. The first of each warms up."""

    marks: ClassVar[list[float]] = []

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        compiled = cache(torch.compile)

        def stage(work: Callable[..., Any], *arguments: Any, variant: Any = None) -> Any:
            # At these settings only a step's parity matters, and each new number would recompile.
            given = (part % 2 if isinstance(part, int) else part for part in arguments)
            return (compiled(work) if len(self.marks) % 2 == 0 else work)(*given)

        module.stage = stage
        self.marks.clear()

    def on_train_batch_start(self, trainer: Trainer, module: Any, batch: Any, index: int) -> None:
        if batch.step % TURN == 0:
            self.marks.append(cpu_seconds())


def measure(cells: Cells, *settings: str) -> dict[str, Any]:
    torch.compiler.reset()
    log, steps = random_log(cells.work, 100_000), 2 * (ROUNDS + 1) * TURN + 1
    own = f"offline.steps={steps}", "offline.precision=fp32", "callbacks.turns=__main__.ByTurns"
    train_here(cells.work, f"data.path={log}", *BOX, *own, *settings)
    turns = torch.tensor(ByTurns.marks, dtype=torch.float64).diff().view(-1, 2)
    plain, compiled = (1000 * turns[1:] / TURN).round(decimals=3).T.tolist()
    start = round(float(turns[0, 1] - turns[1:, 1].median()), 1)
    return {"plain_ms": plain, "compiled_ms": compiled, "start_s": start}


def main() -> None:
    arguments = command_line(__doc__, seeds=[0])
    cells, table = Cells("compiled", arguments), []
    torch.set_num_threads(1)
    torch.compiler.config.force_disable_caches = True
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    # The compiler derives each loss's backward pass, but cannot trace the call that runs it.
    ranks.descend = torch.compiler.disable(ranks.descend)
    for name, settings in METHODS.items():
        for seed in arguments.seeds:
            cells.fill(name, seed, partial(measure, cells, f"seed={seed}", *settings))
            cell = cells.read()[name][str(seed)]
            pairs = [*zip(cell["plain_ms"], cell["compiled_ms"], strict=True)]
            gains, saved = sorted(a / b for a, b in pairs), median(a - b for a, b in pairs)
            times = [f"{median(side):.1f}" for side in zip(*pairs, strict=True)]
            gain = f"{median(gains):.2f} ({gains[0]:.2f} to {gains[-1]:.2f})"
            repaid = f"{round(1000 * cell['start_s'] / saved, -3):,.0f}" if saved > 0 else "never"
            table.append([name, *times, gain, f"{cell['start_s']:.0f}", repaid])
    header = ["Plain, ms", "Compiled, ms", "Gain", "Start, s", "Updates to repay it"]
    print_table(["Method", *header], table)


if __name__ == "__main__":
    main()
