import json
import shlex

import numpy as np
import pytest

from pgo2_lightning import UserError

RESULT = ("--query=1", "--reward", "-2.5e1", "--next-obs", "505,-3")


@pytest.fixture
def asked(campaign):
    return campaign.ask([510, -4])


def test_a_result_is_recorded_once(pgo2, run, campaign, asked):
    assert pgo2("tell", run, *RESULT, "--json").json["outcome"] == "recorded"
    journal = (run / "journal.json").read_bytes()
    assert pgo2("tell", run, *RESULT, "--json").json["outcome"] == "repeated"
    assert (run / "journal.json").read_bytes() == journal
    status = campaign.status()
    assert (status.used, status.remaining, status.pending) == (1, 3, None)
    (entry,) = status.queries
    assert (entry["observation"], entry["action"]) == ([510, -4], asked.action)
    assert (entry["reward"], entry["next_observation"]) == (-25, [505, -3])
    assert json.loads((run / "results.json").read_text())["online"]["queries"] == 1


def test_a_late_repeat_leaves_the_next_query_pending(pgo2, run, campaign, asked):
    pgo2("tell", run, *RESULT)
    second = campaign.ask([505, -3])
    assert pgo2("tell", run, *RESULT).status == 0
    assert campaign.status().pending == second


@pytest.mark.parametrize(
    "change", ["--reward=-26", "--next-obs=506,-3", "--action=7,0", "--obs=1,2", "--truncated"]
)
def test_a_conflict_is_refused_and_says_how_to_correct(pgo2, run, campaign, asked, change):
    pgo2("tell", run, *RESULT)
    before = campaign.status().queries
    refused = pgo2("tell", run, *RESULT, change)
    assert refused.status == 2 and f"--correct {change}." in refused.err
    assert campaign.status().queries == before
    for outcome in ("corrected", "repeated"):
        told = pgo2("tell", run, "--query=1", "--correct", change, "--json").json
        assert (told["outcome"], told["used"]) == (outcome, 1)
    (entry,) = campaign.status().queries
    assert [earlier | {"earlier": []} for earlier in entry["earlier"]] == before
    assert pgo2("tell", run, *RESULT, change).status == 0


def test_the_applied_action_is_kept_beside_the_proposed(pgo2, run, campaign, asked):
    campaign.tell(1, np.float32(-1), {"heat": -3, "level": 505}, action=np.float32([7, 0.1]))
    (entry,) = campaign.status().queries
    assert (entry["action"], entry["proposed"]) == ([7, 0.1], asked.action)
    assert entry["next_observation"] == [505, -3]
    assert "proposed" in pgo2("status", run).out
    with pytest.raises(UserError, match=r"already recorded with --action=7,0\.1"):
        campaign.tell(1, -1, [505, -3])


def test_a_terminal_result_needs_no_next_observation(pgo2, run, campaign, asked):
    assert pgo2("tell", run, "--query=1", "--reward=0", "--terminated").status == 0
    undo = ("tell", run, "--query=1", "--correct", "--no-terminated")
    assert "--next-obs" in pgo2(*undo).err
    assert pgo2(*undo, "--next-obs=1,2").status == 0
    (entry,) = campaign.status().queries
    assert (entry["terminated"], entry["next_observation"]) == (False, [1, 2])


def test_a_result_for_a_replaced_proposal_keeps_its_own_state(campaign):
    first = campaign.ask([510, -4], high={"valve": 10})
    campaign.ask([450, -6], low={"valve": 90})
    as_printed = [f"{value:.7g}" for value in first.action]
    with pytest.raises(UserError, match="proposed earlier, for --obs=510,-4"):
        campaign.tell(1, -1, [505, -3], action=as_printed)
    with pytest.raises(UserError, match="not been asked in that state"):
        campaign.tell(1, -1, [505, -3], observation=[0, 0])
    campaign.tell(1, -1, [505, -3], observation=[510, -4])
    (entry,) = campaign.status().queries
    assert (entry["observation"], entry["action"]) == ([510, -4], first.action)
    assert campaign.status().pending is None


