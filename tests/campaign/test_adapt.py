import json
import shutil

import pytest
import torch
import yaml

from pgo2_lightning import QueryCampaign, UserError, load_policy
from pgo2_lightning.runs.folder import RunFolder
from pgo2_lightning.runs.policy_choice import for_plant


def weights(run):
    return torch.cat([tensor.flatten() for tensor in load_policy(run).state_dict().values()])


def online(run):
    return json.loads((run / "results.json").read_text())["online"]


@pytest.mark.parametrize(
    "settings",
    [
        "task=gridworld evaluation.episodes=1",
        "task=custom task.env_id=Pendulum-v1 data.path=log.hdf5 evaluation.episodes=0 "
        "online.final_fit=td",
        "task=custom task.env_id=Pendulum-v1 data.path=log.hdf5 evaluation.episodes=0 "
        "online.strategy=q_greedy",
    ],
)
def test_the_callback_and_the_campaign_give_the_same_policy(
    pgo2, train_tiny, tmp_path, monkeypatch, settings
):
    monkeypatch.chdir(tmp_path)
    if "Pendulum" in settings:
        assert pgo2("collect", "Pendulum-v1", "--steps=400", "--out=log.hdf5").status == 0
    automatic = train_tiny(
        tmp_path / "automatic", *settings.split(), "online.queries=10", "online.guard=false"
    )
    by_hand = shutil.copytree(automatic, tmp_path / "by_hand")
    for learned in ("journal.json", ".queried", "checkpoints/online.pt", "policies/history.json"):
        (by_hand / learned).unlink()
    results = json.loads((by_hand / "results.json").read_text())
    results["online"]["queries"] = 0
    (by_hand / "results.json").write_text(json.dumps(results))
    (by_hand / "policies/adapted-1.pt").unlink()
    offline = weights(by_hand)

    for query in json.loads((automatic / "journal.json").read_text())["queries"]:
        asked = QueryCampaign(by_hand).ask(query["observation"])
        assert asked.action == query["action"]
        QueryCampaign(by_hand).tell(
            *(asked.query, query["reward"], query["next_observation"]),
            terminated=query["terminated"],
            truncated=query["truncated"],
        )
        if asked.query == 5:
            QueryCampaign(by_hand).adapt()
    assert QueryCampaign(by_hand).adapt().accepted
    assert torch.equal(weights(by_hand), weights(automatic))
    assert not torch.equal(weights(by_hand), offline)

    assert online(automatic)["steps"] == online(by_hand)["steps"]
    QueryCampaign(automatic).rollback()
    results = json.loads((automatic / "results.json").read_text())
    assert results["online"]["starts"] == results["offline"]["starts"]
    QueryCampaign(automatic).rollback("adapted-1")
    assert online(automatic)["return"] is None
    assert pgo2("train", f"run.dir={automatic}", "resume=true").status == 0


def test_adapt_and_status_say_how_many_queries_made_a_policy(pgo2, run, spend):
    for name, queries in (("adapted-1", "1 query"), ("adapted-2", "2 queries")):
        spend()
        assert f"Update from {queries} accepted" in pgo2("adapt", run).out
        assert f"{name}, from {queries} (current)" in pgo2("status", run).out


def test_rollback_retraces_each_update(pgo2, run, campaign, spend):
    trail = [weights(run)]
    for name in ("adapted-1", "adapted-2"):
        spend()
        assert pgo2("adapt", run, "--json").json["policy"] == name
        trail.append(weights(run))
        assert not torch.equal(trail[-1], trail[-2])
    assert online(run).items() >= {"policy": "adapted-2", "accepted": True, "queries": 2}.items()

    assert "now adapted-1" in pgo2("rollback", run).out
    assert torch.equal(weights(run), trail[1])
    assert campaign.rollback() == "offline" and torch.equal(weights(run), trail[0])
    assert online(run).items() >= {"policy": "offline", "steps": 0, "queries": 2}.items()
    assert "accepted" not in online(run)
    refused = pgo2("rollback", run)
    assert refused.status == 2 and "none before it" in refused.err

    assert campaign.rollback("adapted-2") == "adapted-2" and torch.equal(weights(run), trail[2])
    assert campaign.rollback() == "offline"
    with pytest.raises(UserError, match="Unknown policy"):
        campaign.rollback("../log")
    assert campaign.status().used == 2


def test_adapting_again_makes_no_second_copy(pgo2, run, campaign, spend):
    spend()
    campaign.adapt()
    assert "still adapted-1" in pgo2("adapt", run).out
    assert campaign.rollback() == "offline"
    assert campaign.adapt().policy == "adapted-1"
    assert [policy["name"] for policy in campaign.status().policies] == ["offline", "adapted-1"]


def test_a_corrected_typo_leaves_no_trace_in_the_policy(run, campaign, spend, tmp_path):
    spend(3)
    clean = shutil.copytree(run, tmp_path / "clean")
    QueryCampaign(clean).adapt()
    campaign.tell(2, -2000, correct=True)
    campaign.adapt()
    assert not torch.equal(weights(run), weights(clean))
    (note,) = campaign.tell(2, -2, correct=True).notes
    assert "adapted-1 learned from query 2" in note and campaign.status().policy == "offline"
    with pytest.raises(UserError, match="before it was corrected"):
        campaign.rollback("adapted-1")
    with pytest.raises(UserError, match="before it was corrected"):
        for_plant(RunFolder(run), "adapted-1")
    assert campaign.adapt().notes == []
    assert torch.equal(weights(run), weights(clean))


def test_the_checkpoint_only_saves_time(run, campaign, spend):
    spend(2)
    campaign.adapt()
    (run / "checkpoints/online.pt").write_bytes(b"cut short")
    assert campaign.adapt().policy == "adapted-1"


def test_too_few_queries_are_declined_with_the_reason(pgo2, discrete_run):
    offline = weights(discrete_run)
    assert "declined: no query" in pgo2("adapt", discrete_run).out
    QueryCampaign(discrete_run).tell(1, 1e3, [1, 2], observation=[500, -5], action=3)
    declined = pgo2("adapt", discrete_run)
    assert declined.status == 0 and "still offline" in declined.out
    assert f"declined: {online(discrete_run)['reason']}" in declined.out
    assert online(discrete_run)["accepted"] is False
    assert torch.equal(weights(discrete_run), offline)


def test_a_declined_update_leaves_an_earlier_one_current(run, campaign, spend):
    spend()
    campaign.adapt()
    accepted = weights(run)
    config = yaml.safe_load((run / "config.yaml").read_text())
    config["online"] |= {"guard": True, "final_fit": "lessons"}
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    spend()
    declined = campaign.adapt()
    assert (declined.accepted, declined.policy) == (False, "adapted-1")
    assert "--to offline" in declined.notes[0]
    assert torch.equal(weights(run), accepted)
