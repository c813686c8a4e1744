"""The domains, and the methods' own ways of asking, through the command."""

import json

import numpy as np
import pytest
import torch
from torch.nn.utils import parameters_to_vector

from pgo2_lightning import QueryCampaign, load_policy
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.queries.journal import Journal
from pgo2_lightning.runs.folder import OFFLINE, RunFolder

DOMAINS = {"maze2d": "mujoco", "walker2d": "mujoco", "power": "lightsim2grid", "breakout": "ale_py"}


@pytest.mark.parametrize(
    "task",
    [pytest.param(task, marks=[pytest.mark.slow] * (task == "breakout")) for task in DOMAINS],
)
def test_a_domain_runs_resumes_among_its_queries_and_draws(task, new_lab, capsys):
    pytest.importorskip(DOMAINS[task])
    settings = f"task={task}", "task.log_rows=700", "evaluation.max_starts=1", "online.queries=4"
    settings += "model.conv_channels=[4,4]", "model.conv_features=16"
    whole, stopped = new_lab(), new_lab()
    stop = "callbacks.stop={_target_:lab_parts.Interrupt,how:SIGINT,phase:online,step:2}"
    assert whole.train("grid", *settings) == 0
    assert stopped.train("grid", *settings, stop) == 130
    assert stopped.resume("callbacks.stop=null", "report.plots=true") == 0
    assert stopped.outcome() == whole.outcome()
    assert list(whole.json("results.json")["online"]["starts"]) == ["unseen", "seen"]
    assert (stopped.run / "plots" / "online_rollouts.png").exists()
    capsys.readouterr()
    assert whole.command("status", "run") == 0
    assert len(capsys.readouterr().out) < 30_000
    assert whole.command("status", "run", "--json") == 0
    assert json.loads(capsys.readouterr().out)["used"] == 4
    assert whole.command("evaluate", "run", "--method", "lstd") == (2 if task == "breakout" else 0)


def test_dagger_learns_a_users_experts_answers_on_its_own_path(lab):
    settings = "task=lab_tasks.Chain", "task.shift=skilled", "algo=dagger", "offline.lr=0.01"
    settings += "offline.steps=100", "online.replay_share=1"
    assert lab.train("grid", *settings, "algo.expert=lab_tasks.always_left") == 0
    queries = Journal.open(lab.run / "journal.json").queries
    assert {query.label for query in queries} == {-1} and queries[0].action == 1
    assert load_policy(lab.run).act([[1], [2], [3]]).tolist() == [-1, -1, -1]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("algo=dagger algo.expert=lab_tasks.ENDS", "is not a function"),
        ("algo=dagger algo.expert=numpy.sum", "The expert's action must be a whole number"),
        ("algo=bc algo.expert=lab_tasks.always_left", "only with algo=dagger"),
    ],
)
def test_a_wrong_expert_is_named(settings, words, lab, capsys):
    assert lab.train("grid", *settings.split()) == 2
    assert words in capsys.readouterr().err


@pytest.mark.parametrize("algo", ["o2rl", "ploff", "vi_lcb"])
def test_asking_by_hand_gives_a_baseline_the_policy_that_train_does(algo, new_lab):
    automatic, by_hand = new_lab(), new_lab()
    settings = "task=lab_tasks.Chain", f"algo={algo}", "online.updates_per_query=2"
    assert automatic.train("grid", *settings, "online.queries=3") == 0
    assert by_hand.train("grid", *settings, "online.queries=0") == 0
    config = by_hand.run / "config.yaml"
    config.write_text(config.read_text().replace("queries: 0", "queries: 3"))
    campaign = QueryCampaign(by_hand.run)
    for query in Journal.open(automatic.run / "journal.json").queries:
        assert campaign.ask(query.observation).action == query.action
        campaign.tell(
            query.number, query.reward, query.next_observation, terminated=query.terminated
        )
    assert campaign.adapt().accepted
    for ours, theirs in zip(
        *(load_policy(lab.run).state_dict().values() for lab in (automatic, by_hand)), strict=True
    ):
        assert np.array_equal(ours, theirs)


@pytest.mark.parametrize("algo", ["cql", "iql"])
def test_a_baselines_first_online_step_is_in_proportion_to_its_share_of_the_rate(algo, new_lab):
    def step(share):
        lab = new_lab()
        online = "online.queries=1", "online.updates_per_query=1", f"online.lr_share={share}"
        settings = "task=lab_tasks.Chain", f"algo={algo}", "offline.cosine_decay=true", *online
        assert lab.train("grid", *settings) == 0
        folder = RunFolder(lab.run)
        for optimizer in torch.load(folder.online_checkpoint)["optimizers"]:
            for group in optimizer["param_groups"]:
                assert group["lr"] == pytest.approx(share * group["initial_lr"])
        policies = Policy.load(folder.policy(OFFLINE)), load_policy(lab.run)
        before, after = (parameters_to_vector(policy.parameters()) for policy in policies)
        return (after - before).norm().item()

    assert step(0.1) / step(1) == pytest.approx(0.1, rel=0.02)
