"""The queries as a table."""

import csv
from pathlib import Path
from typing import Any

import numpy as np
from lightning import Callback, LightningModule, Trainer

from pgo2_lightning.algorithms.online import QueryPhase
from pgo2_lightning.files import replacing


class QueryTable(Callback):
    """Keeps a CSV file of the queries so far in the run's folder, for a spreadsheet."""

    def __init__(self, name: str = "queries.csv") -> None:
        self.name = name

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if not isinstance(module, QueryPhase) or not trainer.is_global_zero:
            return
        learner, log = module.learner, module.learner.log
        if learner.config.control:
            return  # its "queries" are rows of the log
        # With a word in front, a spreadsheet cannot take a column's name for a formula.
        header = [
            "query",
            *(f"observation {name}" for name in log.observation_names),
            *(f"action {name}" for name in log.action_names),
            "reward",
            *(f"next {name}" for name in log.observation_names),
            *("terminated", "truncated", "anchor row", "anchor distance"),
        ]
        # The whole table each time, so that a resumed run neither repeats nor loses a row.
        rows = [
            [
                *(
                    query.number,
                    *np.ravel(query.observation),
                    *np.ravel(query.action),
                    query.reward,
                ),
                *(*np.ravel(query.next_observation), query.terminated, query.truncated),
                *(query.anchor_row, query.anchor_distance),
            ]
            for query in learner.queries
        ]
        path = Path(trainer.default_root_dir) / self.name
        with replacing(path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([header, *rows])
