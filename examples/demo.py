"""The main job, on a heated tank that has fouled since its log was written.

    python examples/demo.py [KEY=VALUE ...]

It writes a month of the tank's PI loop, trains on that, spends 100 queries through ask and tell,
adapts, and measures the gain.
"""

import sys
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from heated_tank import EPISODE, SETTINGS, HeatedTank, PILoop, write_log

from pgo2_lightning import QueryCampaign, load_policy
from pgo2_lightning.cli.main import main as pgo2

FOULED = 0.75


def mean_miss(controller: Callable[[], Callable[[np.ndarray], Any]]) -> float:
    """Degrees from the setpoint, over five shifts of the fouled tank."""
    tank, total = HeatedTank(gain=FOULED), 0.0
    for seed in range(1000, 1005):
        act, observation = controller(), tank.reset(seed=seed)[0]
        for _ in range(EPISODE):
            observation, reward, *_ = tank.step(act(observation))
            total -= reward
    return total / 5 / EPISODE


def main(settings: list[str]) -> int:
    folder = Path("runs", f"demo-{datetime.now():%Y%m%d-%H%M%S}")
    log, run = folder / "log.csv", str(folder / "run")
    folder.mkdir(parents=True)
    write_log(log)
    if status := pgo2(["train", *SETTINGS, f"data.path={log}", f"run.dir={run}", *settings]):
        return status
    offline, campaign, tank = load_policy(run), QueryCampaign(run), HeatedTank(gain=FOULED)

    print(f"\nThe tank has fouled: its valve has {FOULED} of its old effect. Asking.", flush=True)
    observation = tank.reset(seed=0)[0]
    while campaign.status().remaining:
        asked = campaign.ask(observation)
        observation, reward, *_ = tank.step(asked.action)
        campaign.tell(asked.query, reward, observation)
    if status := pgo2(["adapt", run]):
        return status

    adapted, random = load_policy(run), np.random.default_rng(0)
    print("\nMean distance from the setpoint on the fouled tank, in degrees:")
    print(f"  the old PI loop      {mean_miss(lambda: PILoop(random)):.2f}")
    print(f"  the offline policy   {mean_miss(lambda: offline.act):.2f}")
    print(f"  after the queries    {mean_miss(lambda: adapted.act):.2f}")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
