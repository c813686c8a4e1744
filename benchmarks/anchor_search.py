"""The anchor that a query picks against the exhaustive search's, before and after the queries.

The exhaustive search embeds every logged state with the current weights. It ranks them all against
2,048 actions, and solves equation 3 in full for the best 2,048. It tries every fourth query.
"""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from cells import Cells, command_line, print_table, train

from pgo2_lightning.queries.journal import Journal
from pgo2_lightning.queries.learner import OnlineLearner
from pgo2_lightning.runs.compose import load_config
from pgo2_lightning.runs.folder import RunFolder
from pgo2_lightning.runs.loading import open_learner
from pgo2_lightning.solvers.matching import match_in_box

TASKS = ("maze2d", "walker2d", "power")
MANY = 2048


@torch.no_grad()
def excesses(learner: OnlineLearner, observations: list[Any]) -> list[float]:
    """How much farther the chosen anchor lies, in hundredths of the median pair distance."""
    index, network, found = learner.anchors, learner.policy.network, []
    parts = [index.embed(rows, 20)[0] for rows in index.rows.split(MANY)]
    anchors, typical = torch.cat(parts), torch.pdist(parts[0]).median()
    actions = network.uniform_actions(MANY, torch.Generator().manual_seed(1))[0]
    actions = (1.3 * actions).clamp(-1, 1)  # the best action is often on a bound
    for observation in observations:
        state = learner.policy.units.state_of(observation)
        phi = network.phi(network.encode(state))
        probed = phi(actions[None])[0]
        centre = probed.mean(0)
        rough = [torch.cdist(part - centre, probed - centre).amin(1) for part in parts]
        best = anchors[torch.cat(rough).topk(MANY, largest=False).indices]
        starts = actions[torch.cdist(best - centre, probed - centre).argmin(1), None]
        least = match_in_box(phi, best, starts, 20).distance.min()
        chosen = learner.anchors.search(state, None, -1.0, 1.0).distance
        found.append(round(float(100 * (chosen - least) / typical), 2))
    return found


def measure(work: Path, task: str, seed: int) -> dict[str, Any]:
    folder = RunFolder(work / f"{task}-{seed}")
    results = train(folder.path, f"task={task}", f"seed={seed}", "online.strategy=pseudometric")
    config, queries = load_config(folder.config), Journal.open(folder.journal).queries
    figures: dict[str, Any] = {
        phase: {name: round(part["score"], 1) for name, part in results[phase]["starts"].items()}
        for phase in ("offline", "online")
    }
    for name, learned in (("before", []), ("after", queries)):
        learner = open_learner(folder, config, learned)
        assert isinstance(learner, OnlineLearner) and learner.learned == len(learned)
        figures[name] = excesses(learner, [query.observation for query in queries[::4]])
        figures["anchors"] = len(learner.anchors.rows)
    return figures


def main() -> None:
    arguments = command_line(__doc__, seeds=[201], tasks=TASKS)
    torch.set_num_threads(1)
    cells, table = Cells("anchor_search", arguments), []
    for task in arguments.tasks:
        for seed in arguments.seeds:
            cells.fill(task, seed, partial(measure, cells.work, task, seed))
            cell = cells.read()[task][str(seed)]
            shares = [
                f"{np.sum(np.array(found) <= 1)} of {len(found)} (worst {max(found)}%)"
                for found in (cell["before"], cell["after"])
            ]
            table.append([task, str(seed), f"{cell['anchors']:,}", *shares])
    print_table(["Task", "Seed", "Anchors", "Within 1%, before", "Within 1%, after"], table)


if __name__ == "__main__":
    main()
