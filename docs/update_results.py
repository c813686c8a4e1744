"""Redraw the tables and the picture of results.md from benchmarks/results/."""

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
CELLS, JOBS, INTERVALS = (
    json.loads((ROOT / "benchmarks" / "results" / f"{name}.json").read_text(encoding="utf-8"))
    for name in ("plants", "tank_job", "intervals")
)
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


def job(name: str) -> dict[str, list[dict[str, Any]]]:
    """Each case's cells, in order of seed."""
    named = {row.partition(":")[2]: cells for row, cells in JOBS.items() if row.startswith(name)}
    return {case: [cells[seed] for seed in sorted(cells)] for case, cells in named.items()}


def memory() -> str:
    rows, targets = [], {"tank": -150, "tank-fouled": -170, "tank-hotter": -220}
    for case, cells in job("with-memory").items():
        returns = [cell["return"] for cell in cells]
        verdict = shown([targets[case]]) + (
            ": met" if np.mean(returns) >= targets[case] else ": **missed**"
        )
        rows.append([case, shown(c["before"] for c in cells), shown(returns), verdict])
    return table(["Case", "M = 0", "M = 100", "Target"], *rows)


def limits() -> str:
    rows = []
    for case, cells in job("under-limits").items():
        for part in ("queries", "rollouts"):
            returns = shown(cell["return"] for cell in cells) if part == "rollouts" else ""
            moves, hottest = (
                shown((c[part][k] for c in cells), 2) for k in ("largest_move", "hottest")
            )
            over = ", ".join(f"{cell[part]['over']:.2%}" for cell in cells)
            rows.append([f"{case}, {part}", moves, over, hottest, returns])
    return table(["Case", "Largest move", "Steps over 72", "Hottest", "Return"], *rows)


def update() -> str:
    rows = [
        [
            case,
            *(shown(cell[key] for cell in cells) for key in ("before", "return")),
            ", ".join("yes" if cell["changed"] else "no" for cell in cells),
            shown(cell["seconds"] for cell in cells),
            " ".join(cells[0]["findings"]),
        ]
        for case, cells in job("next-month").items()
    ]
    return table(
        ["Month", "Before", "After", "`changed`", "CPU seconds", "Findings, on seed 0"], *rows
    )


def intervals() -> str:
    rows, every = [], list[Any]()

    def row(name: str, pairs: list[Any]) -> list[str]:
        given = [(held, width) for held, width in pairs if held is not None]
        held = f"{sum(held for held, _ in given)} of {len(given)}" if given else ""
        width = f"{np.median([width for _, width in given]):.2f}" if given else ""
        return [name, str(len(pairs)), str(len(pairs) - len(given)), held, width]

    for log, seeds in INTERVALS.items():
        pairs = []
        for cell in seeds.values():
            truths = [pair["truth"] for pair in cell.values() if pair["estimate"]]
            for pair in cell.values():
                if (ends := pair["estimate"]) is None:
                    pairs.append((None, None))
                else:
                    width = (ends["high"] - ends["low"]) / np.ptp(truths)
                    pairs.append((ends["low"] <= pair["truth"] <= ends["high"], width))
        rows.append(row(log, pairs))
        every += pairs
    header = ["Log", "Pairs", "No number", "Hold the truth", "Median width, of the gap"]
    return table(header, *rows, row("**All**", every))


def updated(page: str) -> str:
    """Each part stands between `<!-- NAME -->` and `<!-- end -->`."""
    parts = (
        returns,
        conduct,
        others,
        pseudometric,
        times,
        pendulum,
        memory,
        limits,
        update,
        intervals,
    )
    makers = {f.__name__: f for f in parts}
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
