"""Digests of all that a result depends on, so that a stale one is never reused."""

import ast
import hashlib
import json
import os
import re
import site
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pgo2_lightning.data.catalogue import find_dataset
from pgo2_lightning.runs.config import Config

_PACKAGE = Path(__file__).parents[1]
# Neither these keys nor these files change what a cell learns or scores.
_IDLE_SECTIONS = ("resume", "run", "report", "trainer")
_IDLE_FILES = re.compile(
    r"cli/.*|benchmark/(?!inheriting|measuring|visits).*|evaluation/(statistics|plot_\w+)\.py"
    r"|.*\.pyc|(.*/)?\..*"
)
_CLASS_PATH = re.compile(r"([A-Za-z_]\w*)[.:][\w.:/-]+")


def package_digest() -> str:
    files = {path.relative_to(_PACKAGE).as_posix(): path for path in _PACKAGE.rglob("*.*")}
    kept = [name for name in sorted(files) if not _IDLE_FILES.fullmatch(name)]
    return _of_files(files[name] for name in kept if files[name].is_file())


class Fingerprints:
    """Reads each data file and each module once."""

    def __init__(self) -> None:
        self._data: dict[str, str] = {}
        self._modules: dict[str, str] = {}

    def of(self, config: Config) -> str:
        tree = {name: part for name, part in asdict(config).items() if name not in _IDLE_SECTIONS}
        data = tree.pop("data")
        del tree["offline"]["from_run"]
        named = {match[1] for text in _texts(tree) if (match := _CLASS_PATH.fullmatch(text))}
        for name in named - self._modules.keys():
            self._modules[name] = _of_files(_sources(name))
        if (path := data["path"]) is not None:
            if path not in self._data:
                self._data[path] = _of_files(_data_files(path))
            data["path"] = self._data[path]
        files = sorted(filter(os.path.isfile, _texts(tree)))  # as in task.env_kwargs
        for path in set(files) - self._data.keys():
            self._data[path] = _of_files([Path(path)])
        modules = {name: self._modules[name] for name in named}
        content = [tree, data, modules, [self._data[path] for path in files]]
        return _digest(json.dumps(content, sort_keys=True, default=str).encode())


def _data_files(name: str) -> list[Path]:
    path = Path(name).expanduser()
    path = path if path.exists() else find_dataset(name)
    return sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]


def _texts(tree: Any) -> Iterator[str]:
    if isinstance(tree, str):
        yield tree
    elif isinstance(tree, dict | list):
        for part in tree.values() if isinstance(tree, dict) else tree:
            yield from _texts(part)


def _sources(top: str) -> list[Path]:
    """A module's or a package's files, and those of what it imports from outside site-packages."""
    found, waiting = {top: _files_of(top)}, [top]
    while waiting:
        for path in found[waiting.pop()]:
            for name in set() if _installed(path) else _imports(path) - found.keys():
                found[name] = [file for file in _files_of(name) if not _installed(file)]
                waiting.append(name)
    return [path for name in sorted(found) for path in found[name]]


def _files_of(top: str) -> list[Path]:
    spec = None
    with suppress(ValueError):  # as for __main__
        spec = None if top == _PACKAGE.name else find_spec(top)
    if spec is None:
        return []
    if spec.submodule_search_locations is not None:
        folders = map(Path, spec.submodule_search_locations)
        return sorted(path for folder in folders for path in folder.rglob("*.py"))
    return [Path(spec.origin)] if spec.origin and spec.has_location else []


def _installed(path: Path) -> bool:
    homes = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
    return any(path.is_relative_to(home) for home in homes)


def _imports(path: Path) -> set[str]:
    names: list[str] = []
    with suppress(SyntaxError, ValueError):  # importing it will say more
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names.append(node.module)
    return {name.partition(".")[0] for name in names}


def _of_files(paths: Iterable[Path]) -> str:
    parts = []
    for path in paths:
        with path.open("rb") as file:
            parts.append(hashlib.file_digest(file, "sha256").digest())
    return _digest(b"".join(parts))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
