"""The evaluators' contract, and the least-squares formulas."""

from dataclasses import replace

import numpy as np
import pytest

from pgo2_lightning.data.spaces import BoxActions, DiscreteActions
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.evaluation import least_squares
from pgo2_lightning.evaluation.fitted_q import FittedQ
from pgo2_lightning.evaluation.least_squares import LeastSquares

GAMMA = 0.8
KINDS = {"fitted-q": (FittedQ,)} | {
    f"{name}, {way}": (LeastSquares, decay, way == "incremental")
    for name, decay in (("lstd", 0), ("lstd-lambda", 0.7), ("lsmc", 1))
    for way in ("direct", "incremental")
}
CHOICES = np.array([2, 0, 1, 1])


def evaluator(kind, log, space):
    build, *options = KINDS[kind]
    return build(log, space, GAMMA, 0, *options)


def policy_of(problem):
    known = problem.observations[:-1]
    return lambda rows: CHOICES[np.abs(rows[:, None] - known).sum(-1).argmin(1)]


@pytest.mark.parametrize("kind", KINDS)
def test_it_finds_both_values_within_a_narrow_interval_and_follows_the_rewards_units(kind, mdp):
    problem = mdp(0, GAMMA)
    log, act = problem.log(6000, noise=0.3), policy_of(problem)
    evaluation = evaluator(kind, log, problem.space)
    truths = problem.q(np.eye(3)[CHOICES])[0, CHOICES[0]], problem.q(np.ones((4, 3)) / 3)[0].mean()
    assert abs(truths[0] - truths[1]) > 0.3
    found = evaluation.of_policy(act)
    for estimate, truth in zip((found.estimate, evaluation.of_log().estimate), truths, strict=True):
        assert estimate.low < truth < estimate.high < estimate.low + 0.3
    assert found == evaluator(kind, log, problem.space).of_policy(act)
    assert found.outside_support < 0.01
    larger = evaluator(kind, replace(log, rewards=1024 * log.rewards), problem.space).of_policy(act)
    assert larger.estimate.high == pytest.approx(1024 * found.estimate.high, rel=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_it_says_when_the_policy_leaves_the_log(kind, mdp):
    problem = mdp(0, GAMMA)
    log = problem.log(600)
    log = replace(log, actions=log.actions % 2)
    assert evaluator(kind, log, problem.space).of_policy(policy_of(problem)).outside_support > 0.9


@pytest.mark.parametrize("way", ["direct", "incremental"])
def test_lstd_is_the_exact_value_in_the_logs_own_model(way, mdp):
    problem = mdp(1, GAMMA)
    log = problem.log(500, noise=1.0)
    problem.become(log)
    found = evaluator(f"lstd, {way}", log, problem.space).of_policy(policy_of(problem))
    exact = problem.q(np.eye(3)[CHOICES])[0, CHOICES[0]]
    assert found.estimate.value == pytest.approx(exact, abs=1e-6)


@pytest.mark.parametrize("kind", list(KINDS)[1:])
@pytest.mark.parametrize("horizon", [3, 1000])
def test_the_value_is_the_fixed_point_of_regression_on_lambda_returns(
    kind, horizon, mdp, monkeypatch
):
    monkeypatch.setattr(least_squares, "_CHUNK", 7)  # so that traces cross its ends
    problem, decay, values = mdp(2, GAMMA), KINDS[kind][1], np.zeros(5)
    log = problem.log(300, noise=1.0, horizon=horizon)
    for _ in range(100):
        returns = np.zeros(len(log) + 1)
        for t in reversed(range(len(log))):
            share = 0 if log.terminated[t] or log.truncated[t] else decay
            future = (1 - share) * values[problem.afters[t]] + share * returns[t + 1]
            returns[t] = log.rewards[t] + GAMMA * future
        values[:4] = np.linalg.lstsq(np.eye(4)[problem.states], returns[:-1])[0]
    found = evaluator(kind, log, problem.space).of_log()
    assert found.estimate.value == pytest.approx(values[0], abs=1e-6)


def test_the_intervals_hold_about_as_often_as_they_claim(mdp):
    held = []
    for seed in range(40):
        problem = mdp(seed, GAMMA)
        log = problem.log(1000, noise=1.0)
        found = evaluator("lstd-lambda, direct", log, problem.space).of_policy(policy_of(problem))
        truth = problem.q(np.eye(3)[CHOICES])[0, CHOICES[0]]
        held.append(
            abs(found.estimate.value - truth) / (found.estimate.high - found.estimate.value)
        )
    assert np.mean(np.array(held) < 1) >= 0.85
    assert np.mean(np.array(held) < 0.35) <= 0.75


@pytest.mark.parametrize("space", [BoxActions((-1,), (1,)), DiscreteActions(3, -1)])
def test_on_continuous_states_it_nears_a_value_worked_out_by_hand(space):
    """s′ = (s + a) / 2 and r = 1 − s², so doing nothing is worth 1/(1−γ) − s²/(1−γ/4)."""
    rng, rows = np.random.default_rng(0), 8000
    states = rng.uniform(-1, 1, (rows, 1)).astype(np.float32)
    box = isinstance(space, BoxActions)
    actions = np.float32(rng.uniform(-1, 1, (rows, 1))) if box else rng.integers(-1, 2, rows)
    after, cut = np.float32(states + actions.reshape(rows, 1)) / 2, np.ones(rows, bool)
    log = Transitions(states, actions, 1 - states[:, 0] ** 2, after, ~cut, cut)
    found = evaluator("lstd, direct", log, space).of_policy(lambda s: 0 * actions[: len(s)])
    assert found.estimate.value == pytest.approx(5 - np.mean(states**2) / 0.8, abs=0.02)
