"""Whether the pseudometric chooses better queries than simpler rules do, or can be made to.

Each seed trains offline once. Every way of asking starts from that policy, and is scored from the
unseen starts at budgets too small for all of them to solve the task.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from askers import ByNextState, Expert, Novel, ValueShaped, keep_best_anchors
from cells import Cells, command_line, print_table, train
from querying import score, spend

from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.queries.learner import OnlineLearner
from pgo2_lightning.runs.compose import load_config
from pgo2_lightning.runs.folder import OFFLINE, RunFolder
from pgo2_lightning.runs.inputs import make_task
from pgo2_lightning.runs.loading import open_learner

BUDGETS = {"gridworld": (10, 20), "power": (40,), "maze2d": (60,)}
EXPERT = "the expert's pick"
STRATEGIES: dict[str, dict[str, Any]] = {
    "pseudometric": {},
    "Q-greedy": {"strategy": "q_greedy"},
    "random": {"strategy": "random"},
    "Euclidean": {"strategy": "euclidean"},
}
UNGUIDED = {f"{way}, unguided": own | {"avoid_repeats": False} for way, own in STRATEGIES.items()}
ATTEMPTS: dict[str, Callable[[OnlineLearner], None]] = {
    "value-shaped metric": ValueShaped.install,
    "next-state metric": ByNextState.install,
    "best anchors": keep_best_anchors,
    "most novel": lambda learner: setattr(learner, "strategy", Novel()),
}


def ways(name: str) -> list[str]:
    return [*STRATEGIES, EXPERT, *ATTEMPTS, *(UNGUIDED if name == "gridworld" else ())]


@cache
def offline_run(work: Path, name: str, seed: int) -> RunFolder:
    folder = RunFolder(work / f"{name}-{seed}")
    train(folder.path, f"task={name}", f"seed={seed}", "online.queries=0")
    return folder


def measure(work: Path, name: str, seed: int, way: str) -> dict[str, float]:
    folder = offline_run(work, name, seed)
    config = load_config(folder.config)
    config.online = replace(config.online, **(STRATEGIES | UNGUIDED).get(way, {}))
    task, learner = make_task(config), open_learner(folder, config, [])
    assert isinstance(learner, OnlineLearner)
    with task.make_env() as env:
        if way == EXPERT:
            learner.strategy = Expert(task.controllers()["expert"], env)
        elif way in ATTEMPTS:
            ATTEMPTS[way](learner)
        policies = spend(
            learner,
            env,
            choose=lambda observation: learner.propose(observation).action,
            budgets=BUDGETS[name],
            offline=Policy.load(folder.policy(OFFLINE)),
        )
    return {str(budget): score(task, config, policy) for budget, policy in policies.items()}


def main() -> None:
    arguments = command_line(__doc__, seeds=[200, 201, 202], tasks=list(BUDGETS))
    torch.set_num_threads(1)
    cells, table = Cells("asking", arguments), []
    for name in arguments.tasks:
        for seed, way in product(arguments.seeds, ways(name)):
            cells.fill(f"{name}: {way}", seed, partial(measure, cells.work, name, seed, way))
        for way, budget in product(ways(name), map(str, BUDGETS[name])):
            row = cells.read()[f"{name}: {way}"]
            scores = [row[str(seed)][budget] for seed in arguments.seeds]
            table.append([name, way, budget, f"{np.mean(scores):.1f}", str(scores)[1:-1]])
    print_table(["Domain", "Way of asking", "M", "Mean", "Each seed"], table)


if __name__ == "__main__":
    main()
