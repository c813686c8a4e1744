"""Limits bind every query, policy and export, and a bad reading gives no action."""

import json
import shutil

import numpy as np
import pytest
import torch

from pgo2_lightning import QueryCampaign, UserError, load_policy
from pgo2_lightning.policies.guard import NO_ACTION
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.runs.compose import compose
from pgo2_lightning.runs.folder import RunFolder

STATES = np.random.default_rng(0).normal([500, -5], [30, 2], (40, 2)).astype(np.float32)


def exported(pgo2, run, *flags):
    assert pgo2("export", run, "--out", run / "policy.pt2", *flags).status == 0
    return torch.export.load(run / "policy.pt2").module()


@pytest.fixture(scope="module")
def limited(trained_box, tmp_path_factory):
    run = shutil.copytree(trained_box, tmp_path_factory.mktemp("limited") / "run")
    changes = {"low.valve": 10.1, "high.valve": 60.1, "max_change": [0.3, 1], "fallback": [40, 0]}
    QueryCampaign(run).set_limits(changes)
    return run


def test_they_bind_queries_that_name_none(limited, tmp_path):
    campaign = QueryCampaign(shutil.copytree(limited, tmp_path / "run"))
    with pytest.raises(UserError, match="--last-action"):
        campaign.ask(STATES[0])
    first = campaign.ask(STATES[0], last_action=[60, 0])
    assert (first.limits["low"][0], first.limits["high"][0]) == (59.7, 60.1)
    campaign.tell(1, -1, STATES[1], action=[10.2, 0])
    assert 10.1 <= campaign.ask(STATES[1], high=100, max_change=50).action[0] <= 10.5


@pytest.mark.parametrize("start", [10.1, 35.0, 60.1])
def test_a_controller_keeps_them_exactly(limited, start):
    controller = load_policy(limited).controller([start, 0])
    valves = np.array([np.float32(start), *(controller.step(s)[0] for s in STATES)], float)
    assert valves[1:].min() >= 10.1 and valves[1:].max() <= 60.1
    assert 0.29 < np.abs(np.diff(valves)).max() <= 0.3


def test_act_refuses_to_guess_the_last_action(limited):
    policy = load_policy(limited)
    with pytest.raises(UserError, match="controller"):
        policy.act(STATES[0])
    assert policy.act(STATES[0], last_action=[20, 0])[0] == pytest.approx(20, abs=0.3)
    assert policy.controller().step(STATES[0])[0] == pytest.approx(40, abs=0.3)


def test_the_export_agrees_and_ramps_to_the_fallback_on_a_bad_reading(pgo2, limited, tmp_path):
    run = shutil.copytree(limited, tmp_path / "run")
    module, controller = exported(pgo2, run), load_policy(run).controller([45, 0])
    readings = np.float32([*STATES[:3], [np.nan, -5], [-9999, -5], [500, np.inf], STATES[3]])
    state, valves = torch.tensor([[[45.0, 0]]]), []
    for reading in readings:
        actions, state = module(torch.tensor(reading[None]), state)
        assert actions[0].numpy() == pytest.approx(controller.step(reading), abs=1e-3)
        valves.append(float(actions[0, 0]))
    assert np.diff(valves)[2:5] == pytest.approx([-0.3] * 3, abs=1e-4)


def test_with_no_fallback_act_refuses_a_wild_reading_by_name(run):
    policy = load_policy(run)
    for reading, words in ([-9999, -5], "level=-9999"), ([500, np.nan], "heat=nan"):
        with pytest.raises(UserError, match=words):
            policy.act(reading)
    assert np.isfinite(policy.act([800, -5])).all()  # ten deviations out, and no fault


def test_a_discarded_try_says_nothing_of_where_the_valve_stands(limited, tmp_path):
    campaign = QueryCampaign(shutil.copytree(limited, tmp_path / "run"))
    campaign.ask(STATES[0], last_action=[20, 0])
    campaign.tell(1, discard=True)
    with pytest.raises(UserError, match="--last-action"):
        campaign.ask(STATES[0])


def test_a_wild_last_action_is_a_bad_reading(limited):
    valve = load_policy(limited).act(STATES[0], last_action=[-9999, 0])[0]
    assert valve == 40


def test_they_go_with_a_policys_file_and_to_a_run_made_from_this_one(limited):
    (saved,) = (Policy.load(path) for path in limited.glob("policies/adapted-*.pt"))
    assert saved.guard.limits.max_change == [0.3, 1]
    config = compose({"offline.from_run": str(limited), "limits.low": None}, limited / "no conf")
    assert (config.limits.high, config.limits.low) == ({"valve": 60.1}, None)


def test_new_limits_void_a_pending_query(campaign):
    campaign.ask(STATES[0])
    campaign.set_limits({"fallback": [40, 0]})
    assert campaign.status().pending is None
    assert campaign.ask(STATES[0]).query == 1 and campaign.status().pending


