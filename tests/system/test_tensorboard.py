"""docs/tensorboard.md, against real event files."""

import re
from pathlib import Path

import pytest
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

from pgo2_lightning.runs.settings import KEYS

PAGE = (Path(__file__).parents[2] / "docs/tensorboard.md").read_text(encoding="utf-8")


def documented(heading):
    """The names in the first column of that section's tables."""
    section = PAGE.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    cells = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
    return {name for cell in cells for name in re.findall("`(.*?)`", cell)}


@pytest.fixture(scope="module")
def runs(finished):
    return [
        finished("grid", "report.plots=true"),
        finished("Tank", "evaluation.episodes=2", "evaluation.every=8"),
        finished("Tank", "algo.backup=in_sample", "offline.held_out=0.1"),
    ]


def test_the_page_lists_exactly_the_scalars_that_are_logged(runs, finished):
    tags = {tag for lab in runs for tag in lab.events().Tags()["scalars"]}
    for task, algo in (("Tank", "o2rl"), ("Tank", "bear"), ("grid", "lspi"), ("grid", "iq_learn")):
        own = finished(task, f"algo={algo}", "online.queries=1").events().Tags()["scalars"]
        tags |= {re.sub(r"^online/(\w+?)_", r"\1/", tag) for tag in own}
    general = {re.sub(r"^(offline|online)_\w+/", "PHASE_STARTS/", tag) for tag in tags}
    assert general == documented("Scalars") | documented("Hyper-parameters")


def test_the_page_lists_exactly_the_pictures_that_are_drawn(runs):
    tags = runs[0].events().Tags()["images"]
    assert {tag.partition("/")[2] for tag in tags} == documented("Pictures") - {
        "rollouts",
        "reward",
    }
    assert {f"{tag.replace('/', '_')}.png" for tag in tags} == {
        path.name for path in (runs[0].run / "plots").iterdir()
    }


def test_figures_stand_at_their_steps_and_agree_with_the_runs_files(runs):
    lab = runs[1]
    events, results = lab.events(), lab.json("results.json")

    def series(tag):
        return {event.step: event.value for event in events.Scalars(tag)}

    assert list(series("loss/q")) == list(series("solver/gap_max")) == [4, 8, 12]
    assert list(series("offline_resets/return")) == [8, 12]
    ends = {0: results["offline"]["return"], 12: results["online"]["return"]}
    assert series("online_resets/return") == pytest.approx(ends)
    for name in ("reward", "anchor_distance"):
        journalled = {query["number"]: query[name] for query in lab.json("journal.json")["queries"]}
        assert series(f"query/{name}") == pytest.approx(journalled)


def test_every_key_is_a_hyperparameter(runs):
    content = runs[1].events().PluginTagToContent("hparams")["_hparams_/session_start_info"]
    settings = parse_session_start_info_plugin_data(content).hparams
    assert set(settings) == set(KEYS)
    assert settings["offline.steps"].number_value == 12


def test_self_log_lands_on_the_same_step_axis_after_a_resume(lab):
    stop = "callbacks.s={_target_:lab_parts.Interrupt,how:SIGINT,phase:%s,step:6}"
    assert lab.train("Tank", "callbacks.log=lab_parts.LogStep", stop % "offline") == 130
    assert lab.resume(stop % "online") == 130
    assert lab.resume() == 0
    events = lab.events()
    # The signal falls between the sixth query's self.log and Lightning's writing it.
    queries = [number for number in range(1, 13) if number != 6]
    for phase, steps in (("offline", [4, 8, 12]), ("online", queries), ("final_fit", [4])):
        found = sorted((event.step, event.value) for event in events.Scalars(f"mine/{phase}"))
        assert found == [(step, step) for step in steps]
    assert "epoch" not in events.Tags()["scalars"]
