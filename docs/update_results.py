"""Redraw the tables and the picture of results.md from benchmarks/results/plants.json."""

import json
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "benchmarks"))
from plant_cases import CASES, OTHERS  # noqa: E402

PAGE, PICTURE = ROOT / "docs" / "results.md", ROOT / "docs" / "pictures" / "plants.png"
CELLS = json.loads((ROOT / "benchmarks" / "results" / "plants.json").read_text(encoding="utf-8"))
BUDGETS = "0", "20", "50", "100"


def each(row: str, budget: str, key: str = "return") -> list[Any]:
    seeds = sorted(CELLS[row], key=int)
    return [CELLS[row][seed][budget][key] for seed in seeds if budget in CELLS[row][seed]]


def shown(values: Iterable[float], digits: int = 0) -> str:
    return ", ".join(f"{value:.{digits}f}".replace("-", "−") for value in values)


def table(*rows: Iterable[str]) -> str:
    header, *body = (list(row) for row in rows)
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *body))


def returns() -> str:
    rows = []
    for name, case in CASES.items():
        mean = np.mean(each(name, "100" if case.asks else "0"))
        verdict = shown([case.target]) + (": met" if mean >= case.target else ": **missed**")
        rows.append([name, *(shown(each(name, m)) for m in BUDGETS), shown([mean]), verdict])
    return table(["Case", *(f"M = {m}" for m in BUDGETS), "Mean", "Target"], *rows)


def conduct() -> str:
    rows = []
    for name, case in CASES.items():
        if case.asks:
            gains = np.array([each(name, m) for m in BUDGETS[1:]]) - each(name, "0")
            share = f"{gains[0].sum() / gains[-1].sum():.0%}" if gains[-1].sum() > 0 else ""
            told = [said == case.changed for m in BUDGETS[1:] for said in each(name, m, "changed")]
            least = shown([100 * gains.min() / case.span]) + "%"
            cost = shown(each(name, "100", "cost"))
            found = " ".join(each(name, "100", "findings")[0][:1])
            rows.append([name, share, least, f"{sum(told)} of {len(told)}", cost, found])
    header = "Case", "Gain at 20, of that at 100", "Least gain, of the span", "`changed` right"
    return table([*header, "Cost of 100", "First finding, on the first seed"], *rows)


def others() -> str:
    names = [name for name, case in OTHERS.items() if case.asks]
    rows = [
        [name, *(shown(each(name, m), 1) for m in BUDGETS), each(name, "100", "findings")[0][0]]
        for name in names
    ]
    return table(["Case", *(f"M = {m}" for m in BUDGETS), "First finding"], *rows)


def pseudometric() -> str:
    ways = "pseudometric-queries", "pseudometric-distance"
    names = [name for name in CASES if f"{name}: {ways[0]}" in CELLS]
    rows = [
        [name, *(shown(each(row, "20")[:1], 1) for row in (name, *(f"{name}: {w}" for w in ways)))]
        for name in names
    ]
    return table(["Case", "Default", "As the source of queries", "As the distance"], *rows)


def times() -> str:
    asked = [name for name, case in CASES.items() if case.asks]
    rows = []
    for command, digits in (("ask", 2), ("adapt", 0)):
        seconds = [s for n in asked for m in BUDGETS[1:] for s in each(n, m, f"{command}_seconds")]
        rows.append([f"`{command}`", *(shown([f(seconds)], digits) for f in (np.median, max))])
    return table(["CPU seconds", "Median", "Most"], *rows)


def pendulum() -> str:
    return shown(each("pendulum", "0")) + "\n"


def updated(page: str) -> str:
    """Each part stands between `<!-- NAME -->` and `<!-- end -->`."""
    makers = {f.__name__: f for f in (returns, conduct, others, pseudometric, times, pendulum)}
    pattern = re.compile(r"(<!-- (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
    return pattern.sub(lambda match: match[1] + makers[match[2]]() + match[3], page)


def draw() -> None:
    figure = Figure(figsize=(10, 7.5), layout="constrained")
    asked = {name: case for name, case in CASES.items() if case.asks}
    for axes, (name, case) in zip(figure.subplots(3, 3).flat, asked.items(), strict=True):
        budgets, values = [*map(int, BUDGETS)], np.array([each(name, m) for m in BUDGETS])
        axes.plot(budgets, values, ".", color="0.6")
        axes.plot(budgets, values.mean(1), "o-", label="mean of the seeds (grey)")
        axes.axhline(case.target, color="C1", linestyle=":", label="target")
        axes.set(title=name, xticks=budgets)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2)
    figure.supxlabel("queries, M")
    figure.supylabel("return")
    figure.savefig(PICTURE, dpi=90)


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
    draw()
