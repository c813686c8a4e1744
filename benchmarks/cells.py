"""Running `pgo2` as a user would, and keeping each benchmark's table."""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock

from pgo2_lightning.files import replacing

RESULTS = Path(__file__).parent / "results"
Row = dict[str, Any]


def pgo2(*arguments: object) -> str:
    command = [sys.executable, "-m", "pgo2_lightning", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def train(folder: Path, *settings: object) -> dict[str, Any]:
    """Train, or finish what an earlier attempt began, and return results.json."""
    quiet = "report.progress=false", "report.plots=false", "evaluation.every=0"
    pgo2("train", f"run.dir={folder}", "resume=true", *quiet, *settings)
    return json.loads((folder / "results.json").read_text(encoding="utf-8"))


def command_line(
    description: str | None,
    seeds: list[int],
    tasks: Sequence[str] = (),
    variants: Collection[str] = (),
    usual_tasks: Sequence[str] = (),
    usual_variants: Sequence[str] = (),
) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seeds", type=int, nargs="+", default=seeds)
    if tasks:
        parser.add_argument("--tasks", nargs="+", choices=tasks, default=usual_tasks or tasks)
    if variants:
        parser.add_argument(
            "--variants", nargs="+", choices=variants, default=usual_variants or variants
        )
    parser.add_argument("--work", type=Path, default=Path("runs/benchmarks"))
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument("--again", action="store_true", help="measure stored cells again")
    return parser.parse_args()


def read_table(path: Path) -> pd.DataFrame:
    if not path.exists():
        return pd.DataFrame(columns=["case", "seed"])
    return pd.read_csv(path, low_memory=False)


def write_table(table: pd.DataFrame, path: Path) -> None:
    with replacing(path) as draft:
        table.to_csv(draft, index=False, float_format="%.7g", lineterminator="\n")


class Cells:
    """A benchmark's table, by case and seed. Several processes may fill it at once."""

    def __init__(self, name: str, arguments: argparse.Namespace) -> None:
        self.path = arguments.results / f"{name}.csv"
        self.work = arguments.work / name
        self.again = arguments.again
        self.work.mkdir(parents=True, exist_ok=True)
        self.lock = FileLock(self.work / "results.lock")

    def read(self) -> pd.DataFrame:
        return read_table(self.path)

    def rows(self, case: str) -> pd.DataFrame:
        return self.read().query("case == @case")

    def fill(self, case: str, seed: int, measure: Callable[[], Row | list[Row]]) -> pd.DataFrame:
        """That case and seed's rows, which are measured unless they are stored."""
        if self.again or seed not in set(self.rows(case)["seed"]):
            found = measure()
            rows = found if isinstance(found, list) else [found]
            with self.lock:
                kept = self.read().query("case != @case or seed != @seed").to_dict("records")
                table = pd.DataFrame([*kept, *({"case": case, "seed": seed} | r for r in rows)])
                write_table(table.sort_values(["case", "seed"]), self.path)
            print(f"{case}, seed {seed}: {found}", file=sys.stderr, flush=True)
        return self.rows(case).query("seed == @seed")

    def forget(self, cases: Collection[str]) -> None:
        with self.lock:
            table = self.read()
            write_table(table[~table["case"].isin(list(cases))], self.path)


def markdown(header: list[str], rows: Sequence[Sequence[object]]) -> str:
    lines = header, ["---"] * len(header), *rows
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def listed(values: Iterable[float], decimals: int = 0) -> str:
    """Each seed's value."""
    return ", ".join(f"{value:z.{decimals}f}".replace("-", "−") for value in values)
