"""The wall time of the campaign's commands as whole processes, on a log of random numbers.

The run is trained for a few steps only, and asks by the slowest strategy, the pseudometric.
Every `ask` is in a new state. The later one follows a `tell`, and so also learns from one query.
"""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from cells import pgo2, train

from pgo2_lightning import QueryCampaign
from timing.stopwatch import ACTIONS, BOX, OBSERVATIONS, random_log

EARLIER = 59  # queries, before the later `ask`


def wall(*arguments: object) -> float:
    start = time.perf_counter()
    pgo2(*arguments)
    return time.perf_counter() - start


def measure(rows: int, work: Path, seed: int) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    first, later = (",".join(map(str, state)) for state in rng.normal(size=(2, OBSERVATIONS)))
    with tempfile.TemporaryDirectory(dir=work) as folder:
        run, log = Path(folder) / "run", f"data.path={random_log(work, rows)}"
        brief = "offline.steps=20", "dynamics.policy_steps=0", f"online.queries={EARLIER + 2}"
        train(run, "task=custom", log, *BOX, *brief, "online.strategy=pseudometric")
        times = {"help s": wall("--help"), "first ask s": wall("ask", run, f"--obs={first}")}
        campaign = QueryCampaign(run)
        for query in range(1, EARLIER + 1):
            before, after = rng.normal(size=(2, OBSERVATIONS))
            campaign.tell(
                query, rng.normal(), after, observation=before, action=rng.random(ACTIONS)
            )
        campaign.ask(rng.normal(size=OBSERVATIONS))
        result = f"--query={EARLIER + 1}", f"--reward={rng.normal()}", f"--next-obs={later}"
        return times | {
            "tell s": wall("tell", run, *result),
            "later ask s": wall("ask", run, f"--obs={later}"),
            "repeated ask s": wall("ask", run, f"--obs={later}"),
            "status s": wall("status", run),
        }


CASES = {"commands, 1,000,000 rows": partial(measure, 1_000_000)}
