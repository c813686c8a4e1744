import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from bs4 import BeautifulSoup

from pgo2_lightning import QueryCampaign
from pgo2_lightning.dynamics.held_out import held_out
from pgo2_lightning.evaluation.modelled import acting
from pgo2_lightning.queries.diagnosis import cost_of_queries
from pgo2_lightning.queries.entries import Columns
from pgo2_lightning.runs.campaign_learning import Learning
from pgo2_lightning.runs.folder import RunFolder
from pgo2_lightning.runs.report.page import gather, render
from pgo2_lightning.runs.report.subject import Subject
from pgo2_lightning.runs.report.verdict import figure

LEVEL, SPARE, VALVE = "<script>", "$x$", "=1+1"
ROWS, EPISODE = 1200, 120
GAMMA = "algo.gamma=0.9"  # which keeps rollouts short


def following(level, valve, gain):
    return 0.8 * level + 0.2 * gain * valve


def write_log(path, gains, rewarded=True):
    """A level that settles at gain × valve, one episode for each gain. 50 is best."""
    random, lines = np.random.default_rng(0), []
    for episode, gain in enumerate(gains):
        level = random.uniform(30, 70)
        for _ in range(EPISODE):
            valve = random.uniform(0, 100)
            after = following(level, valve, gain) + random.normal(0, 0.05)
            lines.append([episode, level, 7, valve, after, 7, -abs(after - 50) * rewarded])
            level = after
    header = f"episode,{LEVEL},{SPARE},{VALVE},next_{LEVEL},next_{SPARE},reward"
    np.savetxt(path, lines, "%.4f", ",", header=header, comments="")
    return np.array(lines)


def train_on(train_tiny, folder, *settings):
    return train_tiny(
        folder / "run",
        *("task=custom", f"data.path={folder / 'log.csv'}", "online.queries=30"),
        *(f"data.columns.observations=['{LEVEL}','{SPARE}']", f"data.columns.actions=['{VALVE}']"),
        *("task.action_low=0", "task.action_high=100", "dynamics.history=0"),
        *(GAMMA, "dynamics.policy_steps=0", *settings),
    )


