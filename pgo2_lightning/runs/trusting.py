"""Which code a config or a run names."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pgo2_lightning.errors import UserError
from pgo2_lightning.plugins import TARGET, code_of, is_path
from pgo2_lightning.runs.config import Config
from pgo2_lightning.tasks.config import TaskConfig
from pgo2_lightning.trust import Code

# The Trainer's arguments that take objects. Under these, a dotted string names a class.
_OBJECTS = ("logger", "profiler", "strategy", "plugins", "callbacks")


def named_in(config: Config) -> dict[str, Code]:
    """By key. A key that is left out here can be trusted in no way, so it is always refused."""
    specs = {
        "task": config.task.name,
        "algo.expert": config.algo.expert,
        "model.encoder": config.model.encoder,
        "online.strategy": config.online.strategy,
        "datamodule": config.datamodule,
        **{f"callbacks.{name}": spec for name, spec in config.callbacks.items()},
    }
    for name, value in config.trainer.extra.items():
        specs |= _specs_in(f"trainer.{name}", value, name in _OBJECTS)
    codes = {key: code_of(spec) for key, spec in specs.items()}
    codes["data.reader"] = config.data.reader_code()
    codes["algo"] = Code(config.algo.name, config.algo.options)
    named = {key: code for key, code in codes.items() if code and is_path(code.name)}
    return named | ({"task.env_id": env} if (env := environment_of(config.task)) else {})


def _specs_in(key: str, value: Any, text_counts: bool) -> Iterator[tuple[str, Any]]:
    """Text among a class's own settings, such as a logger's folder, names no class."""
    if isinstance(value, dict):
        if TARGET in value:
            yield key, value
        for name, item in value.items():
            yield from _specs_in(f"{key}.{name}", item, text_counts and TARGET not in value)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _specs_in(f"{key}.{index}", item, text_counts)
    elif text_counts:
        yield key, value


def environment_of(config: TaskConfig) -> Code | None:
    """None for a registered id with numbers for settings. Text may name a module or a model."""
    numbers = all(isinstance(value, int | float | None) for value in config.env_kwargs.values())
    if config.env_id is None or (numbers and ":" not in config.env_id):
        return None
    return Code(config.env_id, config.env_kwargs)


def named_in_policy(path: Path) -> dict[str, Code]:
    from pgo2_lightning.policies.policy import FORMAT
    from pgo2_lightning.policies.tensor_files import read_tensors

    content = read_tensors(path, FORMAT)
    try:
        parts = ("format", "kind", "units", "model", "weights")
        _, kind, _, model, _ = (content.pop(part) for part in parts)
        codes = {"kind": Code(kind, content), "model.encoder": code_of(model.get("encoder"))}
        return {key: code for key, code in codes.items() if code and is_path(code.name)}
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is damaged, or holds no policy.") from error
