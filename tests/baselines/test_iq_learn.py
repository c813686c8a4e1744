import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from pgo2_lightning import load_policy
from pgo2_lightning.algorithms.iq_learn import iq_loss
from pgo2_lightning.cli.main import main
from pgo2_lightning.data.spaces import BoxActions
from pgo2_lightning.policies.batch import Batch
from pgo2_lightning.seeding import Noise, stream

SMALL = "algo=iq_learn model.width=32 offline.batch_size=64"


def noise():
    return Noise(stream(0), torch.device("cpu"))


def test_the_loss_worked_out_on_paper():
    rewards, values, futures = torch.tensor([[1.0, -2.0], [3.0, 1.0], [1.0, 0.0]])
    # φ(r) is 0.5 and −4, and V(s) − γV(s′) is 2 and 1.
    assert iq_loss(rewards, values, futures, 0.5) == 1.75 + 1.5


def test_the_policy_is_soft_optimal_for_the_recovered_reward(mdp, build, train):
    """Soft value iteration on that reward, with the log's own dynamics, must give Q back."""
    world = mdp(0, gamma=0.8)
    log = world.log(2000)
    method = train(build(log, world.space, f"{SMALL} algo.gamma=0.8"), 30)
    with torch.no_grad():
        recovered = method.recover(Batch.of(log, method.units), noise())[0].numpy()
        theirs = method.critic(method.units.state(torch.tensor(world.observations[:-1])))[0]
    world.become(replace(log, rewards=recovered))
    q = world.rewards
    for _ in range(100):
        q = world.rewards + 0.8 * world.moves[..., :-1] @ np.log(np.exp(q).sum(1))
    np.testing.assert_allclose(q, theirs, atol=1e-4)


def test_the_soft_value_on_a_box_is_the_integral(mdp, build):
    log = replace(mdp(0, 0.9).log(50), actions=np.zeros((50, 1), np.float32))
    method = build(log, BoxActions((-1.0,), (1.0,)), f"{SMALL} algo.iq_learn.samples=20000")
    method.critic.forward = lambda states, actions: 3 * actions[None]
    value = method.value(torch.zeros(1, 2), noise())
    assert float(value) == pytest.approx(math.log(2 * math.sinh(3) / 3), abs=0.02)


def test_rewards_are_never_read(mdp, build, train):
    world = mdp(0, 0.9)
    log = world.log(200)
    logs = log, replace(log, rewards=0 * log.rewards)
    weights = (train(build(each, world.space, SMALL), 5).state_dict() for each in logs)
    torch.testing.assert_close(*weights, atol=0, rtol=0)


@pytest.mark.parametrize("algo", ["iq_learn", "bc"])
def test_it_finds_the_best_valve_from_an_operator_who_is_about_right(algo, tmp_path):
    rng, run = np.random.default_rng(0), tmp_path / "run"
    levels = rng.uniform(400, 600, 1001)
    valves = ((levels - 300) / 4 + rng.normal(0, 3, 1001)).round()
    table = np.stack([levels[:-1], valves[:-1], np.zeros(1000), levels[1:]], 1)
    header = "obs_level,action,reward,next_obs_level"
    np.savetxt(tmp_path / "log.csv", table, "%.1f", ",", header=header, comments="")
    task = "task=custom", "task.action_low=0", "task.action_high=100"
    paths = f"data.path={tmp_path / 'log.csv'}", f"run.dir={run}"
    assert main(["train", *task, *paths, *SMALL.split(), f"algo={algo}", "offline.steps=500"]) == 0
    probes = np.linspace(405, 595, 20)[:, None]
    assert np.abs(load_policy(run).act(probes) - (probes - 300) / 4).max() < 5
    assert (run / "plots" / "offline_reward.png").exists() == (algo == "iq_learn")
