"""A simulator's state as plain JSON, so that a resumed run goes on without repeating a step.

Gymnasium has no call for this, so the environment's attributes are walked. A snapshot is
restored onto a freshly made environment, which supplies what JSON cannot: open files, loggers,
functions, and anything large or foreign that has not changed. Each node is `[kind, ...]`.
An environment that has `save_state()` and `load_state(state)` is asked instead, and the wrappers
around it are walked.
"""

import csv
import enum
import hashlib
import inspect
import io
import logging
import pickle
import random
import sys
import threading
from collections import Counter, OrderedDict, defaultdict, deque
from datetime import datetime
from functools import partial
from os import PathLike
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import gymnasium as gym
import numpy as np
import torch

_LARGEST = 100_000  # elements; a larger table is expected to stay as it is
_IMMUTABLE_TYPE = 1 << 8  # CPython's Py_TPFLAGS_IMMUTABLETYPE
_SETTINGS = ("_saved_kwargs", "_ezpickle_args", "_ezpickle_kwargs", "metadata")
_STATELESS = (
    *(type, ModuleType, FunctionType, partial, PathLike, gym.envs.registration.EnvSpec),
    *(logging.Logger, logging.LoggerAdapter, logging.Handler, type(csv.writer(io.StringIO()))),
    *(type(threading.Lock()), type(threading.RLock())),
)
_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_BITS = {
    name: getattr(np.random, name) for name in ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")
}


class _OutOfReach(Exception):
    """Some state cannot be written down, or cannot be put back."""


def take_snapshot(env: gym.Env) -> list[Any] | None:
    """None if some of the state is out of reach."""
    if hasattr(env, "save_state"):
        return ["own", env.save_state()]
    try:
        return _Writer().write(env)
    except (_OutOfReach, RecursionError):
        return None


def restore_snapshot(env: gym.Env, snapshot: list[Any]) -> bool:
    """Onto a new environment that has been reset. After False, that one is not fit for use."""
    try:
        if snapshot[0] == "own" and hasattr(env, "load_state"):
            env.load_state(snapshot[1])
            return True
        return _Reader(env).read(snapshot, env) is env
    except (_OutOfReach, LookupError, TypeError, ValueError, AttributeError):
        return False


def _saves_itself(env: Any) -> bool:
    """A `save_state(path)`, or one with no `load_state`, is there for another purpose."""
    try:
        inspect.signature(env.save_state).bind()
        inspect.signature(env.load_state).bind(None)
    except (AttributeError, TypeError, ValueError):
        return False
    return True


def _name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _is_plain(kind: type) -> bool:
    """Whether an instance is its attributes and nothing more."""
    hooks = ("__reduce__", "__reduce_ex__", "__getstate__")
    ordinary = all(getattr(kind, hook) is getattr(object, hook) for hook in hooks)
    # A type written in C, such as a generator, has state that no attribute shows.
    in_python = kind.__new__ is object.__new__ and not kind.__flags__ & _IMMUTABLE_TYPE
    return issubclass(kind, gym.Env | torch.nn.Module) or (ordinary and in_python)


def _attributes(value: Any) -> dict[str, Any]:
    state: Any = vars(value) if isinstance(value, gym.Env) else object.__getstate__(value)
    parts = state if isinstance(state, tuple) else (state,)  # __dict__, and __slots__
    return {k: v for part in parts for k, v in (part or {}).items() if k not in _SETTINGS}


def _digest(value: Any) -> str:
    try:
        value = value.numpy(force=True) if isinstance(value, torch.Tensor) else value
        return hashlib.sha256(pickle.dumps(value)).hexdigest()
    except Exception as error:  # a foreign object may refuse in any way it likes
        raise _OutOfReach from error