def test_a_bare_result_goes_to_the_latest_proposal_with_a_way_back(pgo2, run, campaign):
    first = campaign.ask([510, -4], high={"valve": 10})
    latest = campaign.ask([450, -6], low={"valve": 90})
    told = campaign.tell(1, -1, [505, -3])
    assert (told.observation, told.named_action) == (latest.observation, latest.named_action)
    (note,) = told.notes
    assert pgo2("tell", run, "--query=1", *note.partition("with: ")[2].split()).status == 0
    (entry,) = campaign.status().queries
    assert entry["observation"] == [510, -4] and entry["action"] == pytest.approx(first.action)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--query=1 --reward=1 --next-obs=1,2", "has not been asked"),
        ("--query=2 --reward=1 --next-obs=1,2", "next to be told is 1"),
        ("--query=0 --reward=1 --next-obs=1,2", "no query 0"),
        ("--query=1 --reward=1 --correct", "nothing to correct"),
        ("--query=1 --obs=1,2 --action=1,0 --next-obs=1,2", "needs its --reward"),
        ("--query=1 --obs=1,2 --action=1,0 --reward=1", "needs its --next-obs"),
        ("--query=1 --reward=inf", "reward must be a finite"),
        ("--query=1 --reward=1,5", "reward must be a number"),
        ("--query=1 --next-obs=1,-1e39", "next observation's heat"),
        ("--query=1 --action=100.01,0", "valve=100.01, outside its bounds of 0 to 100"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(pgo2, run, flags, message):
    refused = pgo2("tell", run, *flags.split())
    assert refused.status == 2 and message in refused.err
    assert not (run / "journal.json").exists()


def test_a_discrete_action_is_a_whole_number(pgo2, discrete_run):
    tell = ("tell", discrete_run, *RESULT, "--obs=1,2")
    assert "whole number from 0 to 4" in pgo2(*tell, "--action=1.5").err
    assert pgo2(*tell, "--action=pumps=0", "--json").json["named_action"] == {"pumps": 0}


def test_the_budget_holds_until_it_is_raised(pgo2, run, campaign, spend):
    spend(4)
    for step in (spend, lambda: campaign.ask([510, -4])):
        with pytest.raises(UserError, match="budget of 4 queries is spent"):
            step()
    assert campaign.tell(4, -40, correct=True).remaining == 0
    campaign.adapt()
    before = campaign.status()
    assert pgo2("train", f"run.dir={run}", "resume=true", "online.queries=5").status == 0
    after = campaign.status()
    assert (after.queries, after.policy, after.remaining) == (before.queries, "adapted-1", 1)
    assert json.loads((run / "results.json").read_text())["online"]["queries"] == 4
    assert campaign.ask([510, -4]).query == 5


def test_a_damaged_journal_is_refused_and_left_alone(pgo2, run, spend):
    spend()
    cut = (run / "journal.json").read_bytes()[:-40]
    (run / "journal.json").write_bytes(cut)
    refused = pgo2("tell", run, *RESULT, "--obs=1,2", "--action=1,0")
    assert refused.status == 2 and "journal.json is damaged" in refused.err
    assert (run / "journal.json").read_bytes() == cut


def test_a_suggested_correction_works_as_typed_where_columns_are_text(pgo2, train_tiny, tmp_path):
    rows = [f"{i % 7},{('low one', 'high')[i % 3 > 0]},{i % 2},{i % 5}" for i in range(60)]
    (log := tmp_path / "log.csv").write_text("\n".join(["obs_a,obs_grade,action,reward", *rows]))
    settings = f"data.path={log}", "task.action_count=2", "algo=bc"
    run = train_tiny(tmp_path / "run", "task=custom", *settings)
    tell = "tell", run, "--query=1", "--obs=1,high", "--action=1", "--reward=0"
    assert pgo2(*tell, "--next-obs=2,high").status == 0
    advice = pgo2(*tell, "--next-obs=2,low one").err.partition("tell it with: ")[2]
    assert pgo2(*tell[:3], *shlex.split(advice.partition(". If")[0])).status == 0
    assert pgo2("status", run, "--json").json["queries"][0]["next_observation"] == [2, "low one"]
