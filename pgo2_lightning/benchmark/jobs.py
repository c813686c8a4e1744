"""From a grid to the jobs that fill it. Cells whose configs are equal share one job."""

import math
import os
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path

from pgo2_lightning.algorithms.registry import entry_of
from pgo2_lightning.benchmark.fingerprints import Fingerprints, package_digest
from pgo2_lightning.benchmark.grid import Entry, Grid, Settings
from pgo2_lightning.benchmark.records import CONTROLLERS, Cell, Method, Plan, slug
from pgo2_lightning.errors import UserError
from pgo2_lightning.evaluation.config import ASKED_EPISODES
from pgo2_lightning.queries.config import OnlineConfig
from pgo2_lightning.runs.checks import check
from pgo2_lightning.runs.compose import compose
from pgo2_lightning.runs.config import Config

_MOST_CELLS = 50_000
_CURVE_POINTS = 8
# In the paper's figures 3 and 4 these act as trained.
_OFFLINE_ONLY = ("bc", "bcq", "bear", "cql", "ploff", "iql", "td3bc", "lspi", "vi_lcb", "q_lcb")
_SET_BY = {
    "task.name": "--tasks",
    "algo.name": "--methods",
    "seed": "--seeds",
    "online.queries": "--budgets",
    "online.control": "--no-control",
    "run.dir": "--out and --runs",
}
_FIXED = {"resume": False, "run.dir": None, "offline.from_run": None, "online.control": False}


@dataclass(eq=False)
class Job:
    """One process's work: a run's offline phase, one online phase, or a task's controllers."""

    config: Config
    folder: Path
    fingerprint: str
    code: str
    cells: list[Cell] = field(default_factory=list)
    dependents: list["Job"] = field(default_factory=list)  # online phases that start from it
    smaller: list[Path] = field(default_factory=list)  # the same phase at lower budgets

    @property
    def trains(self) -> bool:
        return self.cells[0].method != CONTROLLERS

    @property
    def asks(self) -> bool:
        return entry_of(self.config.algo).queries != "nothing"

    @property
    def log(self) -> Path:
        return self.folder.with_suffix(".log")


def lay_out(
    grid: Grid, overrides: Settings, conf: Path | None, runs: Path, any_code: bool
) -> tuple[Plan, list[Job]]:
    """The plan, and the jobs that wait for no other. The controllers lead: they make the logs.

    Every config is composed and checked here. Nothing is written.
    """
    budgets = [budget for budget in grid.budgets if budget]
    stages = list(product(budgets, (False, True) if grid.control else (False,)))
    if grid.ablations and not budgets:
        raise UserError("Ablations run at the largest budget, so they need one above 0.")
    each = len(grid.methods) * (1 + len(stages)) + 2 * len(grid.ablations) + 1
    if (count := each * len(grid.tasks) * len(grid.seeds)) > _MOST_CELLS:
        raise UserError(f"This grid has {count:,} cells; it may have up to {_MOST_CELLS:,}.")

    board, methods = _Board(runs), {}
    entries = {CONTROLLERS: Entry({})} | grid.methods | grid.ablations
    for task, (label, entry) in product(grid.tasks, entries.items()):
        if entry.only is not None and task not in entry.only:
            continue
        ablation = label in grid.ablations
        own = [next(iter(grid.methods.values())), entry] if ablation else [entry]
        try:
            config = _composed(_merged(grid, task, own, overrides), conf)
            for seed in grid.seeds:
                wanted = [(budgets[-1], False)] if ablation else stages if label else []
                board.add(Cell(task, label, seed), replace(config, seed=seed), wanted)
        except UserError as error:
            raise UserError(f"{label + ' on ' if label else ''}{task}: {error}") from error
        if label != CONTROLLERS:
            by_name = config.algo.name in _OFFLINE_ONLY
            as_trained = by_name if entry.as_trained is None else entry.as_trained
            methods[label] = Method(as_trained, ablation)
    plan = Plan(grid.note, methods, None if any_code else board.code, board.fingerprints)
    return plan, sorted(board.roots.values(), key=lambda job: job.trains)


class _Board:
    """A folder is named by its fingerprint, so a half-done run resumes only as it began."""

    def __init__(self, runs: Path) -> None:
        self.runs, self.code, self.digests = runs, package_digest(), Fingerprints()
        self.roots: dict[Path, Job] = {}
        self.online: dict[Path, Job] = {}
        self.fingerprints: dict[Cell, str] = {}

    def add(self, cell: Cell, config: Config, stages: list[tuple[int, bool]]) -> None:
        offline = replace(config, online=OnlineConfig(queries=0))
        name = slug(config.algo.name)
        if cell.method == CONTROLLERS:
            parts = {part: getattr(config, part) for part in ("seed", "task", "data", "evaluation")}
            offline, name = Config(**parts), "controllers"
        fingerprint = self.fingerprints[cell] = self.digests.of(offline)
        name += f"-{cell.seed}-{fingerprint[:12]}-{self.code[:8]}"
        home = self.runs / slug(config.task.name) / name
        root = self.roots.setdefault(home, Job(offline, home / cell.stage, fingerprint, self.code))
        root.cells.append(cell)
        smaller: dict[bool, list[Path]] = {False: [], True: []}
        for budget, control in stages:
            later = cell._replace(budget=budget, control=control)
            online = replace(config, online=replace(config.online, queries=budget, control=control))
            check(online)
            fingerprint = self.fingerprints[later] = self.digests.of(online)
            folder = home / f"{later.stage}-{fingerprint[:12]}"
            if folder not in self.online:
                online.offline = replace(online.offline, from_run=str(root.folder))
                job = Job(online, folder, fingerprint, self.code, smaller=[*smaller[control]])
                self.online[folder] = job
                root.dependents.append(job)
            self.online[folder].cells.append(later)
            smaller[control].append(folder)


def _merged(grid: Grid, task: str, methods: list[Entry], overrides: Settings) -> Settings:
    """Later layers win: the grid's, the task's, the method's, the pair's, the command line's."""
    layers = [(grid.settings, ""), (grid.tasks[task].settings, "task.name")]
    for method in methods:
        layers += [(method.settings, "algo.name"), (method.on_tasks.get(task, {}), "")]
    merged: Settings = {}
    for layer, own in [*layers, (overrides, "")]:
        for key in sorted((layer.keys() & (_SET_BY | _FIXED).keys()) - {own}):
            hint = f" See {_SET_BY[key]}." if key in _SET_BY else ""
            raise UserError(f"The benchmark sets {key} itself.{hint}")
        for key, value in layer.items():
            both = isinstance(value, dict) and isinstance(merged.get(key), dict)
            merged[key] = merged[key] | value if both else value
    return merged


def _composed(settings: Settings, conf: Path | None) -> Config:
    if conf is None and "experiment" in settings:
        raise UserError("experiment=NAME needs --conf FOLDER.")
    config = compose(settings | _FIXED, conf or Path(os.devnull))
    if config.trainer.devices * config.trainer.num_nodes > 1:
        raise UserError("Each cell takes one rank. Use --workers to run several cells at once.")
    if config.task.name == "custom" and config.task.env_id is None:
        raise UserError("Policies are compared by rollouts, so task=custom needs task.env_id.")
    if config.task.name == "custom":
        config.evaluation.episodes = config.evaluation.episodes or ASKED_EPISODES
    if "evaluation.every" not in settings:
        config.evaluation.every = math.ceil(config.offline.steps / _CURVE_POINTS)
    config.report.progress = False
    config.report.plots = config.report.plots and "report.plots" in settings
    return config
