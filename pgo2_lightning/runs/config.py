"""A run's whole config. Each section's defaults stand in the package that uses it."""

from dataclasses import dataclass, field
from typing import Any

from pgo2_lightning.algorithms.config import AlgoConfig, OfflineConfig
from pgo2_lightning.callbacks.config import ReportConfig
from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.dynamics.config import DynamicsConfig
from pgo2_lightning.evaluation.config import EvaluationConfig
from pgo2_lightning.losses.config import MetricConfig
from pgo2_lightning.networks.config import ModelConfig
from pgo2_lightning.policies.config import LimitsConfig
from pgo2_lightning.queries.config import OnlineConfig
from pgo2_lightning.solvers.config import SolverConfig
from pgo2_lightning.tasks.config import TaskConfig


@dataclass
class RunConfig:
    """Where the run is kept."""

    dir: str | None = None  # the run's folder; null: a new one in runs/
    checkpoint_every: int = 500  # offline updates; the journal is written after every query


@dataclass
class TrainerConfig:
    """What it runs on."""

    accelerator: str = "cpu"  # cpu, gpu or auto
    devices: int = 1  # ranks on each node
    num_nodes: int = 1  # above 1, start each node with torchrun
    cuda_graphs: bool = False  # replay offline updates as CUDA graphs; never yet run on a GPU
    threads: int = 1  # of torch, on each rank; small networks gain little from more
    extra: dict[str, Any] = field(default_factory=dict)  # trainer.NAME=: any Trainer argument


@dataclass
class Config:
    seed: int = 0  # of the weights, the minibatches and the queries' resets
    resume: bool = False  # go on with the run in run.dir, under its saved config
    task: TaskConfig = field(default_factory=TaskConfig)
    data: DataConfig = field(default_factory=DataConfig)
    limits: LimitsConfig = field(default_factory=LimitsConfig)
    algo: AlgoConfig = field(default_factory=AlgoConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    metric: MetricConfig = field(default_factory=MetricConfig)
    solver: SolverConfig = field(default_factory=SolverConfig)
    dynamics: DynamicsConfig = field(default_factory=DynamicsConfig)
    offline: OfflineConfig = field(default_factory=OfflineConfig)
    online: OnlineConfig = field(default_factory=OnlineConfig)
    evaluation: EvaluationConfig = field(default_factory=EvaluationConfig)
    report: ReportConfig = field(default_factory=ReportConfig)
    run: RunConfig = field(default_factory=RunConfig)
    trainer: TrainerConfig = field(default_factory=TrainerConfig)
    callbacks: dict[str, Any] = field(default_factory=dict)  # callbacks.NAME=module.Class
    datamodule: Any = None  # your subclass of OfflineDataModule
