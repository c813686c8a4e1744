"""Two dials that keep their places, and a gauge. In the log the gauge is low, and the dials are
best at zero. The queries find it high, and the best places moved."""

import numpy as np
import pytest
import torch

from pgo2_lightning.data.spaces import BoxActions
from pgo2_lightning.queries.afterstates import AfterstateCorrection
from pgo2_lightning.queries.final_fit import FinalFit
from pgo2_lightning.queries.journal import Query

HIGH = 8.0


def turn(states, turns):
    return states + np.pad(turns, [(0, 0)] * (states.ndim - 1) + [(0, 1)])


def dials(train, late):
    rng = np.random.default_rng(0)
    states = rng.normal(size=(4000, 3)) * [1.5, 1.5, 1]
    turns = (rng.normal(0, 0.4, (4000, 2)) - states[:, :2] / 2).clip(-1, 1).astype(np.float32)
    after = turn(states, turns)
    rewards = -np.linalg.norm((states if late else after)[:, :2], axis=1)
    columns = states, turns, rewards, after, [False] * 4000
    return train(columns, BoxActions((-1, -1), (1, 1)), steps=400, gamma=0.8)


@pytest.fixture(scope="module")
def prompt(train):
    return dials(train, late=False)


def spend(system, best, count=40, **settings):
    learner = system.learner(strategy="q_greedy", metric_updates=0, **settings)
    rng, state = np.random.default_rng(1), None
    for number in range(count):
        state = np.array([-1, 1, HIGH]) if number % 20 == 0 else state
        turns = learner.propose(state).action
        after = turn(state, turns)
        reward = rng.normal(0, 0.03) - np.linalg.norm(after[:2] - best)
        learner.record(Query(number + 1, state.tolist(), turns, reward, after.tolist()))
        state = after
    return learner


def settles_at(policy, gauge):
    state = np.array([-1, 1, gauge])
    for _ in range(12):
        state = turn(state, policy.act(state))
    return state[:2]


def test_a_best_place_several_actions_away_is_found_and_the_log_keeps_its_own(prompt):
    best = np.array([2.5, -1.5])
    learner = spend(prompt, best)
    policy, verdict = learner.planner.distil(learner.policy, targets(learner), FinalFit.run)
    assert verdict.accepted, verdict.reason
    assert np.linalg.norm(settles_at(prompt.policy, HIGH) - best) > 2
    assert np.linalg.norm(settles_at(policy, HIGH) - best) < 0.6
    assert np.linalg.norm(settles_at(policy, 0)) < 0.4


def test_the_corrected_model_goes_most_of_the_way_there_too(prompt):
    best = np.array([2.5, -1.5])
    policy, verdict = spend(prompt, best).finalise()
    assert verdict.accepted, verdict.reason
    before, after = (np.linalg.norm(settles_at(p, HIGH) - best) for p in (prompt.policy, policy))
    assert after < before / 2


def test_a_moved_peak_is_not_taken_for_a_valley_and_costs_more_the_farther_one_goes(prompt):
    learner, units, best = prompt.learner(metric_updates=0), prompt.policy.units, [2.5, -1.5]
    first = [-4, -6, -2, -5, -3, -2, -5, -5, 5, 7, 4, 8, 18, 26, 29, 30, 26, 27, 32, 26]
    second = [0, 1, 2, -3, 0, -4, 0, 0, -9, -5, -11, -10, -16, -16, -20, -15, -10, -14, -10, -9]
    state = np.array([-1, 1, HIGH])
    for number, place in enumerate(np.column_stack([first, second]) / 10):
        turns = (place - state[:2]).clip(-1, 1)
        after = turn(state, turns)
        reward = -float(np.linalg.norm(after[:2] - best))
        learner.record(Query(number + 1, state.tolist(), turns.tolist(), reward, after.tolist()))
        state = after
    corrected, _ = prompt.modelling.corrected(learner.planner.evidence.rows(units), None)
    assert (corrected.of_rewards.own[:, 0, 0] < -1).sum() == 1  # left alone, most would reverse it
    assert corrected.left[:, -1].abs().median() < 0.2 * corrected.errors[..., -1].abs().median()
    states = corrected.model.each(torch.cat([units.state_of([2.5, y, HIGH]) for y in (-1.5, 2, 4)]))
    rest = torch.zeros(*states.shape[:2], 2)
    near, far, farther = corrected.penalty(states, rest, corrected.change(states, rest)).mean(0)
    assert near < 0.1 and farther > 2 * far > 1


def targets(learner):
    return learner.planner.afterstates.targets()


def test_too_few_queries_for_the_number_of_actions_are_objected_to(prompt):
    few, enough = (targets(spend(prompt, np.array([2.5, -1.5]), count)) for count in (9, 10))
    assert "takes 10 queries" in few.objection
    assert "takes" not in (enough.objection or "")


def test_where_an_action_pays_only_later_its_reward_alone_is_not_followed(prompt, train):
    assert targets(spend(prompt, np.zeros(2), count=8)) is not None
    assert targets(spend(dials(train, late=True), np.zeros(2), count=8)) is None


def test_the_switch_turns_them_off(prompt):
    assert targets(spend(prompt, np.zeros(2), count=8, afterstates=False)) is None


def test_positions_count_the_actions_that_lead_to_a_state(prompt):
    moves, convert = prompt.learner().planner.afterstates.trend, prompt.policy.units.state_of
    (here, rest), (there, same) = (moves.positions(convert(s)) for s in ([0, 0, 1], [3, -2, 1]))
    assert (there - here)[0].tolist() == pytest.approx([3, -2], abs=0.02)
    assert same == pytest.approx(rest, abs=0.02)


def test_a_policy_follows_a_slope_among_the_queries_and_only_a_query_goes_far_beyond(prompt):
    learner, rng = prompt.learner(metric_updates=0), np.random.default_rng(2)
    for number in range(24):
        state, turns = np.array([*rng.uniform(-1, 1, 2), HIGH]), rng.uniform(-1, 1, 2)
        after = turn(state, turns)
        reward = rng.normal(after[0], 0.1)
        learner.record(Query(number + 1, state.tolist(), turns.tolist(), reward, after.tolist()))
    found = AfterstateCorrection(learner.planner.afterstates, learner.asked)
    states = torch.cat([prompt.policy.units.state_of([dial, 0, HIGH]) for dial in (0, 7)])
    offline, tried = found.improve(states)
    among, beyond = (found.teach(states).actions - offline.actions)[:, 0]
    assert tried[:, 0].min() > 1
    assert among > 0.5
    assert abs(beyond) < 0.1


def test_a_policy_takes_more_of_the_best_step_as_the_queries_add_up(prompt):
    learner = spend(prompt, np.array([2.5, -1.5]))
    state = prompt.policy.units.state_of([0, 0, HIGH])

    def moved(count):
        found = AfterstateCorrection(learner.planner.afterstates, learner.asked[:count])
        offline, tried = found.improve(state)
        return float((found.teach(state).actions - offline.actions).norm() / tried.norm())

    assert 0 < moved(20) < moved(40) < 0.9
