"""Draws docs/pictures/: each domain's expert, from two unseen and two seen starts of seed 100."""

from pathlib import Path

import numpy as np

from pgo2_lightning.evaluation.rollouts import chosen_starts
from pgo2_lightning.tasks.config import TaskConfig
from pgo2_lightning.tasks.registry import task_class
from pgo2_lightning.tasks.task import Start, Task

FOLDER = Path(__file__).parent / "pictures"


def observations(task: Task, start: Start) -> np.ndarray:
    env, expert, noise = task.make_env(), task.controllers()["expert"], np.random.default_rng(0)
    seen, ended = [env.reset(seed=start.seed, options=start.options)[0]], False
    while not ended:
        observation, _, terminated, truncated, _ = env.step(expert(env, seen[-1], noise))
        seen.append(observation)
        ended = terminated or truncated
    return np.stack(seen)


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    for name in ("maze2d", "walker2d", "breakout", "power"):
        task = task_class(name)(TaskConfig(), 100)
        sets = chosen_starts(task, 2).items()
        figure = task.draw({key: [observations(task, s) for s in starts] for key, starts in sets})
        assert figure is not None
        figure.savefig(FOLDER / f"{name}.png", dpi=80)


if __name__ == "__main__":
    main()