@pytest.fixture(scope="module")
def trained(train_tiny, tmp_path_factory):
    write_log((folder := tmp_path_factory.mktemp("report")) / "log.csv", [1] * (ROWS // EPISODE))
    return train_on(train_tiny, folder, "limits.high=90")


@pytest.fixture
def tank(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "tank")


@pytest.fixture(scope="module")
def facts(trained):
    return gather(RunFolder(trained))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def text_of(page):
    return " ".join(BeautifulSoup(page, "html.parser").body.get_text().split())


def test_names_stay_text_and_the_page_needs_nothing_else(facts, trained):
    page = render(facts)
    soup = BeautifulSoup(page, "html.parser")
    assert {LEVEL, SPARE, VALVE} <= {name.get_text() for name in soup("bdi")}
    assert not soup(["script", "link"]) and str(trained.parent) not in page + json.dumps(facts)
    assert {image["src"][:10] for image in soup("img")} == {"data:image"}
    assert all(soup.find(id=link["href"][1:]) for link in soup("a"))


def test_the_stretches_are_held_out_rows_of_the_file(facts, trained):
    log = np.loadtxt(trained.parent / "log.csv", delimiter=",", skiprows=1)
    stretches = facts["model"]["held_out"]["columns"][0]["stretches"]
    assert len(stretches) == 2
    for stretch in stretches:
        rows = stretch["row"] - 2 + np.arange(40)
        assert held_out(ROWS)[rows].all()
        assert stretch["measured"][1:] == pytest.approx(log[rows, 4], abs=1e-3)
        assert stretch["predicted"] == pytest.approx(stretch["measured"], abs=0.5)


def test_the_step_response_is_the_systems_in_the_users_units(facts):
    (response,) = facts["model"]["responses"]
    level, spare = response["columns"]
    expected = response["size"] * (1 - 0.8 ** np.arange(11))
    assert level["curves"]["logged"]["mean"][:11] == pytest.approx(expected, abs=0.6)
    assert level["moves"] and not spare["moves"] and "now" not in level["curves"]


def test_it_agrees_with_evaluate_and_with_the_limits(facts, trained, pgo2):
    evaluated, found = pgo2("evaluate", trained, "--json").json, facts["comparison"]
    assert found["estimate"] == pytest.approx(evaluated["estimate"])
    assert found["log"] == evaluated["log_estimate"]
    assert facts["verdict"]["outcome"] == "better"
    assert facts["limits"]["actions"] == [{"name": VALVE, "low": 0, "high": 90, "max_change": None}]


def test_each_query_is_shown_with_its_prediction_and_its_cost(tank):
    random, level, told = np.random.default_rng(0), 50.0, []
    for number in range(1, 21):
        after = following(level, valve := random.uniform(40, 90), 0.7)
        told.append({"query": number, "observation": [level, 7], "action": [valve]})
        told[-1] |= {
            "reward": -abs(after - 50),
            "next_observation": [after + 25 * (number == 9), 7],
        }
        level = after
    QueryCampaign(tank).tell_many([*told, {"query": 15, "discard": True}])
    facts, run = gather(RunFolder(tank)), Subject(RunFolder(tank))
    rows = facts["queries"]["rows"]
    assert [row["query"] for row in rows if row["suspect"]] == [9]
    assert [row["query"] for row in rows if row["given_up"] is None] == [9, 15]
    assert rows[14]["discarded"] and rows[14]["happened"] is None and rows[0]["unexpected"]
    assert rows[0]["predicted"][LEVEL] == pytest.approx(following(50, *told[0]["action"], 1), 0.01)
    corrected = run.present.simulator
    with torch.no_grad():
        total = cost_of_queries(corrected, acting(run.offline, corrected))
    assert facts["queries"]["given_up"] == pytest.approx(total, abs=1e-3)
    curves = facts["model"]["responses"][0]["columns"][0]["curves"]
    assert curves["now"]["mean"][1] == pytest.approx(0.7 * curves["logged"]["mean"][1], rel=0.05)
    assert facts["verdict"]["outcome"] is None and facts["policies"]["behind"]
    assert "The controller before the change" in text_of(render(facts))


def test_after_a_change_the_yardstick_is_the_later_log_since_then(tank, tmp_path):
    rows = write_log(later := tmp_path / "later.csv", [1] * 4 + [0.75] * 4)
    folder = RunFolder(tank)
    Learning(folder, Columns.of(folder.read_spaces()), folder.open_journal()).add_update(later)
    facts = gather(RunFolder(tank))
    score = facts["comparison"]["later"]
    assert score["value"] * (1 - score["gamma"]) == pytest.approx(rows[480:, -1].mean(), rel=0.25)
    assert "measured in later.csv" in text_of(render(facts))
    write_log(later, [1] * 8)
    assert gather(RunFolder(tank))["comparison"]["later"] is None


def test_with_no_reward_it_gives_a_reason_and_no_number(train_tiny, tmp_path):
    write_log(tmp_path / "log.csv", [1, 1], rewarded=False)
    run = train_on(train_tiny, tmp_path, "algo=bc")
    before, facts = contents(run), gather(RunFolder(run))
    assert facts["comparison"]["estimate"] is facts["comparison"]["log"] is None
    assert "no estimate of the policy's score: the log has no reward" in text_of(render(facts))
    assert facts["model"]["fitted_now"] and contents(run) == before


def test_one_long_episode_is_not_judged_by_its_first_steps(train_tiny, tmp_path):
    rewards = np.where(np.arange(ROWS) < 100, -10, -1)
    rows = np.column_stack([np.arange(ROWS) % 7, np.zeros(ROWS), np.arange(ROWS) % 5, rewards])
    header = f"{LEVEL},{SPARE},{VALVE},reward"
    np.savetxt(tmp_path / "log.csv", rows, "%d", ",", header=header, comments="")
    score = gather(RunFolder(train_on(train_tiny, tmp_path, "algo=bc")))["comparison"]["log"]
    assert score["low"] < 10 * rewards.mean() < score["high"] < 0


def test_a_table_tells_known_steps_from_new_ones(train_tiny, tmp_path):
    rows = "".join(f"{n % 3},1,{(n + 1) % 3},-1\n" for n in range(90))
    (tmp_path / "log.csv").write_text(f"obs,action,next_obs,reward\n{rows}")
    settings = "task=custom", "task.action_count=2", f"data.path={tmp_path / 'log.csv'}"
    campaign = QueryCampaign(run := train_tiny(tmp_path / "run", *settings, GAMMA))
    for number, (state, action, after) in enumerate([(0, 1, 1), (1, 0, 1), (1, 1, 0)], 1):
        campaign.tell(number, -1, [after], observation=[state], action=action)
    facts = gather(RunFolder(run))
    rows = [(row["predicted"], row["unexpected"]) for row in facts["queries"]["rows"]]
    assert rows == [({"obs": 1}, False), (None, False), ({"obs": 2}, True)]
    assert facts["change"]["changed"] and "There are no step responses" in text_of(render(facts))


def test_categories_are_shown_by_name(train_tiny, tmp_path):
    random = np.random.default_rng(0)
    pumps = random.choice(["slow", "fast"], 100, p=[0.8, 0.2])
    rows = [f"{random.normal()},{'AB'[n % 2]},{pump},{n % 3},1" for n, pump in enumerate(pumps)]
    rows = [f"{row},{random.normal()},A" for row in rows]
    header = "obs_x,obs_mode,action,reward,truncated,next_obs_x,next_obs_mode"
    (tmp_path / "log.csv").write_text("\n".join([header, *rows]))
    settings = "task=custom", f"data.path={tmp_path / 'log.csv'}", "dynamics.policy_steps=0"
    run = train_tiny(tmp_path / "run", *settings, GAMMA)
    QueryCampaign(run).tell(1, 1, [0.5, "A"], observation=[0, "B"], action="fast")
    text = text_of(render(gather(RunFolder(run))))
    assert "From action=slow to action=fast" in text and "obs_mode B → A" in text
    assert "predicts one step at a time" in text


def test_a_released_run_is_reported_and_left_as_it_was(pgo2, tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "system/released/format2.zip", tmp_path)
    (run := tmp_path / "usual").joinpath("dynamics.pt").write_bytes(b"damaged")
    before, out = contents(run), tmp_path / "report.html"
    out.write_text("old")
    answer = pgo2("report", run, "--out", out, "--json").json
    assert answer["change"]["findings"][0] == "action has -1.00 of its old effect on obs_level."
    assert "10 of 100 tries" in text_of(out.read_text("utf-8")) and contents(run) == before


def test_only_an_html_file_is_overwritten(pgo2, tank):
    before, result = contents(tank), pgo2("report", tank, "--out", tank / "config.yaml")
    assert result.status == 2 and "ends in .html" in result.err and contents(tank) == before


def test_figures_are_written_as_people_write_them():
    values = [1234567.8, 100.0, -0.012344, 0.0, 2e-9, None, "AUTO"]
    assert [*map(figure, values)] == ["1,234,568", "100", "−0.01234", "0", "2e−09", "–", "AUTO"]