def test_masks_and_bounds_on_discrete_actions(pgo2, discrete_run):
    free = load_policy(discrete_run).act(STATES)
    masks = np.arange(5) != free[:, None]
    masked = load_policy(discrete_run).act(STATES, mask=masks)
    assert (masked != free).all()
    with pytest.raises(UserError, match="leave no action"):
        load_policy(discrete_run).act(STATES[0], mask=[False] * 5)
    masks[0] = False
    actions = exported(pgo2, discrete_run, "--masks")(*map(torch.tensor, (STATES, masks)))
    assert actions.tolist() == [NO_ACTION, *masked[1:]]

    assert pgo2("limits", discrete_run, "low=1", "limits.high=3", "max_change=1").status == 0
    controller = load_policy(discrete_run).controller(3)
    pumps = [3, *map(controller.step, STATES)]
    assert set(pumps) <= {1, 2, 3} and np.abs(np.diff(pumps)).max() <= 1
    assert QueryCampaign(discrete_run).ask(STATES[0], last_action=1).limits == {"allowed": [1, 2]}


def test_a_policy_not_trained_under_an_observations_limit_does_not_leave(pgo2, run):
    said = pgo2("limits", run, "observation_high.level=650", "--json").json
    assert said["limits"] == {"observation_high": {"level": 650}}
    assert load_policy(run).guard.limits.observation_high[0] == 650
    assert pgo2("rollback", run).status == 0
    refused = pgo2("export", run, "--out", run / "policy.pt2")
    assert refused.status == 2 and "pgo2 adapt" in refused.err
    assert pgo2("adapt", run).status == 0 and load_policy(run)
    assert pgo2("limits", run, "observation_high.level=480").status == 0
    with pytest.raises(UserError, match="training found none that keeps it"):
        load_policy(run)
    assert "No limits" in pgo2("limits", run, "observation_high.level=null").out


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("low.valve=70 high.valve=60", "No value of valve"),
        ("high.valv=60", "Did you mean 'valve'"),
        ("max_change=-1", "0 or more"),
        ("high.valve=60 fallback=[70,0]", "limits.fallback must be from"),
        ("fallback.valve=40", "no value for trim"),
        ("observation_high.lvl=1", "Did you mean 'level'"),
        ("observation_low.level=5 observation_high.level=4", "must be below"),
        ("hihg=1", "limits.high"),
        ("high=nan", "finite"),
    ],
)
def test_a_bad_limit_is_named_and_changes_nothing(pgo2, run, settings, message):
    before, refused = (run / "config.yaml").read_bytes(), pgo2("limits", run, *settings.split())
    assert refused.status == 2 and message in refused.err
    assert (run / "config.yaml").read_bytes() == before


@pytest.fixture
def pendulum(pgo2, tmp_path):
    log = tmp_path / "log.hdf5"
    sizes = "--steps=400", "--max-episode-steps=20"
    assert pgo2("collect", "Pendulum-v1", *sizes, f"--out={log}").status == 0
    return "task=custom", "task.env_id=Pendulum-v1", f"data.path={log}", "online.queries=6"


def told(run):
    return json.loads((run / "journal.json").read_text())["queries"]


def test_a_run_with_an_environment_resumes_under_new_limits(pgo2, train_tiny, pendulum, tmp_path):
    small = "dynamics.horizon=2", "dynamics.members=2", "dynamics.width=8", "algo.gamma=0.5"
    run = train_tiny(tmp_path / "run", *pendulum, *small, "online.guard=false")
    resume, before = ("train", f"run.dir={run}", "resume=true"), told(run)
    assert any(not 1 <= query["action"][0] <= 1.5 for query in before)
    refused = pgo2(*resume, "limits.low=1")
    assert refused.status == 2 and f"pgo2 limits {run}" in refused.err
    assert pgo2("limits", run, "low=1", "high=1.5").status == 0
    trained = QueryCampaign(run).status().policy
    assert trained != "offline" and pgo2(*resume).status == 0
    assert (told(run), QueryCampaign(run).status().policy) == (before, trained)

    assert pgo2(*resume, "online.queries=9").status == 0
    assert told(run)[:6] == before
    assert [1 <= query["action"][0] <= 1.5 for query in told(run)[6:]] == [True] * 3
    history = RunFolder(run).history()
    assert history.version(history.current)["limits"] == {"low": 1, "high": 1.5}
    actions = load_policy(run).act([query["observation"] for query in before])
    assert actions.min() >= 1 and actions.max() <= 1.5


def test_a_run_with_an_environment_keeps_them_in_queries(pgo2, train_tiny, pendulum, tmp_path):
    limits = "limits.low=0.5", "limits.max_change=0.1", "limits.fallback=1"
    run = train_tiny(tmp_path / "run", *pendulum, *limits, "algo=td3bc", "evaluation.episodes=1")
    torques = [1, *(query["action"][0] for query in told(run))]
    assert len(torques) == 7 and min(torques) >= 0.5 and np.abs(np.diff(torques)).max() < 0.1 + 1e-9
    refused = pgo2("limits", run, "observation_high.observations_2=1")
    assert refused.status == 2 and "needs algo=pgo2" in refused.err
