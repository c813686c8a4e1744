import runpy
from pathlib import Path

import pytest

from pgo2_lightning.benchmark.fingerprints import Fingerprints
from pgo2_lightning.benchmark.grid import read_grid
from pgo2_lightning.benchmark.jobs import lay_out
from pgo2_lightning.runs.config import Config

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "update_comparison.py"))


@pytest.mark.parametrize("path", SCRIPT["PAGES"], ids=lambda path: path.name)
def test_the_published_tables_are_those_of_the_result_files(path):
    page = path.read_text(encoding="utf-8")
    assert "<!-- end -->" in page
    assert page == SCRIPT["updated"](page), "Run: python docs/update_comparison.py"


def test_the_paper_preset_has_the_settings_that_were_published(tmp_path):
    published = SCRIPT["STORES"]["paper"].read_plan()
    grid = read_grid("paper").chosen([*published.settings], [*published.methods])
    plan = lay_out(grid, {}, None, tmp_path, True).plan
    assert plan.settings == published.settings
    assert plan.fingerprints == published.fingerprints, "A new config key belongs in _LATER_KEYS."


@pytest.mark.parametrize(
    ("algo", "queries", "differs"),
    [("pgo2", 9, True), ("mine.Method", 9, True), ("pgo2", 0, False), ("cql", 9, False)],
)
def test_holding_q_changes_the_fingerprint_of_any_cell_that_may_read_it(algo, queries, differs):
    config = Config()
    config.algo.name, config.online.queries = algo, queries
    free = Fingerprints().of(config)
    config.online.hold_q = 10.0
    assert (Fingerprints().of(config) != free) == differs
