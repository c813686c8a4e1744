"""Updates a second, ours through Lightning in turn with d3rlpy's `fit`, on one thread.

State 17, action 6, two layers of 256, batch 256, and equal sample counts; PGO² has its own default
sizes. Ours runs in fp32, in mixed precision if the hardware has bfloat16, and on a GPU also as
CUDA graphs. d3rlpy runs in fp32, as it ships.
"""

import os
import time
from functools import partial
from pathlib import Path
from typing import Any

import torch
from d3rlpy_client import ask_d3rlpy, handed_over

from pgo2_lightning.networks.precision import has_bf16
from pgo2_lightning.networks.products import HAS_ONEDNN, onednn_product
from timing.stopwatch import random_log, timed

GPU = bool(os.environ.get("PGO2_GPU"))
MIXED = has_bf16(torch.device("cuda" if GPU else "cpu"))
# d3rlpy's name and settings, and how many updates are timed.
BASELINES: dict[str, tuple[str, dict[str, Any], int]] = {
    "bc": ("BC", {}, 400),
    "td3bc": ("TD3PlusBC", {}, 200),
    "iql": ("IQL", {}, 160),
    "bear": ("BEAR", {"warmup_steps": 0}, 60),
    "bcq": ("BCQ", {"n_action_samples": 10}, 60),  # as ours; its default of 100 is far slower
    "cql": ("CQL", {"alpha_learning_rate": 0}, 30),  # last, since PGO² is set against it
}
FORMS = {"fp32": "offline.precision=fp32"}
FORMS |= {"mixed": "offline.precision=bf16"} if MIXED else {}
FORMS |= {"graphs": "trainer.cuda_graphs=true"} if GPU else {}


def peak(work: Path, seed: int) -> dict[str, float]:
    """GFLOP/s of one large product in float32: by torch's default library, and by oneDNN."""
    size, found = 4096 if GPU else 768, {}
    matrix = torch.randn(1, size, size, device="cuda" if GPU else "cpu")
    products: dict[str, Any] = {"fp32": torch.bmm}
    products |= {"onednn": onednn_product} if HAS_ONEDNN and not GPU else {}
    for form, product in products.items():
        times = []
        for _ in range(30):
            start = time.perf_counter()
            product(matrix, matrix)[0, 0, 0].item()
            times.append(time.perf_counter() - start)
        found[f"{form} gflops"] = 2 * size**3 / min(times) / 1e9
    return found


def ours(work: Path, steps: int, forms: list[str], *settings: str) -> dict[str, float]:
    device = f"trainer.accelerator={'gpu' if GPU else 'cpu'}"
    found: dict[str, float] = {}
    for form in forms:
        metrics = timed(
            work, steps * (4 if form == "graphs" else 1), device, FORMS[form], *settings
        )
        found |= {f"{form} {name}": value for name, value in metrics.items()}
    return found


def baseline(algo: str, work: Path, seed: int) -> dict[str, float]:
    name, settings, steps = BASELINES[algo]
    steps, theirs = max(steps, 200) if GPU else steps, {}
    if "D3RLPY_PYTHON" in os.environ:
        given = {"name": name, "settings": settings | {"batch_size": 256}, "steps": steps}
        given |= {"width": 256, "lr": 3e-4, "seed": seed, "device": "cuda:0" if GPU else "cpu:0"}
        log = handed_over(random_log(work, 100_000), work)
        theirs["d3rlpy rate"] = ask_d3rlpy(work="rate", **log, **given)["rate"]
    own = f"algo={algo}", "model.width=256", "algo.bear.warm_up=0"
    return theirs | ours(work, steps, [*FORMS], *own)


def pgo2(settings: list[str], work: Path, seed: int) -> dict[str, float]:
    return ours(work, 300, [form for form in FORMS if form != "mixed"], *settings)


CASES = {
    "peak": peak,
    **{algo: partial(baseline, algo) for algo in BASELINES},
    "pgo2": partial(pgo2, []),
    "pgo2, dueling": partial(pgo2, ["algo.backup=in_sample"]),
}
