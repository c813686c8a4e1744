"""The small files that a report is drawn from: the plan, and one file for each run.

They hold no path of the machine, so that they can be committed.
"""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from pgo2_lightning.errors import UserError
from pgo2_lightning.files import read_json, write_json

FORMAT = 1
DONE, UNSUITED, FAILED, MISSING = "done", "unsuited", "failed", "missing"
CONTROLLERS = ""  # in a method's place: the task's own policies, which need no training

Measures = dict[str, dict[str, Any]]  # `return` and `score`, for each set of starts
_WRONG_SHAPE = (KeyError, TypeError, ValueError, AttributeError)


class Cell(NamedTuple):
    task: str
    method: str
    seed: int
    budget: int = 0
    control: bool = False

    @property
    def stage(self) -> str:
        """Its name among the cells of one run."""
        return f"m{self.budget}{'-control' * self.control}"

    def __str__(self) -> str:
        what = f"{self.method} M={self.budget}" if self.method else "controllers"
        return f"{self.task} seed {self.seed}: {what}{' control' * self.control}"


class Method(NamedTuple):
    as_trained: bool  # in figures 3 and 4 it makes no queries
    ablation: bool


@dataclass(frozen=True)
class Record:
    """What became of a cell."""

    status: str
    fingerprint: str = ""  # of its settings, its data and a user's classes
    code: str = ""  # of this package's source
    reason: str = ""  # why it failed or does not apply, or the verdict on its update
    log: str = ""  # a failure's, within the folder of runs
    starts: Measures = field(default_factory=dict)
    updates: int = 0  # of this phase alone, as are the seconds
    cpu_seconds: float = 0.0
    queries: int = 0
    accepted: bool | None = None
    curve: list[dict[str, Any]] = field(default_factory=list)  # `step`, `starts`, before the end
    controllers: dict[str, Measures] = field(default_factory=dict)
    visits: dict[str, Any] | None = None  # on the grid world
    platform: str = ""


@dataclass(frozen=True)
class Plan:
    """The cells last asked for. A record belongs in the report only if it matches."""

    note: str
    methods: dict[str, Method]
    code: str | None  # None if any version's results will do
    fingerprints: dict[Cell, str]

    def accepts(self, cell: Cell, record: Record) -> bool:
        return record.fingerprint == self.fingerprints[cell] and self.code in (None, record.code)


class Store:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.plan = path / "benchmark.json"
        self.report = path / "report"

    @contextmanager
    def claimed(self, plan: Plan, runs: Path) -> Iterator[None]:
        """The lock lies among the runs, so that this folder holds only what is worth keeping."""
        runs.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(runs / f".{slug(self.path.resolve().name)}.lock").acquire(timeout=0)
        except Timeout as error:
            raise UserError(f"Another benchmark is still working on {self.path}.") from error
        with lock:
            self.write_plan(plan)
            yield

    def write_plan(self, plan: Plan) -> None:
        cells: dict[str, Any] = {}
        for cell, fingerprint in plan.fingerprints.items():
            seeds = cells.setdefault(cell.task, {}).setdefault(cell.method, {})
            seeds.setdefault(cell.seed, {})[cell.stage] = fingerprint
        methods = {label: method._asdict() for label, method in plan.methods.items()}
        content = vars(plan) | {"methods": methods, "fingerprints": cells}
        write_json(self.plan, {"format": FORMAT} | content)

    def read_plan(self) -> Plan:
        if not self.plan.is_file():
            raise UserError(f"{self.path} holds no benchmark: it has no {self.plan.name}.")
        content = read_json(self.plan, FORMAT)
        try:
            methods = {label: Method(**method) for label, method in content["methods"].items()}
            cells = dict(_cells(content["fingerprints"]))
            return Plan(content["note"], methods, content["code"], cells)
        except _WRONG_SHAPE as error:
            raise UserError(f"{self.plan} is damaged: {error!r}") from error

    def current(self, plan: Plan) -> dict[Cell, Record]:
        """A record for each of the plan's cells. A stale one counts as missing."""
        paths = {cell: self._file(cell) for cell in plan.fingerprints}
        runs = {path: self._read(path) for path in set(paths.values())}
        found = {cell: runs[path].get(cell.stage, Record(MISSING)) for cell, path in paths.items()}
        return {c: r if plan.accepts(c, r) else Record(MISSING) for c, r in found.items()}

    def write(self, cell: Cell, record: Record) -> None:
        """One process at a time works on a run, so its file needs no lock."""
        path = self._file(cell)
        records = self._read(path) | {cell.stage: record}
        order = sorted(records, key=lambda stage: (len(stage), stage))
        names = {"task": cell.task, "method": cell.method, "seed": cell.seed}
        cells = {stage: _stated(records[stage]) for stage in order}
        write_json(path, {"format": FORMAT, **names, "cells": cells})

    def _file(self, cell: Cell) -> Path:
        method = f"{slug(cell.method)}.seed" if cell.method else "controllers"
        return self.path / "results" / slug(cell.task) / f"{method}-{cell.seed}.json"

    def _read(self, path: Path) -> dict[str, Record]:
        if not path.exists():
            return {}
        content = read_json(path, FORMAT)
        try:
            return {stage: Record(**entry) for stage, entry in content["cells"].items()}
        except _WRONG_SHAPE as error:
            raise UserError(f"{path} is damaged: {error!r}") from error


def _stated(record: Record) -> dict[str, Any]:
    """Its fields, less those at their defaults."""
    blank = asdict(Record(""))
    return {name: value for name, value in asdict(record).items() if value != blank[name]}


def slug(label: str) -> str:
    """A file name that no other label has, even where names ignore case."""
    plain = re.sub(r"[^a-z0-9_]+", "-", label.lower()).strip("-")[:40]
    if re.fullmatch(r"[a-z0-9_]{1,40}", label):
        return label
    return f"{plain}-{hashlib.sha256(label.encode()).hexdigest()[:8]}".lstrip("-")


def _cells(tree: dict[str, Any]) -> Iterator[tuple[Cell, str]]:
    for task, methods in tree.items():
        for method, seeds in methods.items():
            for seed, stages in seeds.items():
                for stage, fingerprint in stages.items():
                    budget, _, control = stage.removeprefix("m").partition("-")
                    yield Cell(task, method, int(seed), int(budget), bool(control)), fingerprint
