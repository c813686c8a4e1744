"""What limits PGO² on each domain: the missing data, the choice of queries, or the learner.

*Given back* trains offline on a log that includes the unseen region. *Expert's queries* takes the
default run's offline policy, and lets the task's expert choose each of the 100 actions. Where that
changes nothing, as when the guard declines the update, it is measured again without the guard.
"""

from collections.abc import Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from cells import Cells, command_line, print_table, train
from querying import score, spend

from pgo2_lightning import load_policy
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.runs.compose import load_config
from pgo2_lightning.runs.config import Config
from pgo2_lightning.runs.folder import OFFLINE, RunFolder
from pgo2_lightning.runs.inputs import make_task
from pgo2_lightning.runs.loading import open_learner
from pgo2_lightning.tasks.task import Task

TASKS = ("gridworld", "power", "maze2d", "walker2d", "breakout")
NEVER_LOGGED = {"gridworld": [], "power": ["task.shift=none"]}  # the others had rows deleted
COLUMNS = {
    "offline": "M = 0",
    "online": "M = 100",
    "expert": "Expert's queries",
    "given_back": "Given back",
}


def behave(task: Task) -> Iterator[tuple[Any, ...]]:
    """The log's own policy, from each unseen start in turn."""
    env, act, rng = task.make_env(), task.controllers()["behaviour"], np.random.default_rng(0)
    for start in cycle(task.starts()["unseen"]):
        observation, ended = env.reset(seed=start.seed, options=start.options)[0], False
        while not ended:
            action = act(env, observation, rng)
            after, reward, terminated, truncated, _ = env.step(action)
            yield observation, action, reward, after, terminated, truncated
            observation, ended = after, terminated or truncated


def given_back(task: Task, name: str, path: Path) -> list[str]:
    """The settings of a run on the whole log, or on one lengthened by a quarter."""
    if name not in NEVER_LOGGED:
        return ["task.shift=none"]
    log = task.make_log()
    more = zip(*islice(behave(task), len(log) // 4), strict=True)
    logged = {
        "observations": log.observations,
        "actions": log.actions,
        "rewards": log.rewards,
        "next_observations": log.next_observations,
        "terminals": log.terminated,
        "timeouts": log.truncated,
    }
    pairs = zip(logged.items(), more, strict=True)
    arrays: dict[str, Any] = {key: np.concatenate([old, new]) for (key, old), new in pairs}
    np.savez(path, **arrays)
    return [f"data.path={path}", *NEVER_LOGGED[name]]


def after_expert(task: Task, folder: RunFolder, config: Config) -> Policy:
    learner, budget = open_learner(folder, config, []), config.online.queries
    expert, rng = task.controllers()["expert"], np.random.default_rng(0)
    with task.make_env() as env:
        policies = spend(
            learner,
            env,
            choose=lambda observation: expert(env, observation, rng),
            budgets=[budget],
            offline=Policy.load(folder.policy(OFFLINE)),
        )
    return policies[budget]


def measure(work: Path, name: str, seed: int) -> dict[str, float]:
    folder, whole = RunFolder(work / f"{name}-{seed}"), work / f"{name}-{seed}-whole"
    settings = f"task={name}", f"seed={seed}"
    results = train(folder.path, *settings)
    config = load_config(folder.config)
    task = make_task(config)
    train(whole, *settings, "online.queries=0", *given_back(task, name, whole.with_suffix(".npz")))
    return {
        **{p: round(results[p]["starts"]["unseen"]["score"], 1) for p in ("offline", "online")},
        "expert": score(task, config, after_expert(task, folder, config)),
        "given_back": score(task, config, load_policy(whole)),
    }


def unguarded(work: Path, name: str, seed: int) -> dict[str, float]:
    folder = RunFolder(work / f"{name}-{seed}")
    results = train(folder.path, f"task={name}", f"seed={seed}")
    config = load_config(folder.config)
    config.online.guard = False
    task = make_task(config)
    return {
        "offline": round(results["offline"]["starts"]["unseen"]["score"], 1),
        "expert": score(task, config, after_expert(task, folder, config)),
    }


def main() -> None:
    arguments = command_line(__doc__, seeds=[200], tasks=TASKS)
    torch.set_num_threads(1)
    cells, table = Cells("ceilings", arguments), []
    for name in arguments.tasks:
        for seed in arguments.seeds:
            cells.fill(name, seed, partial(measure, cells.work, name, seed))
            cell = cells.read()[name][str(seed)]
            rows = [name]
            if cell["expert"] == cell["offline"]:
                rows.append(f"{name}, unguarded")
                cells.fill(rows[-1], seed, partial(unguarded, cells.work, name, seed))
            for row in rows:
                cell = cells.read()[row][str(seed)]
                table.append([row, str(seed), *(str(cell.get(key, "")) for key in COLUMNS)])
    print_table(["Domain", "Seed", *COLUMNS.values()], table)


if __name__ == "__main__":
    main()
