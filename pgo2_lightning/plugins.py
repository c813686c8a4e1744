"""A user's class, named in the config as `module.Class` or as `{_target_: module.Class, ...}`."""

import inspect
import re
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from pgo2_lightning.errors import UserError, unknown_name
from pgo2_lightning.trust import Code, require

TARGET = "_target_"
_OWN = re.compile(r"pgo2_lightning((?:\.[a-z]\w*)+)[.:](\w+)")


def is_path(name: str) -> bool:
    """Whether a name is a user's `module.Class`, and no built-in's."""
    return bool(set(name) & set(".:"))


def path_of(value: Any) -> Any:
    """The name of a class or a function, as a config holds it. Any other value is left alone."""
    if not (inspect.isclass(value) or inspect.isfunction(value)):
        return value
    if "<" in value.__qualname__:
        raise UserError(
            f"Define {value.__qualname__} at the top of a module, so that it has a name."
        )
    return f"{value.__module__}:{value.__qualname__}"


def code_of(spec: Any) -> Code | None:
    settings = dict(spec) if isinstance(spec, dict) else {TARGET: spec}
    path = settings.pop(TARGET, None)
    return Code(path, settings) if isinstance(path, str) else None


def load_object(key: str, path: str, settings: Mapping[str, Any] | None = None) -> Any:
    """The one place that imports by name. `settings` are those that the object will be given."""
    if not is_path(path):
        raise UserError(f"{key}: cannot load '{path}': name its module too, as module.{path}.")
    require(key, Code(path, settings or {}))
    try:
        return resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"{key}: cannot load '{path}': {error}") from error


def _own_class(path: str) -> type | None:
    """One that a file of this package defines. A longer path could walk out through its imports."""
    match = _OWN.fullmatch(path)
    if not (match and Path(f"{Path(__file__).parent}{match[1].replace('.', '/')}.py").is_file()):
        return None
    module = import_module(f"pgo2_lightning{match[1]}")
    found = vars(module).get(match[2])
    return found if isinstance(found, type) and found.__module__ == module.__name__ else None


def load_class(key: str, path: str, base: type, settings: Mapping[str, Any] | None = None) -> Any:
    plugin = _own_class(path) or load_object(key, path, settings)
    if not (isinstance(plugin, type) and issubclass(plugin, base)):
        raise UserError(f"{key}: '{path}' is not a subclass of {base.__name__}.")
    return plugin


def load_plugin(
    key: str, spec: Any, base: type, defaults: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """The class that `spec` names, checked, with its settings bound."""
    if (code := code_of(spec)) is None:
        raise UserError(f"{key} must name a class: {key}=module.Class")
    path, settings = code
    plugin = load_class(key, path, base, settings)
    parameters = inspect.signature(plugin).parameters
    settings = {k: v for k, v in (defaults or {}).items() if k in parameters} | dict(settings)
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for name in settings.keys() - parameters.keys():
            raise unknown_name("key", f"{key}.{name}", [f"{key}.{p}" for p in parameters])
    for name in settings.keys() & parameters.keys():
        wanted, value = type(parameters[name].default), settings[name]
        accepted = {float: (int, float), int: (int,), bool: (bool,)}.get(wanted, (object,))
        if not isinstance(value, accepted):
            raise UserError(f"{key}.{name} must be of type {wanted.__name__}, not {value!r}.")

    def build(*arguments: Any) -> Any:
        try:
            inspect.signature(plugin).bind(*arguments, **settings)
        except TypeError as error:
            raise UserError(f"{key}: {path}: {error}.") from error
        return plugin(*arguments, **settings)

    return build
