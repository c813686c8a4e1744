"""docs/extending.md's own code and commands, run as they are written."""

import json
import re
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

from pgo2_lightning import load_policy
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.runs.compose import load_config

MANUAL = (Path(__file__).parents[2] / "docs" / "extending.md").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def run(train, tmp_path_factory):
    """One run with the settings of every command on the page."""
    home = tmp_path_factory.mktemp("manual")
    modules = re.findall(r"```python\n# (\w+)\.py\n(.*?)```", MANUAL, re.DOTALL)
    for name, code in modules:
        (home / f"{name}.py").write_text(code)
    commands = re.findall(r"```sh\npython train.py (.*?)```", MANUAL, re.DOTALL)
    settings = " ".join(commands).replace("\\\n", " ").split()
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(home)
        assert train(home / "run", *settings) == 0
        yield home / "run", settings
    for name, _ in modules:
        sys.modules.pop(name, None)


def journal(folder):
    return json.loads((folder / "journal.json").read_text())["queries"]


def test_the_strategy_takes_the_actions_in_turn(run):
    assert [query["action"] for query in journal(run[0])] == [0, 1, 2, 3] * 3


def test_the_encoder_is_trained_and_saved(run):
    final = load_policy(run[0]).network.encoder.layer.weight
    early = Policy.load(run[0] / "snapshots" / "step-20.pt").network.encoder.layer.weight
    assert final.shape == (8, 2)
    assert not torch.equal(early, final)


def test_the_last_snapshot_has_the_offline_policys_q(run):
    folder = run[0]
    assert sorted(p.name for p in (folder / "snapshots").iterdir()) == ["step-20.pt", "step-40.pt"]
    paths = folder / "snapshots" / "step-40.pt", folder / "policies" / "offline.pt"
    torch.testing.assert_close(
        *(Policy.load(path).network.group("q") for path in paths), rtol=0, atol=0
    )


def test_the_table_holds_the_journal(run):
    table = pd.read_csv(run[0] / "queries.csv")
    assert len(table) == 12
    for row, query in zip(table.to_dict("records"), journal(run[0]), strict=True):
        assert [row["observation row"], row["observation column"]] == query["observation"]
        assert [row["next row"], row["next column"]] == query["next_observation"]
        assert (row["query"], row["action move"]) == (query["number"], query["action"])
        assert row["reward"] == pytest.approx(query["reward"], rel=1e-12)
        assert row["terminated"] == query["terminated"]


def test_the_datamodule_changes_what_is_learned(run, train, tmp_path):
    folder, settings = run
    assert load_config(folder / "config.yaml").datamodule["half_life"] == 0.5
    assert train(tmp_path, *settings, "datamodule.half_life=0.01", "online.queries=0") == 0
    ours, theirs = (Policy.load(path / "policies" / "offline.pt") for path in (folder, tmp_path))
    assert not torch.equal(ours.network.readout, theirs.network.readout)


def test_the_method_trains_asks_and_reads_its_option(run, train, tmp_path):
    settings = re.findall(r"pgo2 train (algo=greedy_clone.*)", MANUAL)[0].split()
    assert train(tmp_path / "a", *settings) == 0
    assert train(tmp_path / "b", *settings, "algo.options.sharpness=0") == 0
    assert len(journal(tmp_path / "a")) == 12
    sharp, flat = (load_policy(tmp_path / name).network.head.biases[-1] for name in "ab")
    assert not torch.equal(sharp, flat)
