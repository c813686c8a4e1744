"""Setting one dotted key of the config, with its name and its type checked."""

import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

from pgo2_lightning.errors import UserError, unknown_name
from pgo2_lightning.plugins import TARGET
from pgo2_lightning.runs.config import Config

_NOUNS = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
# A shell leaves the ~ of `run.dir=~/runs/a` alone.
_FOLDERS = ("run.dir", "offline.from_run")


def _leaves(section: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for field in fields(section):
        if is_dataclass(field.type):
            yield from _leaves(field.type, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, field.type


KEYS: dict[str, Any] = dict(_leaves(Config))
SHORTHANDS = {"task": "task.name", "algo": "algo.name"}


def flatten(tree: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Nested sections as dotted keys. A key's own value stays whole, even if it is a mapping."""
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping) and key not in KEYS and not _is_extra(key):
            flat |= flatten(value, f"{key}.")
        elif value is not None or not any(known.startswith(f"{key}.") for known in KEYS):
            flat[SHORTHANDS.get(key, key)] = value
    return flat


def _is_extra(key: str) -> bool:
    """Whether it is one of Lightning's own arguments, which `trainer.extra` collects."""
    return key.startswith("trainer.") and ".".join(key.split(".")[:2]) not in KEYS


def plain(value: Any) -> Any:
    """Paths, tuples and NumPy's values as YAML would hold them."""
    if isinstance(value, Mapping):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value


def read(config: Config, key: str) -> Any:
    value: Any = config
    for name in key.split("."):
        value = getattr(value, name)
    return value


def assign(config: Config, key: str, value: Any) -> None:
    if _is_extra(key):
        key = key.replace("trainer.", "trainer.extra.", 1)
    owner = next((k for k in KEYS if key == k or key.startswith(f"{k}.")), None)
    open_ended = owner is not None and (KEYS[owner] is Any or get_origin(KEYS[owner]) is dict)
    if owner is None or (key != owner and not open_ended):
        raise _unknown(key)
    if key == owner and value is None and key.startswith("limits.observation"):
        value = {}
    elif key == owner:
        if key == "data.path" and isinstance(value, list):
            value = f"[{','.join(map(str, value))}]"
        value = _convert(key, value, KEYS[key])
        if get_origin(KEYS[key]) is dict:
            value = read(config, key) | value
        elif key in _FOLDERS and value is not None:
            value = os.path.expanduser(value)  # noqa: PTH111 (Path would also rewrite the rest)
    elif owner.startswith("limits."):  # by a column's name, which may hold dots
        present = read(config, owner)
        if not isinstance(present, dict | None):
            raise UserError(f"{owner} is set for every column. Set {owner}=null first.")
        value = (present or {}) | {key.removeprefix(f"{owner}."): value}
    else:
        value = _nested(read(config, owner), key.removeprefix(f"{owner}.").split("."), value)
    section, _, name = owner.rpartition(".")
    setattr(read(config, section) if section else config, name, value)


def _nested(present: Any, path: list[str], value: Any) -> Any:
    """`datamodule=module.Class datamodule.x=1` is `{_target_: module.Class, x: 1}`."""
    if not path:
        return value
    tree = present if isinstance(present, dict) else {} if present is None else {TARGET: present}
    return tree | {path[0]: _nested(tree.get(path[0]), path[1:], value)}


def _unknown(key: str) -> UserError:
    if inside := [name for name in KEYS if name.startswith(f"{key}.")]:
        return UserError(f"'{key}' is a section. Set one of its keys, such as '{inside[0]}'.")
    # The right name under the wrong section is a likelier slip than a spelling one.
    namesakes = [name for name in KEYS if name.rpartition(".")[2] == key.rpartition(".")[2]]
    return unknown_name("key", key, namesakes or [*KEYS, *SHORTHANDS, "experiment"])


def _convert(key: str, value: Any, kind: Any) -> Any:
    if isinstance(kind, UnionType):
        if value is None:
            return None
        (kind,) = set(get_args(kind)) - {NoneType}
    if get_origin(kind) is list:
        items = value if isinstance(value, list | tuple) else [value]
        return [_convert(key, item, get_args(kind)[0]) for item in items]
    if kind is Any or (get_origin(kind) is dict and isinstance(value, dict)):
        return value
    number = type(value) in (int, float) and abs(value) <= sys.float_info.max
    if type(value) is kind and (number or kind in (str, bool)):
        return value
    if number and (kind in (float, str) or (kind is int and value == int(value))):
        return kind(value)
    raise UserError(f"{key} must be {_NOUNS.get(kind, f'set as {key}.NAME=VALUE')}, not {value!r}.")
