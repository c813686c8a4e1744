"""Real processes: killed, out of disk space, and racing."""

import json
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from pgo2_lightning import QueryCampaign, load_policy
from pgo2_lightning.runs.folder import RunFolder

PGO2 = (sys.executable, "-m", "pgo2_lightning")
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
SECOND = ("--query=2", "--obs=500,-5", "--action=50,0", "--next-obs=501,-5")


def killed_copies(run, verb, *flags):
    script, out = Path(__file__).with_name("kill_at_each_write.py"), run.parent / "killed"
    subprocess.run([sys.executable, script, run, out, verb, *flags], check=True)
    copies = sorted(out.iterdir(), key=lambda copy: int(copy.name))
    assert any(drafts(copy) for copy in copies)
    return copies


def drafts(run):
    return list(run.rglob(".draft-*"))


def rewards(run):
    return [query["reward"] for query in QueryCampaign(run).status().queries]


def online(run):
    return json.loads((run / "results.json").read_text())["online"]


def actions(run):
    return load_policy(run).act(np.linspace([450, -8], [550, -2], 9)).tolist()


@pytest.mark.parametrize(
    ("flags", "after"), [(SECOND, [-1, 7]), (("--query=1", "--correct"), [7])], ids=["new", "typo"]
)
def test_a_killed_tell_is_all_or_nothing(pgo2, run, spend, flags, after):
    spend()
    copies = killed_copies(run, "tell", *flags, "--reward=7")
    assert {tuple(rewards(copy)) for copy in copies} == {(-1,), tuple(after)}
    for copy in copies:
        assert pgo2("tell", copy, *flags, "--reward=7").status == 0
        assert rewards(copy) == after and online(copy)["queries"] == len(after)
        assert len(QueryCampaign(copy).status().queries[0]["earlier"]) == ("--correct" in flags)
        assert not drafts(copy)


@pytest.mark.slow
def test_a_killed_ask_spends_nothing(run, spend):
    spend()
    copies = killed_copies(run, "ask", "--obs=500,-5")
    unbroken = QueryCampaign(copies[-1]).status().pending
    for copy in copies:
        assert QueryCampaign(copy).ask([500, -5]) == unbroken
        assert rewards(copy) == [-1] and not drafts(copy)


@pytest.mark.slow
def test_a_killed_adapt_leaves_the_old_policy_or_the_new(run, spend):
    spend()
    copies = killed_copies(run, "adapt")
    old, new = actions(run), actions(copies[-1])
    assert old != new
    for copy in copies:
        assert actions(copy) in (old, new)
        assert QueryCampaign(copy).adapt().policy == "adapted-1"
        assert actions(copy) == new and online(copy) == online(copies[-1])
        assert rewards(copy) == [-1] and not drafts(copy)


def test_a_killed_rollback_leaves_the_old_policy_or_the_new(run, campaign, spend):
    spend()
    campaign.adapt()
    copies = killed_copies(run, "rollback")
    assert {QueryCampaign(copy).status().policy for copy in copies} == {"adapted-1", "offline"}
    for copy in copies:
        QueryCampaign(copy).rollback("offline")
        assert online(copy) == online(copies[-1]) and not drafts(copy)


def with_files_up_to(size, *arguments):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    return subprocess.run([*PGO2, *arguments], preexec_fn=limit, **PIPES)


def test_a_full_disk_refuses_the_result_and_keeps_the_earlier_ones(pgo2, run, spend):
    spend()
    journal = (run / "journal.json").read_bytes()
    for size in (0, len(journal)):
        refused = with_files_up_to(size, "tell", run, *SECOND, "--reward=7")
        assert refused.returncode == 2 and "tell it again" in refused.stderr
        assert (run / "journal.json").read_bytes() == journal and not drafts(run)
    assert pgo2("tell", run, *SECOND, "--reward=7").status == 0
    assert rewards(run) == [-1, 7]


def test_room_for_the_journal_alone_is_enough_to_tell(run):
    room = (run / "results.json").stat().st_size - 1
    told = with_files_up_to(room, "tell", run, *SECOND, "--query=1", "--reward=7")
    assert told.returncode == 0 and "results.json is out of date" in told.stderr
    assert rewards(run) == [7]


def test_a_full_disk_keeps_the_current_policy(run, campaign, spend):
    spend()
    before = actions(run)
    refused = with_files_up_to(10_000, "adapt", run)
    assert refused.returncode == 2 and "Traceback" not in refused.stderr
    assert actions(run) == before and not drafts(run)
    assert campaign.adapt().policy == "adapted-1"


def race(run, *results):
    """Every command is waiting at the lock before any may have it."""
    impatient = (
        "import sys; from pgo2_lightning.runs import folder; folder._SILENT_WAIT = 0\n"
        "from pgo2_lightning.cli.main import main; sys.exit(main())"
    )
    with RunFolder(run).locked():
        racers = [
            subprocess.Popen([sys.executable, "-c", impatient, "tell", run, *flags], **PIPES)
            for flags in results
        ]
        assert all("Waiting" in racer.stderr.readline() for racer in racers)
    return [(racer.communicate()[0], racer.returncode) for racer in racers]


def test_one_result_told_by_several_at_once_is_recorded_once(run, spend):
    spend()
    answers = race(run, *[(*SECOND, "--reward=7", "--json")] * 3)
    outcomes = sorted(json.loads(out)["outcome"] for out, _ in answers)
    assert outcomes == ["recorded", "repeated", "repeated"]
    assert rewards(run) == [-1, 7]


def test_of_conflicting_results_at_once_the_accepted_one_is_on_disk(run, spend):
    spend()
    statuses = [status for _, status in race(run, *[(*SECOND, f"--reward={r}") for r in range(3)])]
    assert sorted(statuses) == [0, 2, 2]
    assert rewards(run) == [-1, statuses.index(0)]


def test_changes_to_different_queries_at_once_are_all_kept(run, spend):
    spend(3)
    race(run, *[(f"--query={n}", "--correct", f"--reward={n}") for n in (1, 2, 3)])
    assert rewards(run) == [1, 2, 3]


def test_each_verb_imports_only_what_it_needs(run, spend):
    spend()
    script = """
import sys
from pgo2_lightning.cli.main import main
run, second = sys.argv[1], sys.argv[2:]
assert main(["status", run]) == main(["rollback", run, "--to=offline"]) == 0
assert main(["tell", run, *second, "--reward=7"]) == 0
assert not {"torch", "hydra"} & sys.modules.keys()
assert main(["ask", run, "--obs=1,2"]) == main(["adapt", run]) == 0
assert not {"lightning", "pandas", "matplotlib"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script, run, *SECOND], check=True)
