import json
import shutil

import gymnasium as gym
import numpy as np
import pytest
import torch

from pgo2_lightning import load_policy
from pgo2_lightning.cli.main import main
from pgo2_lightning.runs.folder import PolicyHistory, RunFolder

TINY = "offline.steps=20", "online.queries=0", "report.progress=false", "report.plots=false"


@pytest.fixture(scope="module")
def pole_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pole")
    log = folder / "log.hdf5"
    assert main(["collect", "CartPole-v1", "--steps", "600", "--out", str(log)]) == 0
    task = "task=custom", "task.env_id=CartPole-v1", f"data.path={log}", "evaluation.episodes=5"
    assert main(["train", *task, *TINY, f"run.dir={folder / 'run'}"]) == 0
    return folder / "run"


@pytest.fixture(scope="module")
def bandit_run(tmp_path_factory):
    """Action 0 pays 1,000, action 1 pays 3,000, and action 2 is never tried."""
    folder = tmp_path_factory.mktemp("bandit")
    actions = np.arange(400) % 2
    np.savez(
        folder / "log.npz",
        observations=np.arange(400.0)[:, None] % 5,
        actions=actions,
        rewards=1000 + 2000.0 * actions,
        terminals=np.ones(400, bool),
    )
    task = "task=custom", "task.action_count=3", f"data.path={folder / 'log.npz'}"
    assert main(["train", *task, *TINY, "offline.steps=60", f"run.dir={folder / 'run'}"]) == 0
    return folder / "run"


@pytest.fixture
def evaluate(capsys):
    def run(*arguments):
        capsys.readouterr()
        assert main(["evaluate", *map(str, arguments)]) == 0
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in arguments else " ".join(printed.split())

    return run


def test_rollouts_equal_a_plain_loop(pole_run, evaluate):
    policy, env, lengths = load_policy(pole_run), gym.make("CartPole-v1"), []
    for seed in range(1000, 1005):
        observation, ended, steps = env.reset(seed=seed)[0], [], 0
        while not any(ended):
            observation, _, *ended, _ = env.step(int(policy.act(observation)))
            steps += 1
        lengths.append(steps)
    report = evaluate(pole_run, "--json")
    assert (report["method"], report["score"]) == ("rollouts", None)
    assert report["return"] == pytest.approx(np.mean(lengths))
    discounted = np.mean([(1 - 0.99**steps) / 0.01 for steps in lengths])
    assert report["estimate"]["value"] == pytest.approx(discounted)
    assert report["estimate"]["gamma"] == 0.99
    assert f"return {np.mean(lengths):.6g}" in evaluate(pole_run)


def test_fitted_q_can_be_asked_for_and_leaves_the_run_alone(pole_run, evaluate):
    def files():
        return {path: path.read_bytes() for path in pole_run.rglob("*") if path.is_file()}

    before = files()
    report = evaluate(pole_run, "--method", "fitted-q", "--json")
    assert report["method"] == "fitted-q"
    assert 1 < report["log_estimate"]["low"] < report["log_estimate"]["high"] < 30
    assert files() == before


def test_without_an_environment_the_log_gives_the_value(bandit_run, evaluate):
    report = evaluate(bandit_run, "--json")
    assert report["estimate"] == pytest.approx(
        {"value": 3000, "low": 3000, "high": 3000, "gamma": 0.99}
    )
    assert report["log_estimate"]["value"] == pytest.approx(2000)
    assert report["warnings"] == []
    text = evaluate(bandit_run)
    assert "this policy's value 3,000" in text
    assert "does not cover" in text


def test_a_policy_that_leaves_the_log_gets_no_number(bandit_run, tmp_path, evaluate):
    folder = RunFolder(shutil.copytree(bandit_run, tmp_path / "run"))
    policy = load_policy(folder.path)
    with torch.no_grad():
        policy.network.pull.fill_(1)
        policy.network.prior_path[-1].bias[2] = 1e3
    policy.save(folder.policy("adapted-1"))
    versions = [*folder.history().versions, {"name": "adapted-1", "queries": 9, "reason": ""}]
    folder.write_history(PolicyHistory("adapted-1", versions))
    text = evaluate(folder.path)
    assert "cannot be told: the policy leaves the log's support" in text
    assert evaluate(folder.path, "--json")["estimate"] is None
    assert "the old system" in text
    assert "Warning" not in evaluate(folder.path, "--policy", "offline")


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--method", "rollouts"], "task.env_id"), (["--policy", "ofline"], "mean 'offline'")],
)
def test_mistakes_are_named(bandit_run, flags, message, capsys):
    assert main(["evaluate", str(bandit_run), *flags]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("flags", ["lsmc", "lstd --incremental", "lstd-lambda --lambda 0.5"])
def test_least_squares_gives_a_bandits_means_and_says_which_method_it_was(
    flags, bandit_run, capsys
):
    command = ["evaluate", str(bandit_run), "--method", *flags.split()]
    capsys.readouterr()
    assert main([*command, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["method"], report["warnings"]) == (flags.split()[0], [])
    values = report["estimate"]["value"], report["log_estimate"]["value"]
    assert values == pytest.approx((3000, 2000))
    assert main(command) == 0
    assert {1: "by LSMC ", 0: "by LSTD ", 0.5: "by LSTD(0.5) "}[
        report["lambda"]
    ] in capsys.readouterr().out


@pytest.mark.parametrize(
    "flags", ["--incremental", "--method lstd --lambda 1", "--method lstd-lambda --lambda 2"]
)
def test_a_least_squares_flag_out_of_place_is_refused(flags, bandit_run, capsys):
    assert main(["evaluate", str(bandit_run), *flags.split()]) == 2
    assert "goes with --method" in capsys.readouterr().err
