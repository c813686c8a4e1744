import json
import re
from pathlib import Path

import pytest
from lightning import Callback

from pgo2_lightning.cli.main import main
from pgo2_lightning.datamodules.offline import OfflineDataModule
from pgo2_lightning.plugins import load_plugin
from pgo2_lightning.runs.compose import compose
from pgo2_lightning.runs.config import Config

ROOT = Path(__file__).parents[2]
CONF = ROOT / "conf"
COMMAND_LINES = {
    "smoke": {
        "offline.steps": 40,
        "online.queries": 12,
        "online.fit_steps": 10,
        "report.every": 10,
    },
    "paper": {"algo.name": "pgo2_paper"},
    "control": {"online.control": True},
    "pendulum": {
        "task.name": "custom",
        "task.env_id": "Pendulum-v1",
        "data.path": "pendulum.hdf5",
        "evaluation.episodes": 50,
        "online.queries": 0,
    },
}


def test_config_yaml_repeats_no_default_and_changes_none():
    assert compose({}, CONF) == Config()


def test_its_examples_load_once_uncommented(tmp_path):
    text = (CONF / "config.yaml").read_text(encoding="utf-8")
    (tmp_path / "config.yaml").write_text(re.sub(r"(?m)^# ", "", text), encoding="utf-8")
    config = compose({}, tmp_path)
    assert config.data.columns.actions == ["valve"]
    assert load_plugin("keep", config.callbacks["keep"], Callback)().every == 500
    assert load_plugin("table", config.callbacks["table"], Callback)().name == "queries.csv"
    assert callable(load_plugin("datamodule", config.datamodule, OfflineDataModule))


@pytest.mark.parametrize("name", sorted(path.stem for path in (CONF / "experiment").iterdir()))
def test_a_preset_equals_its_command_line_and_is_in_the_manual(name):
    assert compose({"experiment": name}, CONF) == compose(COMMAND_LINES[name], CONF) != Config()
    assert f"`{name}`" in (ROOT / "docs" / "config.md").read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_pendulum_preset_trains_on_the_log_that_its_comment_records(
    train, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    comment = re.search(r"pgo2 (collect .*)", (CONF / "experiment" / "pendulum.yaml").read_text())
    assert main([*comment[1].split(), "--steps", "400"]) == 0
    assert train("run", "experiment=pendulum", "offline.steps=10", "evaluation.episodes=1") == 0
    results = json.loads(Path("run/results.json").read_text())
    assert results["offline"]["return"] < 0
    assert results["online"]["queries"] == 0
