"""Pictures."""

from collections.abc import Sequence
from pathlib import Path

from lightning import Callback
from lightning.pytorch.loggers import TensorBoardLogger

from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.queries.journal import Query
from pgo2_lightning.tasks.task import Task


class Plots(Callback):
    def __init__(
        self, task: Task, log: Transitions, folder: Path, logger: TensorBoardLogger, enabled: bool
    ) -> None:
        pass

    def draw(self, policy: Policy, phase: str, step: int, queries: Sequence[Query]) -> None:
        pass
