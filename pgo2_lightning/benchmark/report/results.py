"""The records of one plan, as the samples that tables and figures are made of."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from pgo2_lightning.benchmark.records import (
    CONTROLLERS,
    DONE,
    FAILED,
    MISSING,
    UNSUITED,
    Cell,
    Measures,
    Plan,
    Record,
    Store,
)
from pgo2_lightning.evaluation import statistics

CLIMBING, FLAT, UNKNOWN = "climbing", "flat", "too few points"
_FIGURE_3_BUDGET = 60
_LEAST_CLIMB = 0.02  # of the distance from random to expert; without scores, of the curve's range


@dataclass(frozen=True)
class Sample:
    """One figure for each seed that has it."""

    by_seed: dict[int, float]
    lack: str = ""  # why the other seeds have none

    @property
    def values(self) -> np.ndarray:
        return np.array(list(self.by_seed.values()))

    def summary(self) -> statistics.Summary:
        return statistics.summarise(statistics.mean, [self.values])

    def __bool__(self) -> bool:
        return bool(self.by_seed)

    def __sub__(self, other: "Sample") -> "Sample":
        """Seed by seed, since a seed fixes the log and the starts."""
        shared = [seed for seed in self.by_seed if seed in other.by_seed]
        differences = {seed: self.by_seed[seed] - other.by_seed[seed] for seed in shared}
        return Sample(differences, self.lack or other.lack)


class Results:
    """Wherever `starts` is left out, it is the task's first set: the unseen starts."""

    def __init__(self, plan: Plan, records: dict[Cell, Record]) -> None:
        self.plan, self.records = plan, records
        self.tasks = list(dict.fromkeys(cell.task for cell in records))
        self.methods = [label for label, method in plan.methods.items() if not method.ablation]
        self.ablations = [label for label, method in plan.methods.items() if method.ablation]
        self.seeds = sorted({cell.seed for cell in records})
        self.budgets = sorted({cell.budget for cell in records})  # from 0
        self.has_control = any(cell.control for cell in records)
        self.largest = self.budgets[-1]
        self.middle = min(self.budgets[1:] or [0], key=lambda m: (abs(m - _FIGURE_3_BUDGET), -m))
        self.sets: dict[str, list[str]] = {task: [] for task in self.tasks}
        self.units = dict.fromkeys(self.tasks, "score")
        for cell, record in records.items():
            known = self.sets[cell.task]
            known += [name for name in record.starts if name not in known]
            if any(figures["score"] is None for figures in record.starts.values()):
                self.units[cell.task] = "return"

    @classmethod
    def read(cls, store: Store) -> "Results":
        plan = store.read_plan()
        return cls(plan, store.current(plan))

    @property
    def measured(self) -> list[str]:
        return [task for task in self.tasks if self.sets[task]]

    def budget_as_trained(self, method: str) -> int:
        """In figure 3, where the offline baselines make no queries."""
        return 0 if self.plan.methods[method].as_trained else self.middle

    def done(self, task: str, method: str, budget: int, control: bool = False) -> dict[int, Record]:
        found = self._by_seed(task, method, budget, control)
        return {seed: record for seed, record in found.items() if record.status == DONE}

    def asks(self, task: str, method: str) -> bool:
        return any(r.queries for m in self.budgets for r in self.done(task, method, m).values())

    def sample(
        self, task: str, method: str, budget: int, control: bool = False, starts: str | None = None
    ) -> Sample:
        found = self._by_seed(task, method, budget, control)
        statuses = {record.status for record in found.values()}
        lack = next((status for status in (FAILED, MISSING, UNSUITED) if status in statuses), "")
        return Sample(self._pick(task, {s: r.starts for s, r in found.items()}, starts), lack)

    def controllers(self, task: str, starts: str | None = None) -> dict[str, Sample]:
        done = self.done(task, CONTROLLERS, 0)
        return {
            name: Sample(
                self._pick(task, {s: r.controllers.get(name, {}) for s, r in done.items()}, starts)
            )
            for name in dict.fromkeys(name for r in done.values() for name in r.controllers)
        }

    def curve(self, task: str, method: str, starts: str | None = None) -> dict[int, Sample]:
        """By offline update. It ends on the final weights."""
        points: dict[int, dict[int, Measures]] = defaultdict(dict)
        for seed, record in self.done(task, method, 0).items():
            for point in [*record.curve, {"step": record.updates, "starts": record.starts}]:
                points[point["step"]][seed] = point["starts"]
        return {step: Sample(self._pick(task, points[step], starts)) for step in sorted(points)}

    def trend(self, task: str, method: str) -> str:
        """Climbing if the last quarter of training beats the quarter before it, on average over
        the sets of starts, by more than 2 points and more than the standard error over seeds.
        """
        unit, gains, ranges = self.units[task], [], []
        for record in self.done(task, method, 0).values():
            points = {point["step"]: point["starts"] for point in record.curve}
            points[record.updates] = record.starts
            shares = np.array(list(points)) / max(record.updates, 1)
            levels = np.array([np.mean([f[unit] for f in m.values()]) for m in points.values()])
            earlier = levels[(shares > 0.5) & (shares <= 0.75)]
            if not earlier.size:
                return UNKNOWN
            gains.append(levels[shares > 0.75].mean() - earlier.mean())
            ranges.append(100 if unit == "score" else np.ptp(levels))
        if not gains:
            return ""
        noise = np.std(gains, ddof=1) / np.sqrt(len(gains)) if len(gains) > 1 else 0.0
        least = max(_LEAST_CLIMB * float(np.mean(ranges)), float(noise))
        return CLIMBING if np.mean(gains) > least else FLAT

    def _by_seed(self, task: str, method: str, budget: int, control: bool) -> dict[int, Record]:
        cells = (Cell(task, method, seed, budget, control) for seed in self.seeds)
        return {cell.seed: self.records[cell] for cell in cells if cell in self.records}

    def _pick(self, task: str, found: dict[int, Measures], starts: str | None) -> dict[int, float]:
        name, unit = starts or next(iter(self.sets[task]), ""), self.units[task]
        figures = {seed: measures.get(name, {}).get(unit) for seed, measures in found.items()}
        return {seed: value for seed, value in figures.items() if value is not None}
