"""Exported against native actions, on 10,000 logged states of briefly trained policies, and speed.

PGO2_TEST_DATA must name a folder that holds d3rlpy/pendulum_random_v1.1.0.h5 and
d3rlpy/cartpole_v1.1.0.h5. The logs with several actions are of random linear systems.
"""

import json
import os
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from cells import Cells, command_line, markdown, pgo2, train

from pgo2_lightning.data.storage import open_log
from pgo2_lightning.policies.export import _FORMATS

FORMATS = ("onnx", "pt2")
UPDATES = 800


def real_log(file: str, *space: str, work: Path, seed: int) -> list[str]:
    return [f"data.path={Path(os.environ['PGO2_TEST_DATA']) / 'd3rlpy' / file}", *space]


def linear_log(size: int, work: Path, seed: int) -> list[str]:
    """Eight levels near 500, and `size` valves from 0 to 100 that are set at random."""
    noise, rows = np.random.default_rng([seed, size]), 20_000
    drift = 0.9 * np.linalg.qr(noise.normal(size=(8, 8)))[0]
    effect = 0.3 * noise.normal(size=(size, 8))
    states, actions = noise.normal(size=(rows, 8)), noise.uniform(-1, 1, (rows, size))
    after = states @ drift + actions @ effect
    path = work / f"linear-{size}-{seed}.npz"
    np.savez(
        path,
        observations=500 + 10 * states,
        actions=50 + 50 * actions,
        rewards=-np.square(after).sum(1) - 0.5 * np.square(actions).sum(1),
        next_observations=500 + 10 * after,
        terminals=np.zeros(rows, bool),
        timeouts=np.ones(rows, bool),
    )
    low, high = ",".join(["0"] * size), ",".join(["100"] * size)
    return [f"data.path={path}", f"task.action_low=[{low}]", f"task.action_high=[{high}]"]


LOGS = {
    "CartPole, discrete": partial(real_log, "cartpole_v1.1.0.h5", "task.action_count=2"),
    "Pendulum, 1 action": partial(
        real_log, "pendulum_random_v1.1.0.h5", "task.action_low=[-2]", "task.action_high=[2]"
    ),
    "Linear, 6 actions": partial(linear_log, 6),
}


def latency(kind: str, path: Path, observations: np.ndarray) -> list[float]:
    """The median and the 99th percentile of one action's time, on one thread."""
    torch.set_num_threads(1)
    act, times = _FORMATS[kind][1](path.read_bytes()), []
    for observation in observations[:: len(observations) // 1000]:
        start = time.perf_counter()
        act(observation[None])
        times.append(1000 * (time.perf_counter() - start))
    return np.quantile(times, [0.5, 0.99]).round(2).tolist()


def measure(work: Path, name: str, seed: int) -> list[dict[str, Any]]:
    run = work / f"{name.partition(',')[0].lower()}-{seed}"
    log = LOGS[name](work=work, seed=seed)
    train(
        run,
        "task=custom",
        *log,
        f"seed={seed}",
        f"offline.steps={UPDATES}",
        "dynamics.policy_steps=0",
    )
    rows = []
    for kind in FORMATS:
        out = run.with_suffix(f".{kind}")
        report = json.loads(pgo2("export", run, "--format", kind, "--out", out, "--json"))
        keys = "states", "largest_difference", "beyond_tolerance"
        row = {"format": kind, "bytes": out.stat().st_size} | {key: report[key] for key in keys}
        median, slow = latency(kind, out, open_log(run / "log.npz").observations)
        rows.append(row | {"median_ms": median, "p99_ms": slow})
    return rows


def main() -> None:
    arguments = command_line(__doc__, seeds=[0])
    cells, table = Cells("export_match", arguments), []
    for name in LOGS:
        for seed in arguments.seeds:
            for row in cells.fill(
                name, seed, partial(measure, cells.work, name, seed)
            ).itertuples():
                difference = f"{row.largest_difference:.2g}"
                table.append([name, seed, row.format, difference, row.median_ms, row.p99_ms])
    print(
        markdown(["Policy", "Seed", "Format", "Largest difference", "Median ms", "99% ms"], table)
    )


if __name__ == "__main__":
    main()
