"""A benchmark's results as one table, and the samples that a report is made of."""

import json
from functools import cache

import numpy as np
import pandas as pd

from pgo2_lightning.benchmark.records import DONE, FAILED, MISSING, UNSUITED, Store
from pgo2_lightning.evaluation.statistics import Summary, summarise

# A row's role. In the paper's figures 3 and 4, a method that acts as trained makes no queries.
ONLINE, AS_TRAINED, ABLATION, CONTROLLER = "online", "as trained", "ablation", "controller"
CLIMBING, FLAT, UNKNOWN = "climbing", "flat", "too few points"
CELL = ["task", "method", "seed", "budget", "control"]
_COLUMNS = [
    *(*CELL, "status", "starts", "return", "score", "queries", "accepted", "updates"),
    *("cpu_seconds", "role", "reason", "log", "code", "platform", "curve", "visits"),
]
_UNITS = "return", "score"
_FIGURE_3_BUDGET = 60
_LEAST_CLIMB = 0.02  # of the distance from random to expert; without scores, of the curve's range


def cell_table(store: Store) -> pd.DataFrame:
    """A row for each cell and set of starts. `curve` is JSON, a list of [step, return, score]."""
    plan, rows = store.read_plan(), []
    roles = {
        label: ABLATION if method.ablation else AS_TRAINED if method.as_trained else ONLINE
        for label, method in plan.methods.items()
    }
    for cell, record in store.current(plan).items():
        shared = cell._asdict() | vars(record) | {"role": roles.get(cell.method, CONTROLLER)}
        named = {f"{name} (controller)": found for name, found in record.controllers.items()}
        for method, measures in (named or {cell.method or "controllers": record.starts}).items():
            for place, (starts, metrics) in enumerate((measures or {"": {}}).items()):
                curve = [[p["step"], *map(p["starts"][starts].get, _UNITS)] for p in record.curve]
                visits = json.dumps(record.visits) if record.visits and not place else ""
                own = {"method": method, "starts": starts, "visits": visits}
                rows.append(shared | metrics | own | {"curve": json.dumps(curve) if curve else ""})
    kinds = {"control": "int64", "accepted": "Int64", "return": "float64", "score": "float64"}
    return pd.DataFrame(rows, columns=_COLUMNS).astype(kinds)


def mean_of(sample: pd.Series) -> Summary:
    return summarise(np.mean, [sample.to_numpy()])


class Results:
    """Wherever `starts` is left out, it is the task's first set: the unseen starts."""

    def __init__(self, cells: pd.DataFrame) -> None:
        self.cells = cells
        self.tasks = list(cells["task"].unique())
        self.roles = dict(zip(cells["method"], cells["role"], strict=True))
        self.methods = self.with_role(ONLINE, AS_TRAINED)
        self.seeds = sorted(set(cells["seed"]))
        self.budgets = sorted(set(cells["budget"]))  # from 0
        self.has_control = bool(cells["control"].any())
        self.largest = self.budgets[-1]
        self.middle = min(self.budgets[1:] or [0], key=lambda m: (abs(m - _FIGURE_3_BUDGET), -m))
        done = cells[cells["status"] == DONE].set_index("seed")
        learned = done[done["role"] != CONTROLLER]
        own = {task: learned[learned["task"] == task] for task in self.tasks}
        self.sets = {task: list(rows["starts"].unique()) for task, rows in own.items()}
        self.measured = [task for task in self.tasks if self.sets[task]]
        self.units = {t: "return" if rows["score"].hasnans else "score" for t, rows in own.items()}
        self.asking = set(done.loc[done["queries"] > 0, ["task", "method"]].itertuples(index=False))
        stage = ["task", "method", "budget", "control"]
        self._done, self._none = dict(iter(done.groupby([*stage, "starts"]))), done[:0]
        self._statuses = cells.groupby(stage)["status"].agg(set).to_dict()
        self.trend = cache(self._trend)

    def with_role(self, *roles: str) -> list[str]:
        return [label for label, role in self.roles.items() if role in roles]

    def budget_as_trained(self, method: str) -> int:
        """In figure 3, where the offline baselines make no queries."""
        return 0 if self.roles[method] == AS_TRAINED else self.middle

    def done(
        self, task: str, method: str, budget: int, control: bool = False, starts: str = ""
    ) -> pd.DataFrame:
        """The rows that have a result, by seed."""
        starts = starts or next(iter(self.sets[task]), "")
        return self._done.get((task, method, budget, control, starts), self._none)

    def sample(
        self, task: str, method: str, budget: int, control: bool = False, starts: str = ""
    ) -> pd.Series:
        """Scores by seed, or returns where the task has no scores."""
        return self.done(task, method, budget, control, starts)[self.units[task]].dropna()

    def lack(self, task: str, method: str, budget: int, control: bool = False) -> str:
        """Why some seeds have no result."""
        statuses = self._statuses.get((task, method, budget, control), ())
        return next((status for status in (FAILED, MISSING, UNSUITED) if status in statuses), "")

    def curve(self, task: str, method: str, starts: str = "") -> pd.DataFrame:
        """A row for each offline update that was evaluated, and a column for each seed."""
        unit, seeds = self.units[task], {}
        for seed, row in self.done(task, method, 0, starts=starts).iterrows():
            points = json.loads(row["curve"] or "[]")
            seeds[seed] = {step: s if unit == "score" else total for step, total, s in points}
            seeds[seed][row["updates"]] = row[unit]
        return pd.DataFrame(seeds).sort_index()

    def mark(self, method: str, *tasks: str) -> str:
        trends = {self.trend(task, method) for task in tasks}
        return "†" * (CLIMBING in trends) + "‡" * (UNKNOWN in trends)

    def _trend(self, task: str, method: str) -> str:
        """Climbing if the last quarter of training beats the quarter before it, on average over
        the sets of starts, by more than 2 points and more than the standard error over seeds.
        """
        if self.done(task, method, 0).empty:
            return ""
        curves = pd.concat(self.curve(task, method, starts) for starts in self.sets[task])
        levels = curves.groupby(level=0).mean()
        ends = self.done(task, method, 0)["updates"].clip(lower=1)
        shares = np.divide.outer(levels.index.to_numpy(), ends.to_numpy())
        earlier = levels.where((shares > 0.5) & (shares <= 0.75)).mean()
        if earlier.hasnans:
            return UNKNOWN
        gains = levels.where(shares > 0.75).mean() - earlier
        span = 100 if self.units[task] == "score" else (levels.max() - levels.min()).mean()
        noise = gains.std() / np.sqrt(len(gains)) if len(gains) > 1 else 0.0
        return CLIMBING if gains.mean() > max(_LEAST_CLIMB * span, noise) else FLAT
