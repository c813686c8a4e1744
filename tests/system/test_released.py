"""What each released format stored still opens, whole, and goes on."""

import json
import shutil
from pathlib import Path
from runpy import run_path

import numpy as np
import pytest
import torch

from pgo2_lightning import QueryCampaign, load_policy

ARCHIVES = sorted((Path(__file__).parent / "released").glob("format*.zip"))


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.stem)
def stored(request, lab):
    shutil.unpack_archive(request.param, lab.path)
    expected = json.loads((lab.path / "expected.json").read_text())

    def acts_as(run, name):
        actions = load_policy(lab.path / run).act(expected["probes"])
        return np.allclose(actions, expected[name], atol=1e-4)

    return acts_as


def test_its_policies_act_as_they_did(stored, lab):
    expected = json.loads((lab.path / "expected.json").read_text())

    def nearest():  # in format 3 the two differ by less than the tolerance
        actions = load_policy(lab.path / "campaign").act(expected["probes"])
        return min("adapted", "offline", key=lambda name: np.abs(actions - expected[name]).max())

    assert stored("campaign", "adapted") and nearest() == "adapted"
    QueryCampaign(lab.path / "campaign").rollback()
    assert stored("campaign", "offline") and nearest() == "offline"


def test_its_campaign_goes_on(stored, lab):
    campaign = QueryCampaign(lab.path / "campaign")
    campaign.ask([0.1])
    campaign.tell(4, reward=-1, next_observation=[0.2])
    assert campaign.adapt().accepted
    journal = json.loads((lab.path / "campaign/journal.json").read_text())
    assert [query["reward"] for query in journal["queries"]] == [-1, -2, -3, -1]


def test_its_stopped_training_ends_as_that_release_ended_it(stored, lab):
    assert lab.command("train", "run.dir=stopped", "resume=true", "callbacks.stop=null") == 0
    ours, theirs = (
        torch.load(lab.path / run / "policies/offline.pt", weights_only=True)["weights"]
        for run in ("stopped", "campaign")
    )
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=0)
    assert stored("stopped", "offline")


def test_the_command_that_made_it_can_still_borrow_its_offline_policy(stored, lab):
    settings = run_path(str(ARCHIVES[0].with_name("write_run.py")))["SETTINGS"]
    assert lab.command(*settings, "offline.from_run=campaign", "run.dir=again") == 0
    assert stored("again", "offline")


def test_a_campaign_from_before_the_model_fits_one_when_it_first_needs_it(lab):
    shutil.unpack_archive(ARCHIVES[1], lab.path)
    run = lab.path / "usual"
    campaign, journal = QueryCampaign(run), json.loads((run / "journal.json").read_text())
    assert not (run / "dynamics.pt").exists()
    assert campaign.ask(journal["queries"][-1]["next_observation"]).query == 11
    adapted = campaign.adapt()
    assert adapted.findings[0] == "action has -1.00 of its old effect on obs_level."
    assert adapted.queries == 10 and (run / "dynamics.pt").exists()
