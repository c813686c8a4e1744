"""Everything that a run reads before it writes: its task, its log and the user's classes."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from lightning import Callback
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from pgo2_lightning.algorithms.base import CHECKPOINT_FORMAT, Algorithm
from pgo2_lightning.algorithms.registry import entry_of
from pgo2_lightning.callbacks.early_stopping import StopOnReports
from pgo2_lightning.data.digest import files_digest
from pgo2_lightning.data.storage import log_digest, open_log, stored_digest
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.datamodules.offline import OfflineDataModule
from pgo2_lightning.datamodules.spec import Spec
from pgo2_lightning.errors import UserError
from pgo2_lightning.plugins import load_plugin
from pgo2_lightning.policies.limits import Limits
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.policies.tensor_files import read_tensors
from pgo2_lightning.queries.entries import Columns
from pgo2_lightning.queries.limits import resolve_limits
from pgo2_lightning.queries.strategies import make_strategy
from pgo2_lightning.runs.compose import load_config
from pgo2_lightning.runs.config import Config
from pgo2_lightning.runs.folder import OFFLINE, RunFolder
from pgo2_lightning.runs.limiting import stated
from pgo2_lightning.runs.loading import check_modelled, open_modelling
from pgo2_lightning.runs.methods import find_expert, make_algorithm, restored
from pgo2_lightning.runs.settings import flatten
from pgo2_lightning.runs.trainers import trainer_arguments
from pgo2_lightning.runs.trusting import environment_of
from pgo2_lightning.seeding import environment_seed, seed_globals
from pgo2_lightning.tasks.custom import CustomTask
from pgo2_lightning.tasks.registry import task_class
from pgo2_lightning.tasks.task import Controller, Task
from pgo2_lightning.trust import require


@dataclass(frozen=True)
class Given:
    """What a Python caller hands over, and a config cannot hold."""

    log: Any = None  # a DataFrame or Transitions, in place of `data.path`
    callbacks: Sequence[Callback] = ()
    trainer: Mapping[str, Any] = field(default_factory=dict)  # arguments that are objects
    model: Algorithm | None = None  # trained by the caller's own Trainer


@dataclass(frozen=True)
class Inputs:
    task: Task
    log: Transitions
    datamodule: OfflineDataModule
    algorithm: Algorithm
    policy: Policy  # the algorithm's, unless it is borrowed
    borrowed: bool  # the offline phase is over, here or in `offline.from_run`
    fitted: bool  # the algorithm came trained
    expert: Controller | None
    callbacks: list[Callback]
    trainer_arguments: dict[str, Any]


def make_task(config: Config, folder: RunFolder | None = None) -> Task:
    """Given a run's folder, a user's task keeps the numbers and columns that the run began with."""
    if config.task.name == "custom":
        if env := environment_of(config.task):
            require("task.env_id", env)
        if folder is not None and not folder.spaces.exists() and config.offline.from_run:
            folder = RunFolder(config.offline.from_run)
        spaces = folder.read_spaces() if folder is not None and folder.spaces.exists() else None
        seeds = config.evaluation.first_seed, config.evaluation.episodes
        return CustomTask(config.task, *seeds, config.data, spaces)
    return task_class(config.task.name)(config.task, config.seed, config.data)


def read_inputs(config: Config, given: Given, folder: RunFolder, stack: ExitStack) -> Inputs:
    make_strategy(config.online.strategy)
    named = [_callback(name, spec) for name, spec in config.callbacks.items() if spec is not None]
    callbacks = [
        StopOnReports(callback) if isinstance(callback, EarlyStopping) else callback
        for callback in (*named, *given.callbacks)
    ]
    arguments = trainer_arguments(config, given.trainer)
    datamodule: Callable[..., OfflineDataModule] = OfflineDataModule
    if config.datamodule is not None:
        datamodule = load_plugin("datamodule", config.datamodule, OfflineDataModule)
    kept = folder.log if folder.log.exists() else _borrowed_log(config)
    if config.task.name == "custom" and not (config.data.path or kept) and given.log is None:
        raise UserError("task=custom needs a log: data.path=FILE.")

    seed_globals(environment_seed(config.seed, "make"))
    stack.callback((task := make_task(config, folder)).close)
    task.needs_reward = entry_of(config.algo).rewards
    if config.online.control and not task.has_env:
        raise UserError("online.control needs an environment: set task.env_id.")
    expert = find_expert(config, task)
    log = _read_log(config, given.log, folder, task)
    data = datamodule(log)
    data.space, data.held_out, data.epoch_steps = task.space, config.offline.held_out, None
    fitted, trained = _fitted(config, given, folder, data.spec), None
    algorithm = make_algorithm(config, data.spec) if fitted is None else fitted
    if folder.policy(OFFLINE).exists():
        trained = Policy.load(folder.policy(OFFLINE))
    elif config.offline.from_run is not None:
        trained = _borrowed_policy(config, RunFolder.trained(config.offline.from_run), log)
    names, seen = (log.observation_names, log.action_names), data.spec.seen
    columns = replace(
        Columns.named(log.observations.shape[1:], *names, task.space), codebook=log.codebook
    )
    limits = (
        resolve_limits(stated(config.limits), columns, seen) if stated(config.limits) else Limits()
    )
    policy = (algorithm.policy if trained is None else trained).limit(limits)
    if limits.on_observations or config.model.history:
        check_modelled(policy, open_modelling(folder, config, log, policy))
    origin = trained is not None, fitted is not None
    return Inputs(task, log, data, algorithm, policy, *origin, expert, callbacks, arguments)


def _fitted(config: Config, given: Given, folder: RunFolder, spec: Spec) -> Algorithm | None:
    """The caller's own module, or the one that a stopped run was given."""
    if given.model is not None and spec.log is not None:
        return given.model.clone(spec.log)
    if folder.offline_checkpoint.exists() and not folder.policy(OFFLINE).exists():
        saved = read_tensors(folder.offline_checkpoint, CHECKPOINT_FORMAT)
        return None if "loops" in saved else restored(config, spec, saved)
    return None


