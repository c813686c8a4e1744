"""CPU time until a policy first returns −175 on the random Pendulum log: PGO² against d3rlpy's TD3.

Both are at their defaults, with states and actions scaled. Start-up and evaluation are not counted.
PGO2_TEST_DATA and D3RLPY_PYTHON are as for d3rlpy_scores.py.
"""

import time
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, ClassVar

import gymnasium as gym
from cells import Cells, command_line, print_table
from d3rlpy_client import ask_d3rlpy, handed_over
from d3rlpy_scores import log_path
from lightning import Callback, Trainer
from stopwatch import train_here

from pgo2_lightning.evaluation.rollouts import roll_out
from pgo2_lightning.tasks.task import Start

ENV_ID, GOAL, EVERY, LOG = "Pendulum-v1", -175, 100, "Pendulum, random"


class FinishLine(Callback):
    figures: ClassVar[dict[str, Any]] = {}

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self.seconds, self.start = 0.0, time.process_time()

    def on_train_batch_end(
        self, trainer: Trainer, module: Any, outputs: Any, batch: Any, index: int
    ) -> None:
        if (batch.step + 1) % EVERY:
            return
        self.seconds += time.process_time() - self.start
        starts = [Start(1000 + place) for place in range(50)]
        episodes = roll_out(module.policy.act, partial(gym.make, ENV_ID), starts, 200)
        trainer.should_stop = sum(episode.total() for episode in episodes) / 50 >= GOAL
        updates = batch.step + 1 if trainer.should_stop else None
        type(self).figures = {"updates": updates, "seconds": round(self.seconds, 1)}
        self.start = time.process_time()


def ours(work: Path, seed: int) -> dict[str, Any]:
    box, line = ("task.action_low=[-2]", "task.action_high=[2]"), f"{__name__}.FinishLine"
    train_here(work, f"data.path={log_path(LOG)}", *box, f"seed={seed}", f"callbacks.line={line}")
    return FinishLine.figures


def theirs(work: Path, seed: int) -> dict[str, Any]:
    given = {"name": "TD3", "settings": {}, "width": 256, "lr": 3e-4, "seed": seed}
    given |= {"env_id": ENV_ID, "goal": GOAL, "every": EVERY, "steps": 20_000, "reward_scale": 1}
    return ask_d3rlpy(work="race", **handed_over(log_path(LOG), work) | given)


def main() -> None:
    arguments = command_line(__doc__, seeds=[100, 101, 102])
    cells, sides, table = Cells("race", arguments), {"PGO²": ours, "d3rlpy's TD3": theirs}, []
    for seed in arguments.seeds:
        for row, measure in sides.items():
            cells.fill(row, seed, partial(measure, cells.work, seed))
    for row in sides:
        runs = [cells.read()[row][str(seed)] for seed in arguments.seeds]
        listed = [", ".join(str(run[name]) for run in runs) for name in ("updates", "seconds")]
        table.append([row, *listed, str(median(run["seconds"] for run in runs))])
    print_table(["", "Updates, by seed", "CPU s, by seed", "Median CPU s"], table)


if __name__ == "__main__":
    main()
