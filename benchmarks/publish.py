"""Redraw the docs' tables and pictures from the tables in benchmarks/results/.

    python benchmarks/publish.py
    python benchmarks/publish.py --paper OUT

With --paper, the runs in the OUT folder of a `pgo2 benchmark paper ...` first replace their rows of
the paper's table. The comparison's whole report, with every budget and control, goes to --report.
"""

import argparse
import re
import shutil
from pathlib import Path

import pandas as pd
from cells import RESULTS, write_table
from pages import comparison, performance, results

from pgo2_lightning.benchmark.records import DONE, FAILED, MISSING, Store
from pgo2_lightning.benchmark.report.page import PICTURES, write_report
from pgo2_lightning.benchmark.report.results import CELL, Results, cell_table
from pgo2_lightning.errors import UserError

DOCS = Path(__file__).parents[1] / "docs"
PAGES = {"comparison.md": comparison, "results.md": results, "performance.md": performance}
RUN = ["task", "method", "seed"]


def updated(name: str) -> str:
    """The page, with each block between `<!-- NAME -->` and `<!-- end -->` drawn afresh."""
    blocks = PAGES[name].blocks()

    def block(match: re.Match[str]) -> str:
        text, gap = blocks[match[1]].strip(), "\n\n" if match[2] else ""
        return f"<!-- {match[1]} -->{gap}{text}{gap}<!-- end -->"

    page = (DOCS / name).read_text(encoding="utf-8")
    return re.sub(r"<!-- (\w+) -->(\n)?.*?<!-- end -->", block, page, flags=re.DOTALL)


def with_runs(table: pd.DataFrame, fresh: pd.DataFrame) -> pd.DataFrame:
    """A run is replaced whole, so a budget that `fresh` lacks becomes missing, and not stale."""
    if (fresh["status"] == FAILED).any():
        raise UserError("Some of its cells failed.")
    fresh = fresh[fresh["status"] != MISSING]
    places = {cell: place for place, cell in enumerate(_keys(table, CELL))}
    if foreign := _keys(fresh, CELL).difference(list(places)).tolist():
        raise UserError(f"The paper's table has no cell {foreign[0]}.")
    replaced = _keys(table, RUN).isin(_keys(fresh, RUN))
    lacking = table[replaced & ~_keys(table, CELL).isin(_keys(fresh, CELL))].drop_duplicates(CELL)
    blank = lacking[[*CELL, "role"]].assign(status=MISSING, queries=0, updates=0, cpu_seconds=0.0)
    merged = pd.concat([table[~replaced], fresh, blank], ignore_index=True)
    order = pd.Series([places[cell] for cell in _keys(merged, CELL)]).argsort(kind="stable")
    return merged.iloc[order]


def _keys(table: pd.DataFrame, columns: list[str]) -> pd.MultiIndex:
    return pd.MultiIndex.from_frame(table[columns])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--paper", type=Path, metavar="OUT")
    parser.add_argument("--report", type=Path, default=Path("runs/comparison"), metavar="FOLDER")
    arguments = parser.parse_args()
    if arguments.paper:
        try:
            fresh = cell_table(Store(arguments.paper))
            write_table(with_runs(comparison.read_cells(), fresh), RESULTS / "paper.csv")
        except UserError as error:
            parser.error(f"--paper: {error}")
        taken = fresh[fresh["status"] == DONE].groupby(RUN[:2], sort=False)["seed"].unique()
        print(f"Replaced these seeds:\n{taken.to_string()}")
    print(write_report(Results(comparison.read_cells()), arguments.report))
    for name in PICTURES:
        shutil.copyfile(arguments.report / f"{name}.png", DOCS / "pictures" / f"{name}.png")
    results.plants_figure().savefig(DOCS / "pictures" / "plants.png", dpi=90)
    for name in PAGES:
        (DOCS / name).write_text(updated(name), encoding="utf-8")


if __name__ == "__main__":
    main()
