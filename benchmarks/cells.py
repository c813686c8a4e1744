"""Running `pgo2` as a user would, and keeping each finished cell of a benchmark."""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock

from pgo2_lightning.files import write_json

RESULTS = Path(__file__).parent / "results"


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


class Cells:
    """A result file. Several processes may fill it at once, each with its own seeds."""

    def __init__(self, name: str, arguments: argparse.Namespace) -> None:
        self.path = arguments.results / f"{name}.json"
        self.work = arguments.work / name
        self.again = arguments.again
        self.work.mkdir(parents=True, exist_ok=True)

    def read(self) -> dict[str, dict[str, Any]]:
        return json.loads(self.path.read_text(encoding="utf-8")) if self.path.exists() else {}

    def fill(self, row: str, seed: int, measure: Callable[[], dict[str, Any]]) -> None:
        if self.again or str(seed) not in self.read().get(row, {}):
            figures = measure()
            with FileLock(self.work / "results.lock"):
                cells = self.read()
                cells[row] = dict(sorted((cells.get(row, {}) | {str(seed): figures}).items()))
                write_json(self.path, cells)


def print_table(header: list[str], rows: list[list[str]]) -> None:
    for line in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(line)} |")
