"""A simulator's state as plain JSON, so that a resumed run goes on without repeating a step.

Gymnasium has no call for this. Its pure-Python environments and wrappers keep their state in
attributes that are numbers, arrays and random generators.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import is_dataclass
from os import PathLike
from typing import Any

import gymnasium as gym
import numpy as np

_LARGEST_ARRAY = 100_000


class _Opaque(Exception):
    """An attribute may hold state that cannot be written down."""


def take_snapshot(env: gym.Env) -> list[dict[str, Any]] | None:
    """Each wrapper's attributes, outermost first; or None if some state is out of reach."""
    try:
        return [
            {name: _encode(value) for name, value in vars(layer).items() if _is_state(name, value)}
            for layer in _layers(env)
        ]
    except _Opaque:
        return None


def restore_snapshot(env: gym.Env, snapshot: list[dict[str, Any]]) -> None:
    for layer, attributes in zip(_layers(env), snapshot, strict=True):
        for name, encoded in attributes.items():
            vars(layer)[name] = _decode(encoded)


def _layers(env: gym.Env) -> Iterator[gym.Env]:
    yield env
    if isinstance(env, gym.Wrapper):
        yield from _layers(env.env)


def _is_state(name: str, value: Any) -> bool:
    fixed = gym.Env | gym.Space | gym.envs.registration.EnvSpec | PathLike
    frozen = is_dataclass(value) and value.__dataclass_params__.frozen  # type: ignore[union-attr]
    settings = name in ("_saved_kwargs", "_ezpickle_args", "_ezpickle_kwargs", "metadata")
    return not (isinstance(value, fixed) or frozen or settings or callable(value))


def _encode(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind not in "biufUS" or value.size > _LARGEST_ARRAY:
            raise _Opaque
        kind = "array" if isinstance(value, np.ndarray) else "scalar"
        return {kind: [value.dtype.str, value.shape, value.tobytes().hex()]}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.random.Generator):
        return {"generator": _encode(value.bit_generator.state)}
    if type(value) is dict:
        return {"dict": [_encode(item) for item in value.items()]}
    if type(value) is deque:
        return {"deque": [value.maxlen, [_encode(item) for item in value]]}
    if type(value) in (list, tuple, set):
        return {type(value).__name__: [_encode(item) for item in value]}
    raise _Opaque


def _decode(encoded: Any) -> Any:
    if not isinstance(encoded, dict):
        return encoded
    ((kind, content),) = encoded.items()
    if kind in ("array", "scalar"):
        dtype, shape, data = content
        array = np.frombuffer(bytearray.fromhex(data), dtype).reshape(shape)
        return array if kind == "array" else array[()]
    if kind == "generator":
        state = _decode(content)
        bits = {"PCG64": np.random.PCG64, "MT19937": np.random.MT19937, "Philox": np.random.Philox}
        generator = np.random.Generator(bits[state["bit_generator"]]())
        generator.bit_generator.state = state
        return generator
    if kind == "deque":
        return deque(map(_decode, content[1]), content[0])
    return {"dict": dict, "list": list, "tuple": tuple, "set": set}[kind](map(_decode, content))
