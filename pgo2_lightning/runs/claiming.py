"""Claiming a run's folder, and keeping its inputs there."""

from contextlib import ExitStack
from dataclasses import asdict, replace

from pgo2_lightning.data.digest import files_digest
from pgo2_lightning.data.storage import save_log, stored_digest
from pgo2_lightning.errors import UserError
from pgo2_lightning.files import share, write_json
from pgo2_lightning.policies.tensor_files import write_tensors
from pgo2_lightning.runs.compose import save_config
from pgo2_lightning.runs.config import Config
from pgo2_lightning.runs.folder import FORMAT, OFFLINE, RunFolder
from pgo2_lightning.runs.inputs import Given, Inputs, read_inputs


def refuse_if_used(config: Config) -> None:
    assert config.run.dir is not None
    folder = RunFolder(config.run.dir)
    if config.resume or folder.is_unused():
        return
    if not folder.config.exists():
        raise UserError(f"{folder.path} holds other files, and no run. Choose another run.dir.")
    raise UserError(
        f"{folder.path} is already in use. Add resume=true to go on with its run, "
        "or choose another run.dir."
    )


def claim(config: Config, given: Given, folder: RunFolder, stack: ExitStack) -> Inputs:
    """A new folder is made only once every input has been accepted."""
    refuse_if_used(config)
    if config.resume:
        stack.enter_context(folder.locked())
    inputs = read_inputs(config, given, folder, stack)
    if not config.resume:
        folder.path.mkdir(parents=True, exist_ok=True)
        stack.enter_context(folder.locked())
        refuse_if_used(config)
    _write_inputs(config, folder, inputs)
    return inputs


def _check_source(config: Config, folder: RunFolder) -> str | None:
    """The digest of the log's files. A run goes on from its own copy if they have gone."""
    now = files_digest(config.data.path) if config.data.path else None
    then = folder.read_spaces().get("source") if folder.spaces.exists() else now
    if now and then and now != then:
        raise UserError(
            f"{config.data.path} has changed since {folder.path} began. To go on with the log as "
            "it was, restore that file or move it away. To learn from new rows, use pgo2 update."
        )
    return then


def _write_inputs(config: Config, folder: RunFolder, inputs: Inputs) -> None:
    spent = len(folder.open_journal().queries)
    if config.online.queries < spent:
        raise UserError(f"online.queries={config.online.queries}, but {spent} are already spent.")
    source_digest = _check_source(config, folder)
    save_config(replace(config, resume=False), folder.config)
    if config.offline.from_run is not None and not folder.policy(OFFLINE).exists():
        source = RunFolder(config.offline.from_run)
        if inputs.borrowed:
            share(source.log, folder.log)
        if source.dynamics.exists():
            share(source.dynamics, folder.dynamics)
        # From which a baseline goes on training.
        if inputs.borrowed and source.offline_checkpoint.exists():
            share(source.offline_checkpoint, folder.offline_checkpoint)
    if inputs.fitted:
        write_tensors(folder.offline_checkpoint, inputs.algorithm.checkpoint())
    if not folder.log.exists():
        save_log(inputs.log, folder.log)
    spaces = {
        "format": FORMAT,
        "observation_shape": inputs.log.observations.shape[1:],
        "observation_names": inputs.log.observation_names,
        "action_names": inputs.log.action_names,
        "actions": asdict(inputs.task.space),
        **inputs.task.settled(),
        "seen": asdict(inputs.datamodule.spec.seen),
        "digest": stored_digest(folder.log),
        "source": source_digest,
    }
    write_json(folder.spaces, spaces)
