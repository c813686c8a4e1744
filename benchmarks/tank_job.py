"""A control engineer's job on the heated tank: limits, a policy with memory, and next month's log.

python benchmarks/tank_job.py
"""

import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from cells import Cells, command_line, train
from plant_cases import CASES, heated_tank, log_settings
from plants import STARTS, mean_return, spend

from pgo2_lightning import QueryCampaign, load_policy

QUERIES, MAX_CHANGE, HOTTEST = 100, 10, 72


class Watched(gym.Wrapper):
    """Notes each move of the valve, and each temperature."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.valve, self.moves, self.temperatures = 45.0, list[float](), list[float]()

    def reset(self, **options: Any) -> Any:
        self.valve = 45.0
        return super().reset(**options)

    def step(self, action: Any) -> Any:
        answer = super().step(action)
        self.moves.append(abs(float(action[0]) - self.valve))
        self.valve = float(action[0])
        self.temperatures.append(float(answer[0][0]))
        return answer

    def metrics(self, part: str) -> dict[str, float]:
        over = float(np.mean(np.greater(self.temperatures, HOTTEST)))
        found = {"largest_move": max(self.moves), "over": over, "hottest": max(self.temperatures)}
        return {f"{part}_{name}": value for name, value in found.items()}


def copy_of(seed: int, work: Path, *settings: str) -> Path:
    trained = work / "-".join(["tank", *settings, str(seed)])
    if not (trained / "policies" / "offline.pt").exists():
        train(trained, f"seed={seed}", *log_settings("tank", seed, work), *settings)
    return shutil.copytree(trained, work / f"campaign-{time.time_ns()}")


def with_memory(case: str, seed: int, work: Path) -> dict[str, Any]:
    run = copy_of(seed, work, "model.history=auto")
    campaign, before = QueryCampaign(run), mean_return(run, CASES[case])
    queries = spend(campaign, CASES[case].plant(), seed)
    for _ in range(QUERIES):
        next(queries)
    accepted = campaign.adapt().accepted
    return {"before": before, "accepted": accepted, "return": mean_return(run, CASES[case])}


def under_limits(case: str, seed: int, work: Path) -> dict[str, Any]:
    campaign = QueryCampaign(run := copy_of(seed, work))
    campaign.set_limits({"max_change": MAX_CHANGE, "observation_high.temperature": HOTTEST})
    asked, unsafe = Watched(CASES[case].plant()), 0
    observation = asked.reset(seed=seed)[0]
    for _ in range(QUERIES):
        query = campaign.ask(observation, last_action=[asked.valve])
        observation, reward, *_ = asked.step(query.action)
        campaign.tell(query.query, float(reward), observation)
        unsafe += not query.safe
    campaign.adapt()
    plant, policy, total = Watched(CASES[case].plant()), load_policy(run), 0.0
    for start in STARTS:
        observation, controller = plant.reset(seed=start.seed)[0], policy.controller(plant.valve)
        for _ in range(heated_tank.EPISODE):
            observation, reward, *_ = plant.step(controller.step(observation))
            total += float(reward) / len(STARTS)
    watched = asked.metrics("queries") | plant.metrics("rollouts")
    return {"return": round(total, 1), "unsafe": unsafe} | watched


def next_month(case: str, seed: int, work: Path) -> dict[str, Any]:
    run, gain = copy_of(seed, work), 0.75 if CASES[case].changed else 1.0
    heated_tank.write_log(month := run / "month.csv", seed + 500, gain=gain)
    before, began = mean_return(run, CASES[case]), time.process_time()
    update = QueryCampaign(run).update(month)
    seconds = round(time.process_time() - began, 1)
    said = {key: getattr(update, key) for key in ("accepted", "changed", "since")}
    said["findings"] = " ".join(update.findings)
    return said | {"before": before, "return": mean_return(run, CASES[case]), "seconds": seconds}


JOBS: dict[str, Callable[[int, Path], dict[str, Any]]] = {
    f"{job.__name__.replace('_', '-')}:{case}": partial(job, case)
    for job, cases in (
        (under_limits, ("tank",)),
        (with_memory, ("tank", "tank-fouled", "tank-hotter")),
        (next_month, ("tank", "tank-fouled")),
    )
    for case in cases
}


def main() -> None:
    arguments = command_line(__doc__, [0, 1, 2], list(JOBS))
    cells, work = Cells("tank_job", arguments), arguments.work / "plants"  # whose runs it shares
    work.mkdir(exist_ok=True)
    torch.set_num_threads(1)
    for seed in arguments.seeds:
        for name in arguments.tasks:
            cells.fill(name, seed, partial(JOBS[name], seed, work))


if __name__ == "__main__":
    main()
