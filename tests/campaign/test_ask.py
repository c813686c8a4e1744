import csv

import pytest
import torch

from pgo2_lightning import QueryCampaign, UserError


def test_the_anchor_is_that_row_of_the_users_file(pgo2, run):
    asked = pgo2("ask", run, "--obs=510,-4", "--json").json
    anchor = asked["anchor"]
    with (run.parent / anchor["source"]).open() as file:
        cells = list(csv.reader(file))[anchor["row"] - 1]
    level, heat, valve, trim, _ = map(float, cells)
    assert anchor["observation"] == {"level": level, "heat": heat}
    assert anchor["action"] == {"valve": valve, "trim": trim}
    assert anchor["distance"] >= 0
    assert (asked["query"], asked["remaining"], asked["prefers_reset"]) == (1, 4, False)
    assert asked["named_action"] == dict(zip(["valve", "trim"], asked["action"], strict=True))
    text = pgo2("ask", run, "--obs=510,-4").out
    assert f"row {anchor['row']} of" in text and f"valve={asked['action'][0]:.7g}" in text
    assert f"pgo2 tell '{run}' --query 1" in text


def test_a_state_far_from_the_log_is_called_unusual(pgo2, run, campaign):
    assert campaign.ask([500, -5]).unusualness < 0.9
    assert campaign.ask([1500, -5]).unusualness == 1
    assert "outside the log" in pgo2("ask", run, "--obs=1500,-5").out


def test_asking_again_in_any_spelling_changes_nothing(pgo2, run, campaign):
    first = pgo2("ask", run, "--obs=-3,-4.1", "--json").json
    journal = (run / "journal.json").read_bytes()
    for spelling in ("-3,-4.1", "heat=-4.1, level=-3", "[-3.0, -4.1]", "-.3e1,-4.0999999046"):
        assert pgo2("ask", run, "--obs", spelling, "--json").json == first
    assert pgo2("ask", run, "--obs=-3,-4.1", "--high=1000", "--json").json == first
    assert (run / "journal.json").read_bytes() == journal
    status = pgo2("status", run, "--json").json
    assert (status["used"], status["remaining"], status["pending"]) == (0, 4, first)


def test_other_limits_replace_the_pending_query(campaign):
    free = campaign.ask([510, -4])
    low = 90 if free.action[0] < 50 else 5
    held = campaign.ask([510, -4], low={"valve": low, "trim": 0.05}, high=[low + 5, 0.05])
    assert low <= held.action[0] <= low + 5 and held.action[1] == 0.05
    assert (held.query, held.remaining, held.replaced) == (1, 4, 1)
    assert campaign.status().pending == held
    assert campaign.ask([510, -4]).action == campaign.status().pending.action == free.action


def test_the_change_counts_from_the_action_applied(campaign):
    campaign.ask([510, -4], max_change=2, last_action=[99, 0])
    assert campaign.status().pending.limits == {"low": [97, -0.1], "high": [100, 0.1]}
    campaign.tell(1, -1, [505, -4], action=[3, 0])
    asked = campaign.ask([505, -4], max_change={"valve": 1.5}, high={"valve": 4})
    assert asked.limits == {"low": [1.5, -0.1], "high": [4, 0.1]}
    assert 1.5 <= asked.action[0] <= 4


def test_discrete_actions_can_be_listed_and_bounded(pgo2, discrete_run):
    def ask(*limits):
        return pgo2("ask", discrete_run, "--obs=510,-4", "--json", *limits)

    for action in (0, 4):
        assert ask(f"--allowed={action}").json["action"] == action
    narrowed = ask("--allowed=0,2,3,4", "--high=3", "--max-change=1", "--last-action=3").json
    assert narrowed["limits"] == {"allowed": [2, 3]} and narrowed["action"] in (2, 3)
    assert "from 0 to 4, not 5" in ask("--allowed=5").err
    assert "No allowed action" in ask("--allowed=0,1", "--low=2").err
    with pytest.raises(UserError, match="No allowed action"):
        QueryCampaign(discrete_run).ask([510, -4], allowed=[])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--obs=510", "each of level, heat: that is 2, and it has 1"),
        ("--obs=510,", "heat must be a number"),
        ("--obs=510,hot", "heat must be a number, not 'hot'"),
        ("--obs=nan,1", "level must be a finite number"),
        ("--obs=1e39,1", "level must be a finite number"),
        ("--obs=level=510", "no value for heat"),
        ("--obs=levl=510,heat=1", "Did you mean 'level'"),
        ("--obs=level=510,level=1", "each name once"),
        ("--obs=510,heat=1", "plain numbers, or name=value"),
        ("--obs=1,1 --low=valve=60 --high=valve=40", "No value of valve"),
        ("--obs=1,1 --low=0,0.2", "trim is possible: -0.1 to 0.1 by the action space; 0.2 to"),
        ("--obs=1,1 --high=valve=9 --max-change=5 --last-action=20,0", "15 to 25 by the change"),
        ("--obs=1,1 --max-change=5", "add --last-action"),
        ("--obs=1,1 --max-change=-5 --last-action=20,0", "0 or more"),
        ("--obs=1,1 --last-action=20,0", "only with --max-change"),
        ("--obs=1,1 --low=1,2,3", "it has 3"),
        ("--obs=1,1 --high=nan", "finite"),
        ("--obs=1,1 --allowed=1", "continuous"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(pgo2, run, flags, message):
    refused = pgo2("ask", run, *flags.split())
    assert refused.status == 2 and message in refused.err
    assert not (run / "journal.json").exists()


def test_a_folder_that_is_no_run_is_refused_and_not_made(pgo2, tmp_path):
    refused = pgo2("ask", tmp_path / "absent", "--obs=1")
    assert refused.status == 2 and "not a run folder" in refused.err
    assert not (tmp_path / "absent").exists()


def test_the_callers_torch_settings_neither_matter_nor_change(campaign, spend):
    spend()
    threads, random = torch.get_num_threads(), torch.get_rng_state()
    torch.set_num_threads(3)
    try:
        with torch.inference_mode():
            assert campaign.ask([510, -4]).query == 2
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(torch.get_rng_state(), random)
