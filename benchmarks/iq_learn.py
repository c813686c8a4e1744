"""IQ-Learn beside cloning on CartPole-v1, from a few episodes of a scripted expert.

As in the authors' offline runs, one step in 20 is kept: 25 rows an episode. The log's rewards are
zero. A return is the mean of 50 episodes from other starts, and is at most 500.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from cells import Cells, command_line, listed, markdown, train

from pgo2_lightning import load_policy

EPISODES, KEEP_EVERY, METHODS = (1, 3, 10), 20, ("iq_learn", "bc")
COLUMNS = ("observations", "actions", "next_observations", "terminals")
TEST_STARTS = range(1_000_000, 1_000_050)
Act = Callable[[np.ndarray], Any]


def expert(observation: np.ndarray) -> int:
    return int(observation @ [0.1, 0.5, 10, 2] > 0)


def episode(act: Act, seed: int) -> Iterator[tuple]:
    with gym.make("CartPole-v1") as env:
        observation, terminated, truncated = env.reset(seed=seed)[0], False, False
        while not (terminated or truncated):
            action = int(act(observation))
            after, _, terminated, truncated, _ = env.step(action)
            yield observation, action, after, terminated
            observation = after


def mean_return(act: Act) -> float:
    return float(np.mean([len([*episode(act, start)]) for start in TEST_STARTS]))


def demonstrations(episodes: int, seed: int) -> dict[str, Any]:
    rng, rows = np.random.default_rng(seed), []
    for number in range(episodes):
        steps = [*episode(expert, 1000 * seed + number)]
        # At random: this expert alternates its pushes, so an even stride can see only one of them.
        rows += [steps[i] for i in sorted(rng.permutation(len(steps))[::KEEP_EVERY])]
    log = dict(zip(COLUMNS, map(np.array, zip(*rows, strict=True)), strict=True))
    return log | {"rewards": np.zeros(len(rows)), "timeouts": ~log["terminals"]}


def measure(method: str, episodes: int, seed: int, work: Path) -> dict[str, float]:
    log, run = work / f"{episodes}-{seed}.npz", work / f"{method}-{episodes}-{seed}"
    np.savez(log, **demonstrations(episodes, seed))
    train(
        run,
        "task=custom",
        f"data.path={log}",
        "task.action_count=2",
        f"algo={method}",
        f"seed={seed}",
    )
    return {"return": mean_return(load_policy(run).act)}


def main() -> None:
    arguments = command_line(__doc__, seeds=[0, 1, 2, 3])
    cells, table = Cells("iq_learn", arguments), []
    for episodes in EPISODES:
        table.append([str(episodes)])
        for method in METHODS:
            case, run = f"{method} from {episodes}", partial(measure, method, episodes)
            rows = [cells.fill(case, s, partial(run, s, cells.work)) for s in arguments.seeds]
            table[-1].append(listed(row["return"].item() for row in rows))
    print(markdown(["Episodes", *(f"`{method}`" for method in METHODS)], table))
    print(f"The expert: {mean_return(expert):.0f}")


if __name__ == "__main__":
    main()