class _Writer:
    def __init__(self) -> None:
        # Holding each object keeps its id from being reused.
        self._met: dict[int, tuple[int, Any]] = {}

    def write(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, np.generic) and value.dtype.kind in "biufcUSM":
            return ["scalar", value.dtype.str, value.tobytes().hex()]
        if type(value) in (tuple, frozenset) and len(value) <= _LARGEST:
            return self._content(value)
        if id(value) in self._met:
            return ["same", self._met[id(value)][0]]
        number = len(self._met)
        self._met[id(value)] = number, value
        return ["first", number, self._content(value)]

    def _content(self, value: Any) -> list[Any]:
        kind, write = type(value), self.write
        if isinstance(value, _STATELESS):
            return ["kept", getattr(value, "__qualname__", None)]
        if isinstance(value, io.IOBase):
            # What is written to a file cannot come back; where reading has got to is state.
            if not value.closed and value.readable():
                raise _OutOfReach
            return ["kept", None]
        if isinstance(value, MethodType | BuiltinFunctionType):
            if isinstance(value.__self__, ModuleType | type | None):
                return ["kept", value.__qualname__]
            return ["method", write(value.__self__), value.__name__]
        if isinstance(value, gym.Env) and _saves_itself(value):
            hooked: Any = value
            return ["saved", write(hooked.save_state()), write(value.unwrapped._np_random)]
        if kind is bytes and len(value) <= 100 * _LARGEST:
            return ["bytes", value.hex()]
        if isinstance(value, gym.Space):
            return ["space", write(value._np_random)]
        if isinstance(value, np.random.Generator):
            return ["generator", write(value.bit_generator.state)]
        if isinstance(value, np.random.RandomState):
            return ["random_state", write(value.get_state(legacy=False))]
        if kind is random.Random:
            return ["random", write(value.getstate())]
        if kind is np.ndarray and value.dtype.kind in "biufcUSMm" and value.size <= _LARGEST:
            return self._array(value)
        if kind is datetime and value.tzinfo is None:
            return ["datetime", value.isoformat()]
        if isinstance(value, enum.Enum):
            return ["member", _name(kind), value.name]
        if isinstance(value, tuple) and hasattr(kind, "_make"):
            return ["record", _name(kind), list(map(write, value))]
        if kind in (dict, defaultdict, OrderedDict, Counter) and len(value) <= _LARGEST:
            return ["dict", _name(kind), [[write(k), write(v)] for k, v in value.items()]]
        if kind is deque and len(value) <= _LARGEST:
            return ["deque", value.maxlen, list(map(write, value))]
        if kind in _COLLECTIONS.values() and len(value) <= _LARGEST:
            items = sorted(value, key=repr) if kind in (set, frozenset) else value
            return [kind.__name__, list(map(write, items))]
        if _is_plain(kind):
            return ["object", _name(kind), {k: write(v) for k, v in _attributes(value).items()}]
        return ["unchanged", _digest(value)]

    def _array(self, array: np.ndarray) -> list[Any]:
        base, layout = array.base, [array.dtype.str, array.shape]
        if type(base) is np.ndarray and base.flags.c_contiguous and base.size <= _LARGEST:
            offset = array.ctypes.data - base.ctypes.data
            return ["view", self.write(base), *layout, offset, array.strides]
        return ["array", *layout, array.tobytes().hex()]


