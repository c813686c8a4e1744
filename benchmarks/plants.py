"""Do the queries pay on other people's plants? Through ask and tell, at the defaults.

    PGO2_TEST_DATA=FOLDER python benchmarks/plants.py

FOLDER holds the public logs, at the paths that plant_cases.py gives. It takes about an hour.
"""

import shutil
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from cells import Cells, command_line, train
from plant_cases import CASES, OTHERS, Case, log_settings

from pgo2_lightning import QueryCampaign, load_policy
from pgo2_lightning.evaluation.rollouts import roll_out
from pgo2_lightning.runs.compose import load_config, save_config
from pgo2_lightning.runs.settings import assign
from pgo2_lightning.seeding import environment_seed
from pgo2_lightning.tasks.task import Start

BUDGETS = 20, 50, 100
STARTS = [Start(seed) for seed in range(1000, 1020)]
VARIANTS: dict[str, dict[str, Any]] = {
    "default": {},
    "pseudometric-queries": {"online.strategy": "pseudometric"},
    "pseudometric-distance": {"online.distance": "pseudometric"},
}


def mean_return(run: Path, case: Case) -> float:
    episodes = roll_out(load_policy(run), case.plant, STARTS, 1000)
    return round(float(np.mean([episode.total() for episode in episodes])), 1)


def spend(campaign: QueryCampaign, plant: gym.Env, seed: int) -> Iterator[float]:
    """Along one trajectory. Yields the CPU seconds of each query's `ask`."""
    observation = None
    while True:
        began = time.process_time()
        asked = None if observation is None else campaign.ask(observation)
        if asked is None or asked.prefers_reset:
            used = campaign.status().used
            observation = plant.reset(seed=environment_seed(seed, "plant", used))[0]
            began, asked = time.process_time(), campaign.ask(observation)
        seconds = time.process_time() - began
        observation, reward, terminated, truncated, _ = plant.step(np.array(asked.action)[()])
        campaign.tell(
            asked.query, float(reward), observation, terminated=terminated, truncated=truncated
        )
        observation = None if terminated or truncated else observation
        yield seconds


def measure(case: Case, seed: int, variant: str, work: Path) -> list[dict[str, Any]]:
    trained = work / f"{case.log}-{seed}"
    if not (trained / "policies" / "offline.pt").exists():
        train(trained, f"seed={seed}", *log_settings(case.log, seed, work))
    rows: list[dict[str, Any]] = [{"budget": 0, "return": mean_return(trained, case)}]
    if not case.asks:
        return rows
    run = shutil.copytree(trained, work / f"campaign-{time.time_ns()}")
    config = load_config(run / "config.yaml")
    for key, value in VARIANTS[variant].items():
        assign(config, key, value)
    save_config(config, run / "config.yaml")
    campaign, asks = QueryCampaign(run), list[float]()
    queries = spend(campaign, case.plant(), seed)
    for budget in BUDGETS if variant == "default" else BUDGETS[:1]:
        asks += [next(queries) for _ in range(budget - len(asks))]
        began, adapted = time.process_time(), campaign.adapt()
        seconds = round(time.process_time() - began, 1)
        row = {key: getattr(adapted, key) for key in ("accepted", "changed", "cost")} | {
            "budget": budget,
            "return": mean_return(run, case) if adapted.accepted else rows[0]["return"],
            "findings": " ".join(adapted.findings),
            "adapt_seconds": seconds,
            "ask_seconds": round(float(np.median(asks)), 3),
        }
        rows.append(row)
        campaign.rollback("offline")  # each budget adapts once, from the offline policy
    shutil.rmtree(run)
    return rows


def main() -> None:
    cases = CASES | OTHERS
    arguments = command_line(__doc__, [0, 1, 2], list(cases), VARIANTS, list(CASES), ["default"])
    cells = Cells("plants", arguments)
    torch.set_num_threads(1)
    for seed in arguments.seeds:
        for name in arguments.tasks:
            for variant in arguments.variants:
                row = name if variant == "default" else f"{name}: {variant}"
                cells.fill(row, seed, partial(measure, cases[name], seed, variant, cells.work))


if __name__ == "__main__":
    main()
