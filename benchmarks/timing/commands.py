"""The wall time of the campaign's commands as whole processes, on a log of random numbers.

The run is trained for a few steps only. Every `ask` is in a new state, and the later ones follow
a `tell`. Beside them stands the time that a process takes to import torch.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from cells import pgo2, train

from pgo2_lightning import QueryCampaign, load_dynamics
from timing.stopwatch import ACTIONS, BOX, OBSERVATIONS, random_log

ROWS = 1_000_000


def wall(work: Callable[..., Any], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def measure(strategy: str, at_once: int, work: Path, seed: int) -> dict[str, float]:
    rng = np.random.default_rng(seed)

    def state() -> str:
        return ",".join(map(str, rng.normal(size=OBSERVATIONS)))

    with tempfile.TemporaryDirectory(dir=work) as folder:
        run, log = Path(folder) / "run", f"data.path={random_log(work, ROWS)}"
        brief = "offline.steps=20", "dynamics.policy_steps=0", "online.queries=2000"
        train(run, "task=custom", log, *BOX, *brief, f"online.strategy={strategy}")
        load_dynamics(run)  # which a default run has fitted before its first query
        pgo2("ask", run, f"--obs={state()}")
        times = {
            "torch s": wall(subprocess.run, [sys.executable, "-c", "import torch"]),
            "tell s": wall(pgo2, "tell", run, "--query=1", "--reward=0", f"--next-obs={state()}"),
            "ask s": wall(pgo2, "ask", run, f"--obs={state()}"),
        }
        if at_once:
            QueryCampaign(run).tell_many(
                [
                    {"query": query, "reward": rng.normal(), "action": rng.random(ACTIONS)}
                    | {key: rng.normal(size=OBSERVATIONS) for key in _STATES}
                    for query in range(2, at_once + 2)
                ]
            )
            times["ask after many s"] = wall(pgo2, "ask", run, f"--obs={state()}")
        return times


_STATES = "observation", "next_observation"
CASES = {
    "commands": partial(measure, "q_greedy", 1000),
    "commands, pseudometric": partial(measure, "pseudometric", 0),
}
