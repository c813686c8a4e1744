"""Every timing, into one table: a row for each case and round. Linux only.

    D3RLPY_PYTHON=PYTHON PGO2_TEST_DATA=FOLDER python benchmarks/speed.py --again [--tasks updates]

D3RLPY_PYTHON names a Python that has d3rlpy 2.8.1. Without it, only our side is timed.
FOLDER holds the public logs of plant_cases.py. Without it, the springs are left out.
With PGO2_GPU=1 the updates alone are timed, on the GPU, into speed_gpu.csv.
"""

import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from cells import Cells, command_line
from pages.performance import updates_table
from timing import commands, reading, scaling, springs, updates

PARTS: dict[str, dict[str, Any]] = {
    "updates": updates.CASES,
    "springs": springs.CASES,
    "scaling": scaling.CASES,
    "commands": commands.CASES,
    "reading": reading.CASES,
}


def processor() -> str:
    if updates.GPU:
        return torch.cuda.get_device_name()
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{names[0] if names else 'CPU'} core{' with bfloat16' * updates.MIXED}"


def measure(case: Callable[[Path, int], dict[str, float]], work: Path, seed: int) -> dict[str, Any]:
    metrics = {name: round(float(value), 3) for name, value in case(work, seed).items()}
    return {"processor": processor()} | metrics


def main() -> None:
    usual = [part for part in PARTS if part != "springs" or "PGO2_TEST_DATA" in os.environ]
    usual = ["updates"] if updates.GPU else usual
    arguments = command_line(__doc__, [0, 1, 2, 3, 4], list(PARTS), usual_tasks=usual)
    torch.set_num_threads(1)
    cells = Cells("speed_gpu" if updates.GPU else "speed", arguments)
    cases = {name: case for part in arguments.tasks for name, case in PARTS[part].items()}
    if arguments.again:
        cells.forget(cases)  # every round, so that no median mixes two machines
    for seed in arguments.seeds:
        for name, case in cases.items():
            cells.fill(name, seed, partial(measure, case, cells.work.absolute(), seed))
    if "updates" in arguments.tasks:
        print(updates_table(cells.read()))
    for name in (name for name in cases if name not in updates.CASES):
        medians = cells.rows(name).drop(columns="seed").median(numeric_only=True).dropna()
        print(f"{name}: {'; '.join(f'{key} {value:.4g}' for key, value in medians.items())}")


if __name__ == "__main__":
    main()
