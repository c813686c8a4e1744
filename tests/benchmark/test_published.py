import runpy
from pathlib import Path

import pytest

from pgo2_lightning.benchmark.grid import read_grid
from pgo2_lightning.benchmark.jobs import lay_out

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "update_comparison.py"))


@pytest.mark.parametrize("path", SCRIPT["PAGES"], ids=lambda path: path.name)
def test_the_published_tables_are_those_of_the_result_files(path):
    page = path.read_text(encoding="utf-8")
    assert "<!-- end -->" in page
    assert page == SCRIPT["updated"](page), "Run: python docs/update_comparison.py"


def test_the_plants_tables_are_those_of_their_result_file():
    script = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "update_results.py"))
    page = script["PAGE"].read_text(encoding="utf-8")
    assert page == script["updated"](page), "Run: python docs/update_results.py"


def test_the_paper_preset_has_the_settings_that_were_published(tmp_path):
    published = SCRIPT["STORES"]["paper"].read_plan()
    grid = read_grid("paper").chosen([*published.settings], [*published.methods])
    plan = lay_out(grid, {}, None, tmp_path, True).plan
    assert plan.settings == published.settings
    assert plan.fingerprints == published.fingerprints
