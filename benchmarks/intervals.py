"""Do `pgo2 evaluate`'s intervals hold the truth? On the plants' logs, for good and bad policies.

    PGO2_TEST_DATA=FOLDER python benchmarks/intervals.py

The truth is the discounted return on the plant, from its own starts and with no time limit.
"""

import shutil
import time
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from cells import Cells, command_line, train
from plant_cases import CASES, OTHERS, Case, log_settings
from plants import spend

from pgo2_lightning import QueryCampaign
from pgo2_lightning.evaluation.rollouts import roll_out
from pgo2_lightning.files import share
from pgo2_lightning.runs.evaluating import evaluate_run
from pgo2_lightning.runs.folder import RunFolder
from pgo2_lightning.runs.policy_choice import choose_policy
from pgo2_lightning.tasks.task import Start

STARTS, STEPS, QUERIES = [Start(seed) for seed in range(5000, 5064)], 500, 20
# For each log: the plant that wrote it, and one that has changed since.
PLANTS = {
    "pendulum": (OTHERS["pendulum"], CASES["pendulum-reversed"]),
    "cartpole": (
        Case("cartpole", partial(gym.make, "CartPole-v1"), False),
        CASES["cartpole-swapped"],
    ),
    "springs": (CASES["springs"], CASES["springs-light"]),
    "tank": (CASES["tank"], CASES["tank-fouled"]),
    "cheetah": (CASES["cheetah"], None),
}
RIVALS = {
    "bc": ("algo=bc", "offline.steps=1000"),
    "iql, cut short": ("algo=iql", "offline.steps=100"),
    "pgo2, cut short": ("offline.steps=10", "dynamics.policy_steps=0"),
}


class Endless(gym.Wrapper):
    def step(self, action: Any) -> Any:
        observation, reward, terminated, _, info = super().step(action)
        return observation, reward, terminated, False, info


def pair(run: Path, case: Case, name: str = "current") -> dict[str, Any]:
    estimate = evaluate_run(run, name)["estimate"]
    if estimate is None:
        return {}
    policy = choose_policy(RunFolder(run), name)[1]
    episodes = roll_out(policy, lambda: Endless(case.plant()), STARTS, STEPS)
    gamma = estimate["gamma"]
    tails = [0 if e.terminated else np.mean(e.rewards[-100:]) / (1 - gamma) for e in episodes]
    truth = np.mean([e.total(gamma) for e in episodes]) + gamma**STEPS * np.mean(tails)
    return {key: estimate[key] for key in ("value", "low", "high")} | {"truth": float(truth)}


def measure(log: str, seed: int, work: Path) -> list[dict[str, Any]]:
    (same, changed), settings = PLANTS[log], (f"seed={seed}", *log_settings(log, seed, work))
    if not ((trained := work / f"{log}-{seed}") / "policies" / "offline.pt").exists():
        train(trained, *settings)
    pairs = [{"policy": "pgo2"} | pair(trained, same)]
    if changed is None:
        return pairs
    for name, own in RIVALS.items():
        train(run := work / f"rival-{time.time_ns()}", *settings, *own)
        share(trained / "dynamics.pt", run / "dynamics.pt")  # of the same log and seed
        pairs.append({"policy": name} | pair(run, same))
        shutil.rmtree(run)
    run = shutil.copytree(trained, work / f"campaign-{time.time_ns()}")
    queries = spend(campaign := QueryCampaign(run), changed.plant(), seed)
    for _ in range(QUERIES):
        next(queries)
    campaign.adapt()
    pairs.append({"policy": "changed, offline"} | pair(run, changed, "offline"))
    pairs.append({"policy": "changed, adapted"} | pair(run, changed))
    shutil.rmtree(run)
    return pairs


def main() -> None:
    arguments = command_line(__doc__, [0, 1], list(PLANTS))
    cells, work = Cells("intervals", arguments), arguments.work / "plants"  # whose runs it shares
    work.mkdir(exist_ok=True)
    torch.set_num_threads(1)
    for seed in arguments.seeds:
        for log in arguments.tasks:
            cells.fill(log, seed, partial(measure, log, seed, work))


if __name__ == "__main__":
    main()
