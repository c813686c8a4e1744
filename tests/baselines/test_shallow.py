"""The linear and the tabular methods, against exact solutions."""

from dataclasses import replace

import numpy as np
import pytest

from pgo2_lightning.data.spaces import DiscreteActions
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.errors import Unsuited

BOUNDS = ["vi_lcb", "q_lcb"]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("algo", ["lspi", "vi_lcb algo.lcb.strength=0 offline.steps=300"])
def test_it_finds_the_optimal_values_of_the_logs_own_model(algo, seed, mdp, build, train):
    problem = mdp(seed, gamma=0.9)
    log = problem.log(600, noise=0.5)
    problem.become(log)
    algorithm = train(build(log, problem.space, f"algo={algo} algo.gamma=0.9"))
    best = problem.best_q()
    np.testing.assert_allclose(problem.q_of(algorithm), best, atol=1e-6)
    assert algorithm.policy.act(problem.observations[:-1]).tolist() == best.argmax(1).tolist()


def test_q_learning_with_no_penalty_nears_the_optimal_values(mdp, build, train):
    problem = mdp(0, gamma=0.5)
    settings = "algo=q_lcb algo.gamma=0.5 algo.lcb.strength=0 offline.steps=2"
    algorithm = train(build(problem.log(60_000), problem.space, settings))
    np.testing.assert_allclose(problem.q_of(algorithm), problem.best_q(), atol=0.03)


@pytest.mark.parametrize(("algo", "passes"), [("vi_lcb", 20), ("q_lcb", 2)])
def test_values_are_lower_bounds_that_tighten_with_data(algo, passes, mdp, build, train):
    """With no penalty, nearly every one of these logs overrates some action."""
    settings = f"algo={algo} algo.gamma=0.5 offline.steps={passes} algo.lcb.confidence=0.9"

    def excess(seed, rows, strength=1):
        problem = mdp(seed, gamma=0.5, states=2, actions=2)
        log = problem.log(rows, noise=1.0)
        algorithm = train(build(log, problem.space, f"{settings} algo.lcb.strength={strength}"))
        bounds = problem.q_of(algorithm)
        achieved = problem.q(np.eye(2)[algorithm.policy.act(problem.observations[:-1])])
        assert strength == 0 or (bounds.max(1) <= achieved.max(1)).all()
        assert (bounds > algorithm.floor).all()
        return (bounds - problem.best_q()).max()

    few = [excess(seed, 4000) for seed in range(20)]
    assert np.mean(np.array(few) > 0) <= 0.1
    assert np.mean([excess(seed, 4000, strength=0) > 0 for seed in range(20)]) > 0.5
    assert few[0] / 3 < excess(0, 100_000) < 0


def test_the_bernstein_penalty_is_the_stated_one(build, train):
    rewards = np.float32(np.arange(100_000) % 2)
    states, ended = np.zeros((len(rewards), 1), np.float32), np.ones(len(rewards), bool)
    log = Transitions(states, np.zeros(len(rewards), int), rewards, states, ended, ~ended)
    algorithm = train(build(log, DiscreteActions(1), "algo=vi_lcb algo.gamma=0"), 1)
    expected = 0.5 - np.sqrt(8 * 0.25 * np.log(2 / 0.05) / 99_999)
    assert algorithm.values[0].item() == pytest.approx(expected, abs=1e-12)


def test_a_sure_action_beats_a_lucky_one(build, train):
    actions = np.array([0] * 2000 + [1] * 3)
    rewards, ended = np.float32(np.where(actions, 1, 0.5)), np.ones(len(actions), bool)
    states = np.zeros((len(actions), 1), np.float32)
    log = Transitions(states, actions, rewards, states, ended, ~ended)
    chosen = {
        algo: train(build(log, DiscreteActions(2), f"algo={algo} algo.gamma=0"), 3).policy.act([0])
        for algo in (*BOUNDS, "lspi")
    }
    assert chosen == {"vi_lcb": 0, "q_lcb": 0, "lspi": 1}


@pytest.mark.parametrize("algo", ["lspi", *BOUNDS])
def test_queries_add_states_to_the_table(algo, mdp, build, train, ask):
    problem = mdp(0, gamma=0.5)
    log = problem.log(300)
    algorithm = train(build(log, problem.space, f"algo={algo} algo.gamma=0.5"), 30)
    near, far = problem.observations[:1] + 0.01, problem.observations[:1] + 0.02
    unusual = (int(algorithm.policy.act(near)[0]) + 1) % 3
    pair, ends = np.concatenate([far, near]), np.array([True, False])
    answers = Transitions(
        pair, np.full(2, unusual), np.float32([0.5, 0]), pair[[0, 0]], ends, ~ends
    )
    ask(algorithm, answers)
    assert len(algorithm.policy.centres) == 6
    assert algorithm.policy.act(near) == unusual


def test_lspi_takes_a_radial_basis_where_the_tabular_methods_refuse(mdp, build, train):
    problem = mdp(1, gamma=0.5)
    log = problem.log(6000)
    before, after = (
        np.float32(part + problem.rng.normal(0, 0.02, part.shape))
        for part in (log.observations, log.next_observations)
    )
    log = replace(log, observations=before, next_observations=after)
    algorithm = train(build(log, problem.space, "algo=lspi algo.gamma=0.5 algo.lspi.centres=12"), 6)
    np.testing.assert_allclose(problem.q_of(algorithm), problem.best_q(), atol=0.1)
    for algo in BOUNDS:
        with pytest.raises(Unsuited, match="states recur"):
            build(log, problem.space, f"algo={algo}")
