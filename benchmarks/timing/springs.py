"""The CPU time of `train` and `adapt` at the defaults, as whole processes, and what each buys.

The log is the springs', from PGO2_TEST_DATA. The 100 queries meet springs three times as stiff.
"""

import os
import tempfile
from itertools import islice
from pathlib import Path

from cells import pgo2
from plant_cases import CASES as PLANTS
from plant_cases import log_settings
from plants import mean_return, spend

from pgo2_lightning import QueryCampaign

WORST, BEST = 30.6, 849.51  # the returns that NeoRL-2 scores 0 and 100


def cpu_seconds(*arguments: object) -> float:
    before = os.times()
    pgo2(*arguments)
    after = os.times()
    return (
        after.children_user + after.children_system - before.children_user - before.children_system
    )


def measure(work: Path, seed: int) -> dict[str, float]:
    logged, stiff = PLANTS["springs"], PLANTS["springs-stiff"]
    with tempfile.TemporaryDirectory(dir=work) as folder:
        run, log = Path(folder) / "run", log_settings("springs", seed, work)
        found = {"train s": cpu_seconds("train", f"run.dir={run}", f"seed={seed}", *log)}
        found["score"] = 100 * (mean_return(run, logged) - WORST) / (BEST - WORST)
        list(islice(spend(QueryCampaign(run), stiff.plant(), seed), 100))
        return found | {"adapt s": cpu_seconds("adapt", run), "return": mean_return(run, stiff)}


CASES = {"springs": measure}
