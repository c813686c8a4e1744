"""Layers of settings, merged by OmegaConf into the config's dataclasses."""

import copy
import math
import os
import re
from collections.abc import Mapping
from dataclasses import asdict, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, get_args, get_origin
from urllib.parse import unquote

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from pgo2_lightning.errors import UserError
from pgo2_lightning.plugins import TARGET
from pgo2_lightning.runs.config import Config
from pgo2_lightning.runs.keys import KEYS, OPEN_KEYS, SHORTHANDS, unknown_key

Settings = dict[str, Any]

_NOUNS = {
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    str: "text",
    Any: "a number, text, a list or a mapping",
}
# A shell leaves the ~ of `run.dir=~/runs/a` alone.
_FOLDERS = ("run.dir", "offline.from_run")


def flatten(tree: Mapping[Any, Any], prefix: str = "") -> Settings:
    """Nested sections as dotted keys. A key's own value stays whole, even if it is a mapping."""
    flat: Settings = {}
    for name, value in tree.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping) and key not in KEYS and not _is_extra(key):
            flat |= flatten(value, f"{key}.")
        elif value is not None or not any(known.startswith(f"{key}.") for known in KEYS):
            flat[SHORTHANDS.get(key, key)] = value
    return flat


def layered(*layers: Settings) -> Config:
    """The defaults, with each layer of dotted keys over the last. Names and types are checked."""
    tree = copy.deepcopy(_defaults())
    for layer in layers:
        # Shorter keys first, so that a class is named before its settings are.
        for key in sorted(layer.keys() - {"experiment"}, key=lambda key: (key.count("."), key)):
            _set(tree, key, layer[key])
    return _unescaped(OmegaConf.to_object(tree))


def assign(config: Config, key: str, value: Any) -> None:
    """Change one setting in place."""
    vars(config).update(vars(layered(flatten(asdict(config)), {key: value})))


@cache
def _defaults() -> DictConfig:
    return OmegaConf.structured(Config)


def _is_extra(key: str) -> bool:
    """Whether it is one of Lightning's own arguments, which `trainer.extra` collects."""
    return key.startswith("trainer.") and ".".join(key.split(".")[:2]) not in KEYS


def _set(tree: DictConfig, typed: str, value: Any) -> None:
    """A mapping's entries add up. Any other value replaces the last, a class with its settings."""
    key = typed.replace("trainer.", "trainer.extra.", 1) if _is_extra(typed) else typed
    owner = next((known for known in OPEN_KEYS if key.startswith(f"{known}.")), key)
    if owner not in KEYS:
        raise unknown_key(key)
    path, kind, by_column = owner.split("."), KEYS[owner], owner.startswith("limits.")
    if key != owner:  # a column's name may hold dots
        path, kind = path + key.removeprefix(f"{owner}.").split(".", 0 if by_column else -1), Any
    node = tree
    for name in path[:-1]:
        if node.get(name) is None:
            node[name] = {}
        elif not isinstance(node[name], DictConfig):
            if by_column:
                raise UserError(f"{owner} is set for every column. Set {owner}=null first.")
            node[name] = {TARGET: node[name]}  # `a=module.Class a.x=1`
        node = node[name]
    kind = get_args(kind)[0] if isinstance(kind, UnionType) else kind
    try:
        given = _as_meant(key, _escaped(value), kind)
        if get_origin(kind) is dict and isinstance(given, dict):
            node[path[-1]].update({str(name): item for name, item in given.items()})
        else:
            node[path[-1]] = {} if given is None and by_column and kind is not Any else given
    except (OmegaConfBaseException, ValueError, OverflowError) as error:
        noun = _NOUNS.get(get_args(kind)[0] if get_origin(kind) is list else kind)
        wanted = noun or f"set as {typed}.NAME=VALUE"
        raise UserError(f"{typed} must be {wanted}, not {value!r}.") from error


def _as_meant(key: str, value: Any, kind: Any) -> Any:
    """Where OmegaConf is too strict, as with 1e4 for a count, or too lax, as with 2 for true."""
    if value is None or kind is Any:
        return value
    if get_origin(kind) is list:
        items = value if isinstance(value, list) else [value]
        return [_as_meant(key, item, get_args(kind)[0]) for item in items]
    if isinstance(value, bool) != (kind is bool):
        raise ValueError(value)
    if kind is float and isinstance(value, float | str) and not math.isfinite(float(value)):
        raise ValueError(value)
    if kind is int and isinstance(value, float) and value.is_integer():
        return int(value)
    if key == "data.path" and isinstance(value, list):
        return f"[{','.join(map(str, value))}]"
    if key in _FOLDERS and isinstance(value, str):
        return os.path.expanduser(value)  # noqa: PTH111 (Path would also rewrite the rest)
    return value


def _escaped(value: Any) -> Any:
    """Plain values, in which OmegaConf finds no `${...}` to resolve and no `???` to miss."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    elif hasattr(value, "tolist"):  # NumPy's and torch's
        value = value.tolist()
    if isinstance(value, Mapping):
        return {name: _escaped(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_escaped(item) for item in value]
    if isinstance(value, str):
        return re.sub(r"[%$?]", lambda sign: f"%{ord(sign[0]):X}", value)
    return value


def _unescaped(value: Any) -> Any:
    if is_dataclass(value):
        vars(value).update(_unescaped(vars(value)))
    if isinstance(value, dict):
        return {name: _unescaped(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_unescaped(item) for item in value]
    return unquote(value) if isinstance(value, str) else value