def _callback(name: str, spec: Any) -> Callback:
    try:
        return load_plugin(f"callbacks.{name}", spec, Callback)()
    except MisconfigurationException as error:
        raise UserError(f"callbacks.{name}: {error}") from error


def _read_log(config: Config, source: Any, folder: RunFolder, task: Task) -> Transitions:
    if folder.log.exists() and folder.spaces.exists():
        log = folder.open_log()
        if source is not None and log_digest(task.read_log(source)) != log_digest(log):
            raise UserError(f"{folder.path} began with another log. Resume it with none.")
        return log
    if source is None and (borrowed := _borrowed_log(config)):
        return open_log(borrowed)
    generated = source is None and config.data.path is None
    log = task.make_log() if generated else task.read_log(source)
    if task.state_size not in (None, log.observations[0].size):
        raise UserError(
            f"{log.source} has {log.observations[0].size} observation columns, and the "
            f"environment's observations have {task.state_size}."
        )
    return log if generated else task.shifted(log)


def _borrowed_log(config: Config) -> Path | None:
    """The copy in `offline.from_run`, if a user's log would be read alike, but has gone."""
    if config.offline.from_run is None or (config.task.name != "custom" and not config.data.path):
        return None
    source = RunFolder.trained(config.offline.from_run)
    gone = not (config.data.path and files_digest(config.data.path))
    return source.log if gone and load_config(source.config).data == config.data else None


def _borrowed_policy(config: Config, source: RunFolder, log: Transitions) -> Policy | None:
    """Another run's offline policy, provided that this run would have trained the same one.

    None if they differ in `data.reward`, and so can share only the dynamics model.
    """
    ours, theirs = flatten(asdict(config)), flatten(asdict(load_config(source.config)))
    if new_goal := ours["data.reward"] not in (None, theirs["data.reward"]):
        rewards = source.open_log().rewards
        log = replace(log, rewards=rewards) if len(rewards) == len(log) else log
    sections = ("algo.", "model.", "metric.", "solver.", "dynamics.", "offline.")
    shaping = (*sections, "task.action_", "datamodule")
    for key, value in ours.items():
        if key.startswith(shaping) and key != "offline.from_run" and value != theirs[key]:
            raise UserError(
                f"offline.from_run: {source.path} has {key}={theirs[key]}, not {value}. Leave out "
                "one of the two."
            )
    if log_digest(log) != stored_digest(source.log):
        advice = "To train on this one, leave that key out, and give the task's settings."
        if theirs["algo.name"] == "pgo2" and theirs["online.final_fit"] == "lessons":
            update = shlex.join(["pgo2", "update", str(source.path), config.data.path or "FILE"])
            advice += f" If it is a later log of that system: {update}"
        raise UserError(f"offline.from_run: {source.path} was trained on a different log. {advice}")
    return None if new_goal else Policy.load(source.policy(OFFLINE))
