"""Several queries at once, spoiled tries, absurd entries, and lost files."""

import json

import numpy as np
import pytest

from pgo2_lightning import QueryCampaign, UserError, load_policy
from pgo2_lightning.queries.journal import Query
from pgo2_lightning.queries.trails import trails


def test_queries_asked_together_differ_and_wait_their_turn(pgo2, run, campaign):
    asked = pgo2("ask", run, "--count", 3, "--obs=500,-5", "--json").json
    assert [query["query"] for query in asked] == [1, 2, 3]
    assert len({tuple(query["action"]) for query in asked}) == 3
    assert pgo2("ask", run, "--count", 3, "--obs=500,-5", "--json").json == asked
    told = campaign.tell(1, -1, [501, -5])
    assert list(told.named_action.values()) == asked[0]["action"]
    status = campaign.status()
    assert [status.pending.action, status.waiting[0].action] == [q["action"] for q in asked[1:]]
    assert "has 3 left" in pgo2("ask", run, "--count", 4).err
    assert len(pgo2("ask", run, "--count", 2, "--json").json) == 2


def test_each_unit_counts_its_change_from_its_own_last_action(campaign):
    for number, (state, valve) in enumerate([([490, -5], 10), ([510, -5], 90)], 1):
        campaign.tell(number, -1, [state[0] + 1, -5], observation=state, action=[valve, 0])
    asked = campaign.ask_many([[511, -5], [491, -5]], max_change={"valve": 2})
    assert [query.limits["low"][0] for query in asked] == [88, 8]


def test_units_that_take_turns_are_sorted_into_trails():
    steps = [(0, 1), (10, 11), (1, 2), (11, 12), (50, 51), (2, 3)]
    queries = [Query(n, [a], 0, 0.0, [b]) for n, (a, b) in enumerate(steps, 1)]
    assert trails(queries) == [[1, 3], [4], [0, 2, 5]]


def test_results_are_told_all_or_not_at_all(campaign):
    campaign.ask_many([[500, -5], [510, -5]])
    good = {"query": 1, "reward": -1, "next_observation": [501, -5]}
    with pytest.raises(UserError, match=r"Nothing was recorded\. Query 2"):
        campaign.tell_many([good, {"query": 2, "reward": -1}])
    assert campaign.status().used == 0
    told = campaign.tell_many([good, {"query": 2, "discard": True}])
    assert [one.outcome for one in told] == ["recorded", "discarded"]


def test_a_discarded_try_is_spent_and_teaches_nothing(pgo2, run, campaign, spend):
    spend(2)
    assert campaign.adapt().policy == "adapted-1"
    taught = (run / "policies/adapted-1.pt").read_bytes()
    spend()
    campaign.adapt()
    assert "adapted-1 is now current" in pgo2("tell", run, "--query=3", "--discard").out
    assert campaign.tell(3, discard=True).outcome == "repeated"
    assert campaign.status().used == 3 and "discarded" in pgo2("status", run).out
    assert (run / f"policies/{campaign.adapt().policy}.pt").read_bytes() == taught
    campaign.tell(3, -3, [490, -4], correct=True)
    assert not campaign.status().queries[2]["discarded"]


@pytest.mark.parametrize(
    "entry", ["--reward=1e30 --next-obs=500,-5", "--reward=-1 --next-obs=-9999,-5"]
)
def test_an_absurd_value_needs_confirming(pgo2, run, campaign, entry):
    flags = "tell", run, "--query=1", "--obs=500,-5", "--action=1,0", *entry.split()
    refused = pgo2(*flags)
    assert refused.status == 2 and "--confirm" in refused.err and not campaign.status().used
    assert pgo2(*flags, "--confirm").status == pgo2(*flags).status == 0


def test_a_deleted_journal_is_missed(pgo2, run, spend):
    spend()
    (run / "journal.json").unlink()
    (run / "results.json").unlink()
    for command in ("ask", run, "--obs=500,-5"), ("train", f"run.dir={run}", "resume=true"):
        refused = pgo2(*command)
        assert refused.status == 2 and "journal.json is missing" in refused.err


def test_a_changed_log_stops_a_resume_and_a_moved_one_does_not(pgo2, train_tiny, tmp_path):
    rows = np.column_stack([np.random.default_rng(0).random((50, 3)), np.ones(50)])
    log, layout = tmp_path / "log.csv", {"delimiter": ",", "header": "obs,action,reward,done"}
    np.savetxt(log, rows, **layout)
    task = "task=custom", f"data.path={log}", "task.action_low=0", "task.action_high=1", "algo=bc"
    resume = "train", f"run.dir={train_tiny(tmp_path / 'run', *task)}", "resume=true"
    assert pgo2(*resume).status == 0
    np.savetxt(log, rows[1:], **layout)
    assert "log.csv has changed" in pgo2(*resume).err
    log.unlink()
    assert pgo2(*resume).status == 0


def test_another_runs_log_is_not_taken_for_its_own(pgo2, run, discrete_run):
    (run / "log.npz").write_bytes((discrete_run / "log.npz").read_bytes())
    assert "not the log that this run was trained on" in pgo2("ask", run, "--obs=500,-5").err


def test_text_goes_in_and_comes_out(pgo2, train_tiny, tmp_path):
    best = {"north": "coupon", "south": "call"}
    lines = [
        f"{r},{a},{int(best[r] == a)},1" for r in best for a in ("call", "coupon", "none")
    ] * 30
    (log := tmp_path / "log.csv").write_text("\n".join(["obs_region,action,reward,done", *lines]))
    run = train_tiny(tmp_path / "run", "task=custom", f"data.path={log}", "offline.steps=80")
    assert load_policy(run).act(["north", "south"]).tolist() == ["coupon", "call"]
    assert load_policy(run).act({"obs_region": "south"}) == "call"
    asked = QueryCampaign(run).ask("north", allowed=["none"])
    assert (asked.action, asked.observation) == ("none", {"obs_region": "north"})
    assert pgo2("tell", run, "--query=1", "--reward=0", "--terminated", "--action=call").status == 0
    assert json.loads(pgo2("status", run, "--json").out)["queries"][0]["action"] == "call"
    assert "'north', 'south'" in pgo2("ask", run, "--obs=east").err
