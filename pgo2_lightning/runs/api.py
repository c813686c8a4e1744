"""Runs from Python."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from inspect import signature
from os import PathLike
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer

from pgo2_lightning.algorithms.base import Algorithm
from pgo2_lightning.algorithms.registry import name_of
from pgo2_lightning.algorithms.setup import SECTIONS
from pgo2_lightning.callbacks.safe_stop import Stopped
from pgo2_lightning.data.codebook import Codebook
from pgo2_lightning.data.spaces import ActionSpace, BoxActions
from pgo2_lightning.data.storage import log_digest
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.errors import UserError
from pgo2_lightning.plugins import path_of
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.runs import training
from pgo2_lightning.runs.compose import compose, parse
from pgo2_lightning.runs.config import Config
from pgo2_lightning.runs.inputs import Given
from pgo2_lightning.runs.launch import folder_for
from pgo2_lightning.runs.loading import load_policy
from pgo2_lightning.runs.settings import flatten
from pgo2_lightning.tasks.custom import with_stated_actions


@dataclass(frozen=True)
class TrainedRun:
    """A path to the run's folder, wherever one is taken."""

    dir: Path
    results: dict[str, Any]  # what results.json holds

    @property
    def policy(self) -> Policy:
        """The run's current one."""
        return load_policy(self.dir)

    def __fspath__(self) -> str:
        return str(self.dir)


def train(
    *arguments: Any,
    callbacks: Sequence[Callback] | Mapping[str, Any] = (),
    conf: str | PathLike[str] | None = "conf",
    **settings: Any,
) -> TrainedRun:
    """Do what `pgo2 train` does: fit the method, spend any queries, and adapt.

    Args:
        *arguments: Each is `"key=value"`, or a dict of settings, or the log: a DataFrame, a path,
            or what `load_transitions` returns. With a log, `task` defaults to `custom`.
        callbacks: Lightning callbacks for every phase. Pass them again when you resume.
        conf: The folder of `config.yaml` and `experiment/`, if it exists.
        **settings: Sections of the config, such as `offline={"steps": 500}`, or `algo="cql"`.
            A class may stand for its name, and `trainer` may hold objects, such as a logger.

    Raises:
        UserError: For a mistake in a setting or in the log.
        KeyboardInterrupt: After Ctrl-C, once the run is saved. Go on with `resume=True`.

    Example:
        ```
        run = train(frame, "run.dir=runs/a", task={"action_low": 0, "action_high": 100})
        run.policy.act([470, 35])
        ```
    """
    stated: dict[str, Any] = {}
    logs = [settings.pop(name) for name in ("log", "data") if _is_log(settings.get(name))]
    for argument in (*arguments, settings):
        if isinstance(argument, Mapping):
            stated |= flatten(argument)
        elif isinstance(argument, str) and "=" in argument and not Path(argument).exists():
            stated |= parse([argument])[0]
        elif isinstance(argument, list | tuple) and all("=" in str(one) for one in argument):
            stated |= parse(argument)[0]
        else:
            logs.append(argument)
    if len(logs) + ("data.path" in stated) > 1:
        raise UserError("Give one log. For several files, give a list of their paths.")
    log = logs[0] if logs else None
    if log is not None:
        stated = {"task.name": "custom"} | _as_read(log) | stated
    if isinstance(log, str | PathLike | list | tuple):
        stated["data.path"], log = log, None
    if isinstance(callbacks, Mapping):
        stated["callbacks"], callbacks = callbacks, ()
    callbacks = callbacks if isinstance(callbacks, Sequence) else [callbacks]
    if not all(isinstance(callback, Callback) for callback in callbacks):
        raise UserError("callbacks takes instances of lightning.Callback, as in [Mine()].")
    for key in stated.keys() & signature(Trainer).parameters.keys() - {"callbacks"}:
        raise UserError(f"{key} is the Trainer's. Give it as trainer={{'{key}': ...}}.")
    objects = {
        key.removeprefix("trainer."): stated.pop(key)
        for key, value in list(stated.items())
        if key.startswith("trainer.") and not _is_plain(value)
    }
    if isinstance(method := stated.get("algo.name"), type):
        stated["algo.name"] = name_of(method)
    stated = {key: path_of(value) for key, value in stated.items()}
    return _run(compose(stated, Path(conf) if conf else None), Given(log, callbacks, objects))


def from_module(
    run: str | PathLike[str], model: Algorithm, log: Transitions, settings: Mapping[str, Any]
) -> TrainedRun:
    """A run whose offline fit is that module's."""
    if not (isinstance(model, Algorithm) and isinstance(log, Transitions)):
        raise UserError("Give a trained module, such as PGO2, and what load_transitions returned.")
    model.check_fitted()
    given, space = model.given, model.units.space
    task = _stated_actions(space, given.spec.codebook)
    read = with_stated_actions(log, *map(task.get, ("action_low", "action_high", "action_count")))
    if log_digest(read[0]) != given.spec.digest:
        raise UserError(
            "The module was trained on another log. Create the run with that one; a later log of "
            "the system goes to campaign.update(FILE)."
        )
    trained = flatten({name: asdict(getattr(given, name)) for name in SECTIONS})
    stated = flatten(settings)
    for key in stated:
        if key.startswith(("algo", "offline.", "model.", "metric.", "solver.", "seed", "resume")):
            raise UserError(f"{key} shapes the offline fit. Give it to the module's constructor.")
    own = flatten({"task": task, "seed": given.seed, "run.dir": run, "report.progress": False})
    return _run(compose(trained | own | _as_read(log) | stated), Given(log, model=model))


def _stated_actions(space: ActionSpace, book: Codebook) -> dict[str, Any]:
    """The `task.*` that give that space."""
    task: dict[str, Any] = {"name": "custom"}
    if isinstance(space, BoxActions):
        return task | {"action_low": space.low, "action_high": space.high}
    if not book.codes_actions:
        return task | {"action_low": space.start, "action_count": space.count}
    if all(isinstance(column.values[0], str) for column in book.actions):
        return task
    firsts = [0 if isinstance(c.values[0], str) else c.values[0] for c in book.actions]
    return task | {"action_low": firsts, "action_count": [len(c.values) for c in book.actions]}


def _as_read(log: Any) -> dict[str, Any]:
    """So that a run knows its reward's formula, and reads a later log as this one was read."""
    if not isinstance(log, Transitions) or log.settings is None:
        return {}
    return flatten({"data": asdict(replace(log.settings, path=None, reader=None))})


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, str | int | float | Mapping | type | None)


def _is_log(value: Any) -> bool:
    return value is not None and not isinstance(value, Mapping)


def _run(config: Config, given: Given) -> TrainedRun:
    config.run.dir = folder_for(config)
    try:
        return TrainedRun(Path(config.run.dir), training.train(config, given))
    except Stopped as stop:
        message = (
            f"Stopped and saved. Go on with train({f'run.dir={config.run.dir}'!r}, resume=True)"
        )
        raise KeyboardInterrupt(message) from stop
