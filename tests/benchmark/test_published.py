"""The docs say what the stored tables hold, and the paper's table is the preset's."""

from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest

from pgo2_lightning.benchmark.grid import read_grid
from pgo2_lightning.benchmark.jobs import lay_out
from pgo2_lightning.benchmark.records import DONE, FAILED, MISSING, UNSUITED
from pgo2_lightning.benchmark.report.results import CELL, CONTROLLER, Results
from pgo2_lightning.errors import UserError


@pytest.fixture(scope="module")
def publish():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
        yield import_module("publish")


@pytest.fixture(scope="module")
def paper(publish):
    return publish.comparison.read_cells()


@pytest.mark.parametrize("name", ["comparison.md", "results.md", "performance.md"])
def test_a_page_holds_what_the_stored_tables_give(name, publish):
    page = (publish.DOCS / name).read_text(encoding="utf-8")
    assert page.count("<!-- end -->") == len(publish.PAGES[name].blocks())
    assert page == publish.updated(name), "Run: python benchmarks/publish.py"


def test_the_papers_table_covers_the_presets_cells(paper, tmp_path):
    grid = read_grid("paper")
    plan, _ = lay_out(grid.chosen([], [*grid.methods]), {}, None, tmp_path, True)
    learned = paper[paper["role"] != CONTROLLER]
    stored = set(learned[CELL].itertuples(index=False, name=None))
    assert stored == {cell for cell in plan.fingerprints if cell.method}
    assert not paper.duplicated([*CELL, "starts"]).any()
    reported = learned.query("budget in (0, 60, 100) and control == 0")
    assert set(reported["status"]) == {DONE, UNSUITED}


def test_a_fresh_run_replaces_its_rows_whole_and_no_others(publish, paper):
    own = (paper["task"] == "gridworld") & (paper["method"] == "cql") & (paper["seed"] == 1)
    fresh = paper[own].query("budget in (0, 100) and control == 0").assign(score=7.0)
    merged = publish.with_runs(paper, fresh)
    after = Results(merged)
    assert after.sample("gridworld", "cql", 100)[1] == 7
    assert list(after.sample("gridworld", "cql", 60).index) == [0, 2, 3]
    assert after.lack("gridworld", "cql", 60) == MISSING
    others = merged.query("not (task == 'gridworld' and method == 'cql' and seed == 1)")
    pd.testing.assert_frame_equal(
        others.reset_index(drop=True), paper[~own].reset_index(drop=True), check_dtype=False
    )
    for wrong, words in (
        (fresh.assign(seed=100), "no cell"),
        (fresh.assign(status=FAILED), "fail"),
    ):
        with pytest.raises(UserError, match=words):
            publish.with_runs(paper, wrong)
