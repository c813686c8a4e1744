"""What the paper's figure 2 shows of one grid-world run, small enough to keep with its record."""

from typing import Any

import numpy as np

from pgo2_lightning.evaluation.rollouts import roll_out
from pgo2_lightning.queries.journal import Journal
from pgo2_lightning.runs.config import Config
from pgo2_lightning.runs.folder import RunFolder
from pgo2_lightning.runs.loading import load_policy
from pgo2_lightning.tasks.gridworld import GridTask


def count_visits(config: Config, folder: RunFolder) -> dict[str, Any]:
    """`rows` has each cell's visits, or # for a wall. `queries` has row,column,action triples."""
    task, max_steps = GridTask(config.task, config.seed), config.evaluation.max_steps
    layout, starts = task.layout, task.starts()["unseen"]
    episodes = roll_out(load_policy(folder.path), task.make_env, starts, max_steps)
    counts = np.zeros(layout.walls.shape, int)
    visited = np.concatenate([episode.observations for episode in episodes]).astype(int)
    np.add.at(counts, tuple(visited.T), 1)
    asked = [
        (tuple(np.array(query.observation, int).tolist()), np.array(query.action).item())
        for query in Journal.open(folder.journal).queries
    ]
    steps = layout.steps_to(layout.goal)
    return {
        "rows": [" ".join(row) for row in np.where(layout.walls, "#", counts.astype(str))],
        "goal": list(layout.goal),
        "starts": len(episodes),
        "arrived": sum(episode.terminated for episode in episodes),
        "queries": " ".join(f"{row},{column},{action}" for (row, column), action in asked),
        "optimal": sum(bool(steps[layout.move(cell, a)] < steps[cell]) for cell, a in asked),
    }
