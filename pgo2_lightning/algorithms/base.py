"""What a run needs of a method."""

from dataclasses import dataclass
from typing import Any

from lightning import LightningModule
from torch import Tensor

from pgo2_lightning.algorithms.config import AlgoConfig, OfflineConfig
from pgo2_lightning.data.coverage import action_coverage
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.losses.config import MetricConfig
from pgo2_lightning.networks.config import ModelConfig
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.policies.units import Units
from pgo2_lightning.queries.config import OnlineConfig
from pgo2_lightning.solvers.config import SolverConfig


@dataclass(frozen=True)
class Setup:
    """The log, the units fitted to it, and the run's settings."""

    log: Transitions
    units: Units
    algo: AlgoConfig
    model: ModelConfig
    metric: MetricConfig
    solver: SolverConfig
    offline: OfflineConfig
    online: OnlineConfig
    seed: int


class Algorithm(LightningModule):
    """The offline phase of one method. Its constructor sets `policy`, or raises `Unsuited`."""

    phase = "offline"
    policy: Policy

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.given = setup  # Lightning has a hook called `setup`
        self.steps = setup.offline.steps

    def q_values(self, states: Tensor, actions: Tensor) -> Tensor | None:
        """Its estimate of each row's return, in the user's units, if it has one."""
        return None

    def findings(self) -> dict[str, Any]:
        """What it made of the log, for results.json."""
        return {"coverage": action_coverage(self.given.log, self.given.units.space)}