class _Reader:
    """Imports nothing: it builds only plain classes that the environment's own modules name."""

    def __init__(self, env: gym.Env) -> None:
        self._met: dict[int, Any] = {}
        self._reused: dict[int, Any] = {}
        self._classes: dict[str, type] = {}
        self._learned: set[type] = set()
        self._learn(type(env.unwrapped))

    def read(self, node: Any, fresh: Any, number: int = -1) -> Any:
        """The value of `node`. `fresh` is what the new environment has in the same place."""
        if not isinstance(node, list):
            return node
        match node:
            case ["first", number, content]:
                self._met[number] = self.read(content, fresh, number)
                return self._met[number]
            case ["same", number]:
                return self._met[number]
            case ["kept", name] if name in (None, getattr(fresh, "__qualname__", None)):
                return fresh
            case ["unchanged", digest] if _digest(fresh) == digest:
                return fresh
            case ["object", name, attributes]:
                return self._object(self._class(name, fresh), attributes, fresh, number)
            case ["saved", state, generator] if isinstance(fresh, gym.Env):
                self._met[number] = fresh
                self._load(fresh, state)
                fresh.unwrapped._np_random = self.read(generator, None)
                return fresh
            case ["method", owner, name]:
                found = getattr(self.read(owner, getattr(fresh, "__self__", None)), name)
                # Any other attribute could lead a journal from elsewhere to `exec`.
                same = callable(fresh) and name == getattr(fresh, "__name__", None)
                if not name.startswith("__") and (same or isinstance(found, MethodType)):
                    return found
            case ["space", generator] if isinstance(fresh, gym.Space):
                fresh._np_random = self.read(generator, None)
                return fresh
            case ["member", name, member] if issubclass(
                kind := self._class(name, fresh), enum.Enum
            ):
                return kind[member]
            case ["record", name, items] if issubclass(kind := self._class(name, fresh), tuple):
                return kind._make(self._items(items, fresh))  # type: ignore[attr-defined]
            case ["dict", name, pairs]:
                return self._dict(name, pairs, fresh, number)
            case ["deque", longest, items]:
                return deque(self._items(items, fresh), longest)
            case [name, items] if name in _COLLECTIONS:
                return _COLLECTIONS[name](self._items(items, fresh))
        return self._numbers(node)

    def _load(self, env: Any, state: Any) -> None:
        env.load_state(self.read(state, env.save_state()))

    def _numbers(self, node: list[Any]) -> Any:
        match node:
            case ["bytes", data]:
                return bytes.fromhex(data)
            case ["scalar", dtype, data]:
                return np.frombuffer(bytes.fromhex(data), dtype)[0]
            case ["array", dtype, shape, data]:
                return np.frombuffer(bytes.fromhex(data), dtype).reshape(shape).copy()
            case ["view", base, dtype, shape, offset, strides] if not np.dtype(dtype).hasobject:
                return np.ndarray(shape, dtype, self.read(base, None), offset, strides)
            case ["datetime", text]:
                return datetime.fromisoformat(text)
            case ["generator" | "random_state" as kind, content]:
                state = self.read(content, None)
                bits = _BITS[state["bit_generator"]]()
                if kind == "generator":
                    bits.state = state
                    return np.random.Generator(bits)
                legacy = np.random.RandomState(bits)
                legacy.set_state(state)
                return legacy
            case ["random", content]:
                generator = random.Random()
                generator.setstate(self.read(content, None))
                return generator
        raise _OutOfReach

    def _items(self, items: list[Any], fresh: Any) -> list[Any]:
        theirs = dict(enumerate(fresh)) if isinstance(fresh, list | tuple | deque) else {}
        return [self.read(item, theirs.get(index)) for index, item in enumerate(items)]

    def _dict(self, name: str, pairs: list[Any], fresh: Any, number: int) -> dict[Any, Any]:
        theirs = fresh if isinstance(fresh, dict) else {}
        if name not in (_name(dict), _name(type(theirs))):
            raise _OutOfReach
        # A copy keeps a defaultdict's factory.
        self._met[number] = mapping = {} if name == _name(dict) else theirs.copy()
        mapping.clear()
        for key, value in pairs:
            key = self.read(key, None)
            mapping[key] = self.read(value, theirs.get(key))
        return mapping

    def _object(self, kind: type, attributes: dict[str, Any], fresh: Any, number: int) -> Any:
        if not _is_plain(kind):
            raise _OutOfReach
        theirs = _attributes(fresh) if type(fresh) is kind else {}
        # A frozen one may be a module's constant. Others are kept, since closures refer to them.
        frozen = getattr(getattr(kind, "__dataclass_params__", None), "frozen", False)
        reuse = type(fresh) is kind and not frozen and id(fresh) not in self._reused
        self._met[number] = value = fresh if reuse else object.__new__(kind)
        self._reused[id(value)] = value
        for name, node in attributes.items():
            object.__setattr__(value, name, self.read(node, theirs.get(name)))
        for name in theirs.keys() - attributes.keys() if reuse else ():
            object.__delattr__(value, name)
        return value

    def _class(self, name: str, fresh: Any) -> type:
        if _name(type(fresh)) == name:
            self._learn(type(fresh))
        return self._classes[name]

    def _learn(self, kind: type) -> None:
        if kind not in self._learned:
            self._learned.add(kind)
            named = getattr(sys.modules.get(kind.__module__), "__dict__", {}).values()
            self._classes |= {_name(c): c for c in (kind, *named) if isinstance(c, type)}
