"""Everything that a run reads before it writes: its task, its log and the user's classes."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from lightning import Callback
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from pgo2_lightning.algorithms.recipe import Recipe
from pgo2_lightning.callbacks.early_stopping import StopOnReports
from pgo2_lightning.data.loading import load_configured
from pgo2_lightning.data.storage import open_log
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.datamodules.offline import OfflineDataModule
from pgo2_lightning.errors import UserError
from pgo2_lightning.plugins import load_plugin
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.policies.units import Units
from pgo2_lightning.queries.strategies import make_strategy
from pgo2_lightning.runs.compose import load_config
from pgo2_lightning.runs.config import Config
from pgo2_lightning.runs.folder import OFFLINE, RunFolder
from pgo2_lightning.runs.settings import flatten
from pgo2_lightning.seeding import derive_seed
from pgo2_lightning.tasks.custom import CustomTask
from pgo2_lightning.tasks.registry import task_class
from pgo2_lightning.tasks.task import Task


@dataclass(frozen=True)
class Inputs:
    task: Task
    log: Transitions
    recipe: Recipe
    policy: Policy  # untrained, unless `trained`
    trained: bool
    datamodule: OfflineDataModule
    callbacks: list[Callback]


def make_task(config: Config) -> Task:
    if config.task.name == "custom":
        return CustomTask(config.task, config.evaluation.first_seed, config.evaluation.episodes)
    return task_class(config.task.name)(config.task, config.seed, config.data)


def read_inputs(config: Config, folder: RunFolder) -> Inputs:
    make_strategy(config.online.strategy)
    callbacks = [
        _callback(name, spec) for name, spec in config.callbacks.items() if spec is not None
    ]
    datamodule: Callable[..., Any] = OfflineDataModule
    if config.datamodule is not None:
        datamodule = load_plugin("datamodule", config.datamodule, OfflineDataModule)

    task = make_task(config)
    if config.online.control and not task.has_env:
        raise UserError("online.control needs an environment: set task.env_id.")
    log = _read_log(config, folder, task)
    recipe = Recipe.choose(log, task.space, config.algo)
    trained = folder.policy(OFFLINE).exists() or config.offline.from_run is not None
    if folder.policy(OFFLINE).exists():
        policy = Policy.load(folder.policy(OFFLINE))
    elif config.offline.from_run is not None:
        policy = _borrowed_policy(config, RunFolder.trained(config.offline.from_run), log)
    else:
        torch.manual_seed(derive_seed(config.seed, "weights"))
        units = Units.fit(log, task.space, config.algo.gamma)
        policy = Policy(units, recipe.model(config.model), config.solver.iterations)
    # An encoder's dropout or batch statistics would differ between ranks, and after a resume.
    return Inputs(task, log, recipe, policy.eval(), trained, datamodule(log), callbacks)


def _callback(name: str, spec: Any) -> Callback:
    try:
        callback = load_plugin(f"callbacks.{name}", spec, Callback)()
    except MisconfigurationException as error:
        raise UserError(f"callbacks.{name}: {error}") from error
    return StopOnReports(callback) if isinstance(callback, EarlyStopping) else callback


def _read_log(config: Config, folder: RunFolder, task: Task) -> Transitions:
    if folder.log.exists():
        return open_log(folder.log)
    log = task.make_log() if config.data.path is None else load_configured(config.data, task.space)
    if task.state_size not in (None, log.observations[0].size):
        raise UserError(
            f"{log.source} has {log.observations[0].size} observation columns, and the "
            f"environment's observations have {task.state_size}."
        )
    return log if config.data.path is None else task.shifted(log)


def _borrowed_policy(config: Config, source: RunFolder, log: Transitions) -> Policy:
    """Another run's offline policy, provided that this run would have trained the same one."""
    ours, theirs = flatten(asdict(config)), flatten(asdict(load_config(source.config)))
    shaping = ("algo.", "model.", "metric.", "solver.", "offline.", "task.action_", "datamodule")
    for key, value in ours.items():
        if key.startswith(shaping) and key != "offline.from_run" and value != theirs[key]:
            raise UserError(
                f"offline.from_run: {source.path} has {key}={theirs[key]}, not {value}."
            )
    other = open_log(source.log)
    parts = ("observations", "actions", "rewards", "next_observations", "terminated")
    if not all(np.array_equal(getattr(log, part), getattr(other, part)) for part in parts):
        raise UserError(f"offline.from_run: {source.path} was trained on a different log.")
    return Policy.load(source.policy(OFFLINE))
