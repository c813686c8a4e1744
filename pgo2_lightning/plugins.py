"""A user's class, named in the config as `module.Class` or as `{_target_: module.Class, ...}`."""

import inspect
from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

from pgo2_lightning.errors import UserError, unknown_name

TARGET = "_target_"


def is_path(name: str) -> bool:
    """Whether a name is a user's `module.Class`, and no built-in's."""
    return bool(set(name) & set(".:"))


def load_object(key: str, path: str) -> Any:
    try:
        return resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"{key}: cannot load '{path}': {error}") from error


def load_class(key: str, path: str, base: type) -> Any:
    plugin = load_object(key, path)
    if not (isinstance(plugin, type) and issubclass(plugin, base)):
        raise UserError(f"{key}: '{path}' is not a subclass of {base.__name__}.")
    return plugin


def load_plugin(key: str, spec: Any, base: type) -> Callable[..., Any]:
    """The class that `spec` names, checked, with its settings bound."""
    settings = dict(spec) if isinstance(spec, dict) else {TARGET: spec}
    path = settings.pop(TARGET, None)
    if not isinstance(path, str):
        raise UserError(f"{key} must name a class: {key}=module.Class")
    plugin = load_class(key, path, base)
    parameters = inspect.signature(plugin).parameters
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
