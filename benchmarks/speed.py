"""Updates a second, ours through Lightning beside d3rlpy's `fit`, interleaved, on one thread.

State 17, action 6, two layers of 256, batch 256; PGO² has its own default sizes. Ours runs in fp32,
and in mixed precision if the hardware has bfloat16. Both then run at our default width.
A seed is one round of every cell.
D3RLPY_PYTHON must name a Python that has d3rlpy 2.8.1. With PGO2_GPU=1 both sides run on the GPU,
ours also as CUDA graphs, and the cells go to speed_gpu.json. There the second width is left out,
since launching kernels should take longer than running them.
"""

import os
import time
from functools import partial
from statistics import median
from typing import Any

import torch
from cells import Cells, command_line, print_table
from d3rlpy_client import ask_d3rlpy, handed_over
from stopwatch import random_log, timed

from pgo2_lightning.networks.config import ModelConfig
from pgo2_lightning.networks.precision import has_bf16

GPU = bool(os.environ.get("PGO2_GPU"))
# d3rlpy's name and settings, and how many updates are timed.
METHODS: dict[str, tuple[str, dict[str, Any], int]] = {
    "bc": ("BC", {}, 400),
    "td3bc": ("TD3PlusBC", {}, 200),
    "iql": ("IQL", {}, 160),
    "cql": ("CQL", {"alpha_learning_rate": 0}, 30),
    "bear": ("BEAR", {"warmup_steps": 0}, 60),
    "bcq": ("BCQ", {"n_action_samples": 10}, 60),
}
MIXED = has_bf16(torch.device("cuda" if GPU else "cpu"))
FORMS = {"fp32": ["offline.precision=fp32"]}
FORMS |= {"mixed": ["offline.precision=bf16"]} if MIXED else {}
FORMS |= {"graphs": ["trainer.cuda_graphs=true"]} if GPU else {}
OURS = ["algo.bear.warm_up=0", f"trainer.accelerator={'gpu' if GPU else 'cpu'}"]


def peak() -> dict[str, float]:
    """GFLOP/s of one large product, in each precision."""
    found = {}
    for name, kind in (("fp32", torch.float32), ("bf16", torch.bfloat16)):
        matrix = torch.randn((4096 if GPU else 768,) * 2, device="cuda" if GPU else "cpu").to(kind)
        times = []
        for _ in range(30):
            start = time.perf_counter()
            (matrix @ matrix)[0, 0].item()
            times.append(time.perf_counter() - start)
        found[name] = 2 * len(matrix) ** 3 / min(times) / 1e9
    return found


def one_round(cells: Cells, seed: int) -> None:
    def fill(row: str, measure: Any) -> None:
        cells.fill(row, seed, lambda: {name: round(x, 3) for name, x in measure().items()})

    log = handed_over(random_log(cells.work, 100_000), cells.work)
    fill("peak", peak)
    for algo, (name, settings, steps) in METHODS.items():
        steps = max(steps, 200) if GPU else steps
        given = {"name": name, "settings": settings | {"batch_size": 256}, "steps": steps}
        given |= {"width": 256, "lr": 3e-4, "seed": seed, "device": "cuda:0" if GPU else "cpu:0"}
        fill(f"{algo}, d3rlpy", partial(ask_d3rlpy, work="rate", **log, **given))
        for form, own in FORMS.items():
            longer = 4 if form == "graphs" else 1
            run = partial(timed, cells.work, longer * steps, *OURS, *own)
            fill(f"{algo}, {form}", partial(run, f"algo={algo}", "model.width=256"))
            if algo == "cql" and form != "mixed":
                pgo2 = partial(timed, cells.work, longer * 300, *OURS, *own)
                fill(f"pgo2, {form}", pgo2)
                fill(f"pgo2 dueling, {form}", partial(pgo2, "algo.backup=in_sample"))
        if not GPU:
            given |= {"width": ModelConfig.width, "steps": 2 * steps}
            fill(f"{algo}, d3rlpy at our width", partial(ask_d3rlpy, work="rate", **log, **given))
            fill(
                f"{algo}, as shipped", partial(timed, cells.work, 2 * steps, *OURS, f"algo={algo}")
            )


def main() -> None:
    arguments = command_line(__doc__, seeds=[0, 1, 2, 3, 4])
    torch.set_num_threads(1)
    cells = Cells("speed_gpu" if GPU else "speed", arguments)
    for seed in arguments.seeds:
        one_round(cells, seed)

    def column(row: str, name: str) -> list[float]:
        return [cells.read()[row][str(seed)][name] for seed in arguments.seeds]

    def beside(row: str, rival: str) -> list[str]:
        ours, theirs = column(row, "rate"), column(rival, "rate")
        ratios = sorted(a / b for a, b in zip(ours, theirs, strict=True))
        rates = [f"{median(side):.1f}" for side in (ours, theirs)]
        spread = f"{median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        return [*rates, spread, f"{median(column(row, 'outside')):.0%}"]

    peaks, table = {name: max(column("peak", name)) for name in ("fp32", "bf16")}, []
    for row in cells.read():
        algo, _, form = row.partition(", ")
        if form in ("fp32", "mixed", "graphs"):
            rival = algo if algo in METHODS else "cql"
            share = median(column(row, "gflops")) / peaks["bf16" if form == "mixed" else "fp32"]
            of_peak = "" if form == "graphs" else f"{share:.0%}"  # a replay hides its products
            table.append([algo, form, *beside(row, f"{rival}, d3rlpy"), of_peak])
    header = ["Ours", "d3rlpy", "Ratio", "Outside the update"]
    print_table(["Method", "Precision", *header, "Of peak"], table)
    print(f"\nPeak GFLOP/s: {peaks}\n")
    if not GPU:
        table = [[a, *beside(f"{a}, as shipped", f"{a}, d3rlpy at our width")] for a in METHODS]
        print_table(["At our default width", *header], table)


if __name__ == "__main__":
    main()
