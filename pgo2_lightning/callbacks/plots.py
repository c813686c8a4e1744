"""The pictures drawn at the end of each phase, as PNG files and on TensorBoard."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch.loggers import Logger, TensorBoardLogger
from matplotlib import rc_context
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.image import imsave

from pgo2_lightning.algorithms.base import Algorithm
from pgo2_lightning.algorithms.iq_learn import IQLearn
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.evaluation import plot_grid
from pgo2_lightning.evaluation.plot_distances import distances_figure
from pgo2_lightning.evaluation.plot_queries import queries_figure
from pgo2_lightning.evaluation.plot_reward import reward_figure
from pgo2_lightning.files import replacing
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.policies.concave import ConcavePolicy
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.queries.journal import Query
from pgo2_lightning.seeding import Noise, stream
from pgo2_lightning.tasks.gridworld import GridTask
from pgo2_lightning.tasks.task import Task

Rollouts = dict[str, list[np.ndarray]]

_REWARD_ROWS = 2000
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a column called "$ per $" is a name, not a formula
    "text.usetex": False,
    "font.size": 9,
    "axes.titley": 1.0,  # finding a title's place would take a sixth of the time
}


class Plots:
    """Writes `folder/PHASE_NAME.png`, and the same pixels under the tag `PHASE/NAME`."""

    def __init__(
        self, task: Task, log: Transitions, folder: Path, loggers: Sequence[Logger], enabled: bool
    ) -> None:
        self.task, self.log = task, log
        self.folder, self.enabled = folder, enabled
        self.boards = [logger for logger in loggers if isinstance(logger, TensorBoardLogger)]

    def draw(
        self,
        policy: Policy,
        phase: str,
        step: int,
        queries: Sequence[Query],
        rollouts: Rollouts | None = None,
    ) -> None:
        if not self.enabled:
            return
        with rc_context(_STYLE):
            for name, figure in self._figures(policy, queries, rollouts):
                self._write(figure, phase, name, step)

    @torch.no_grad()
    def draw_reward(self, trained: Algorithm, step: int) -> None:
        """If the method has recovered one."""
        if not (self.enabled and isinstance(trained, IQLearn)):
            return
        units, noise = trained.cpu().units, Noise(stream(0, "reward"), torch.device("cpu"))
        rows = np.arange(0, len(self.log), len(self.log) // _REWARD_ROWS + 1)
        parts = np.array_split(rows, len(rows) // trained.policy.rows_at_once() + 1)
        rewards = torch.cat(
            [trained.recover(Batch.of(self.log, units, p), noise)[0] for p in parts]
        )
        with rc_context(_STYLE):
            figure = reward_figure(self.log, rows, rewards.numpy(), units.discrete)
            self._write(figure, "offline", "reward", step)

    def _write(self, figure: Figure, phase: str, name: str, step: int) -> None:
        figure.set_dpi(100)
        canvas = FigureCanvasAgg(figure)
        canvas.draw()
        pixels = np.array(canvas.buffer_rgba())
        with replacing(self.folder / f"{phase}_{name}.png") as draft:
            imsave(draft, pixels)
        for board in self.boards:
            board.experiment.add_image(f"{phase}/{name}", pixels[..., :3], step, dataformats="HWC")

    def _figures(
        self, policy: Policy, queries: Sequence[Query], rollouts: Rollouts | None
    ) -> Iterator[tuple[str, Figure]]:
        if rollouts and (figure := self.task.draw(rollouts)) is not None:
            yield "rollouts", figure
        if isinstance(self.task, GridTask):
            yield "policy", plot_grid.policy_figure(self.task, policy)
            yield "visits", plot_grid.visits_figure(self.task, policy)
            if isinstance(policy, ConcavePolicy):
                yield "distance_maps", plot_grid.distance_maps_figure(self.task, policy)
            if queries:
                paths = [(query.observation, query.next_observation) for query in queries]
                yield "query_paths", plot_grid.query_paths_figure(self.task, paths)
        if isinstance(policy, ConcavePolicy):
            asked = [(query.observation, query.action) for query in queries]
            yield "distances", distances_figure(policy, self.log, asked)
        if queries:
            yield (
                "queries",
                queries_figure(
                    self.log,
                    rewards=[query.reward for query in queries],
                    anchor_distances=[query.anchor_distance for query in queries],
                    actions=[query.action for query in queries],
                ),
            )
