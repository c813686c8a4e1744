"""A heater that acts a step late, from its log to next month's: T′ = 0.7·T + 0.3·gain·u[t − 1]."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch

from pgo2_lightning import QueryCampaign, UserError, load_policy
from pgo2_lightning.cli.main import main
from pgo2_lightning.data.storage import open_log

GOAL = "-abs(next_temp - 60) - 0.02 * abs(valve - previous_valve)"
SETTINGS = """task=custom task.action_low=0 task.action_high=100 data.columns.observations=temp
data.columns.actions=valve algo.gamma=0.9 offline.steps=100 model.width=48 solver.iterations=3
dynamics.steps=200 dynamics.width=16 dynamics.policy_steps=200 dynamics.horizon=8
online.fit_steps=200 online.metric_updates=0 report.progress=false report.plots=false""".split()  # noqa: SIM905


class Heater:
    def __init__(self, seed, gain=1.0):
        self.rng, self.gain, self.temp, self.valve = np.random.default_rng(seed), gain, 50.0, 50.0

    def step(self, valve):
        self.temp = 0.7 * self.temp + 0.3 * self.gain * self.valve + self.rng.normal(0, 0.1)
        self.valve = float(np.ravel(valve)[0])
        return self.temp


def write(path, seed, rows=3000, fouls_at=None, start="2026-03-01"):
    heater, lines = Heater(seed), []
    for row in range(rows):
        heater.gain = 0.8 if fouls_at is not None and row >= fouls_at else 1.0
        valve = np.clip(60 + 0.3 * (60 - heater.temp) + heater.rng.normal(0, 12), 0, 100)
        lines.append((heater.temp, valve))
        heater.step(valve)
    table = pd.DataFrame(lines, columns=["temp", "valve"])
    table.insert(0, "time", pd.date_range(start, periods=rows, freq="min"))
    table.to_csv(path, index=False)
    return path


def temperatures(step, gain=1.0, steps=150):
    heater = Heater(7, gain)
    return np.array([heater.step(step([heater.temp])) for _ in range(steps)])


def miss(run, gain=1.0):
    return np.abs(temperatures(load_policy(run).controller().step, gain)[20:] - 60).mean()


def train(run, *settings):
    given = f"data.path={run.parent / 'log.csv'}", f"data.reward={GOAL}", f"run.dir={run}"
    assert main(["train", *SETTINGS, *given, *settings]) == 0
    return run


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("heater") / "log.csv", 0).parent
    return train(folder / "run", "model.history=auto")


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


def test_a_policy_with_memory_is_the_same_through_act_controller_and_export(pgo2, run):
    assert miss(run) < 0.3  # the noise alone costs about 0.1
    policy, history, heater = load_policy(run), [], Heater(1)
    with pytest.raises(UserError, match="history="):
        policy.act([50])
    assert pgo2("export", run, "--out", run / "p.pt2", "--json").json["beyond_tolerance"] == 0
    module, controller = torch.export.load(run / "p.pt2").module(), policy.controller()
    state = torch.full((1, policy.lags, 2), torch.nan)
    for _ in range(6):
        seen = [heater.temp]
        valve, (exported, state) = controller.step(seen), module(torch.tensor([seen]), state)
        assert valve == pytest.approx(policy.act(seen, history=history), abs=1e-3)
        assert valve == pytest.approx(exported[0].numpy(), abs=1e-2)
        history.append((seen, valve))
        heater.step(valve)
    assert (
        abs(policy.act([60], history=[([60], [0])]) - policy.act([60], history=[([60], [99])])) > 5
    )


def test_the_formula_gives_each_querys_reward(run):
    campaign = QueryCampaign(run)
    campaign.ask([55], last_action=[40])
    campaign.tell(1, next_observation=[57], action=[50])
    campaign.tell(2, next_observation=[61], observation=[57], action=[70])
    assert [q["reward"] for q in campaign.status().queries] == pytest.approx([-3.2, -1.4])
    campaign.tell(2, next_observation=[62], correct=True)
    assert campaign.status().queries[1]["reward"] == pytest.approx(-2.4)
    campaign.tell(1, action=[20], correct=True)
    assert campaign.status().queries[1]["reward"] == pytest.approx(-3)


def test_a_new_goal_keeps_the_model(trained):
    goal = "data.reward=-abs(next_temp - 55)"
    run = train(
        trained.parent / "cooler", goal, "model.history=auto", f"offline.from_run={trained}"
    )
    assert (run / "dynamics.pt").samefile(trained / "dynamics.pt")
    assert temperatures(load_policy(run).controller().step)[20:].mean() == pytest.approx(
        55, abs=0.3
    )


def test_a_later_log_dates_a_change_and_the_policy_follows_it_there_and_back(pgo2, run, tmp_path):
    campaign, before = QueryCampaign(run), miss(run, 0.8)
    same = campaign.update(write(tmp_path / "same.csv", 1))
    assert (same.changed, same.accepted, same.since) == (False, False, None)
    fouled = write(tmp_path / "fouled.csv", 2, fouls_at=1500)  # 2026-03-02 01:00
    predicted = pgo2("evaluate", run, "--data", fouled, "--json").json["estimate"]
    assert predicted["high"] < pgo2("evaluate", run, "--json").json["estimate"]["low"]

    update = pgo2("update", run, fouled, "--json").json
    assert update["accepted"] and update["queries"] == 0 and campaign.status().remaining == 100
    assert update["findings"] == ["valve has 0.80 of its old effect on temp."]
    since = pd.Timestamp(update["since"].removeprefix("about ").partition(" (")[0])
    assert abs(since - pd.Timestamp("2026-03-02 01:00")) < pd.Timedelta("40min")
    assert miss(run, 0.8) < 0.4 < before / 3

    with pytest.raises(UserError, match="needs the newest log"):
        campaign.update(write(tmp_path / "old.csv", 3, 300, start="2026-02-01"))
    cleaned = campaign.update(write(tmp_path / "cleaned.csv", 3))
    assert cleaned.accepted and not cleaned.changed and miss(run) < 0.3
    assert [campaign.rollback(), campaign.rollback()] == ["adapted-1", "offline"]
    assert campaign.adapt().reason == "no query has been told yet"  # the later logs are withdrawn


def test_the_estimate_holds_the_truth(pgo2, run):
    report, policy, totals = pgo2("evaluate", run, "--json").json, load_policy(run), []
    log = open_log(run / "log.npz")
    for row in range(20, len(log), 60):  # one long episode is judged from starts all along it
        heater, past = (
            Heater(row),
            [(log.observations[k], log.actions[k]) for k in range(row - 8, row)],
        )
        heater.temp, heater.valve = float(log.observations[row, 0]), float(past[-1][1][0])
        controller, total = policy.controller(), 0.0
        controller.remember(past)
        for step in range(45):
            last, valve = heater.valve, controller.step([heater.temp])[0]
            total -= 0.9**step * (abs(heater.step(valve) - 60) + 0.02 * abs(valve - last))
        totals.append(total)
    estimate = report["estimate"]
    assert report["log_estimate"]["high"] < estimate["low"] < np.mean(totals) < estimate["high"]


def test_a_limit_below_the_goal_holds_for_the_policy_and_for_queries(pgo2, run):
    campaign, heater = QueryCampaign(run), Heater(4)
    assert campaign.set_limits({"observation_high.temp": 58, "fallback": 30}).accepted
    seen = temperatures(load_policy(run).controller().step)
    assert seen.max() < 58 < seen[20:].mean() + 3
    for _ in range(12):
        asked = campaign.ask([heater.temp])
        campaign.tell(asked.query, next_observation=[heater.step(asked.action)])
        assert heater.temp < 58 and (asked.safe or asked.query == 1)  # whose past is not known
    assert heater.temp > 54
    too_late = pgo2("ask", run, "--obs=70")
    assert "NO ACTION IS PREDICTED SAFE" in too_late.out and "valve=30" in too_late.out
