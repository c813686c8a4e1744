"""A puck on a table. The log keeps to the left of x = 0 and below y = 0, and starts lie in the
free quarter. The way down is the nearer, and may be walled off."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

from pgo2_lightning.data.spaces import BoxActions
from pgo2_lightning.dynamics.trend import Trend
from pgo2_lightning.policies.limits import Limits
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.queries.journal import Query
from pgo2_lightning.queries.routes import Goals, plan

START = np.array([1.1, 0.8, 0, 0])


def move(state, push, wall=False):
    speed = 0.9 * state[..., 2:] + 0.01 * np.asarray(push)
    after = np.concatenate([state[..., :2] + speed, speed], -1)
    if wall and after[0] > 0 and after[1] < 0.4 <= state[1]:
        after[1::2] = state[1], 0
    return after


def unseen(state):
    return (state[..., :2] > 0).all(-1)


@pytest.fixture(scope="module")
def table(train):
    rng = np.random.default_rng(0)
    states = rng.uniform(-1, 1, (8000, 4)) * [1.5, 1.5, 0.1, 0.1]
    states = states[~unseen(states)]
    pushes = rng.uniform(-1, 1, (len(states), 2)).astype(np.float32)
    rewards = (np.abs(states[:, :2] + 1).max(1) < 0.3).astype(float)
    columns = states, pushes, rewards, move(states, pushes), [False] * len(states)
    return train(columns, BoxActions((-1, -1), (1, 1)), steps=100, gamma=0.9)


def spend(table, count, wall, **settings):
    settings = {"strategy": "q_greedy", "metric_updates": 0} | settings
    learner, state = table.learner(**settings), START
    for number in range(1, count + 1):
        if learner.planner.routes.arrived:
            break
        push = learner.propose(state).action
        after = move(state, push, wall)
        learner.record(Query(number, state.tolist(), push, 0.0, after.tolist()))
        state = after
    return learner


def judged(learner):
    return learner.planner.routes.adapt(learner.offline)


@pytest.fixture(scope="module")
def proved(table):
    return spend(table, 100, wall=False)


@pytest.fixture(scope="module")
def routed(proved):
    policy, verdict = judged(proved)
    assert verdict.accepted, verdict.reason
    return policy


def gets_out(policy, state, wall):
    for _ in range(40):
        state = move(state, policy.act(state), wall)
        if (state[:2] < 0.15).any():
            return True
    return False


def test_the_trend_is_the_systems_own_despite_collisions(table):
    units, log = table.policy.units, table.learner().planner.routes.log
    log.next_states[::20] = log.states[::20]
    moves = Trend(4, 2)
    moves.fit(log)
    after = moves.after(units.state_of(START), units.action_of([[1, -0.5]]))
    assert moves.reliable
    assert after == pytest.approx(units.state_of(move(START, [1, -0.5])), abs=2e-3)
    log.next_states[:] += 0.3 * log.states.roll(1, 1).mul(3).sin()
    moves.fit(log)
    assert not moves.reliable


def test_a_plan_heads_for_the_goal_that_leaves_least_to_do(table):
    planner, convert = table.learner().planner.routes, table.policy.units.state_of
    places = torch.cat([convert([0.1, 0.8, -0.08, 0]), convert([1.1, -0.2, 0, -0.08])])
    for left, axis in (([0.0, 30.0], 0), ([30.0, 0.0], 1)):
        goals = Goals(places, torch.tensor(left))
        found = plan(planner.trend, convert(START), goals, *planner.log.states.aminmax(dim=0))
        assert found.goals == axis and found.actions[0, axis] < -0.7
        assert abs(found.actions[0, 1 - axis]) < 0.3


@pytest.mark.parametrize("wall", [False, True])
def test_the_queries_find_the_open_way_back_and_teach_it_around(table, wall):
    learner = spend(table, 100, wall, fit_steps=20)
    x, y = learner.queries[-1].next_observation[:2]
    assert learner.planner.routes.arrived and (x < y if wall else y < x)
    policy, verdict = learner.finalise()
    assert verdict.accepted and "way back" in verdict.reason, verdict.reason
    for offset in ([0, 0, 0, 0], [-0.2, -0.2, 0, 0], [0.1, 0.2, 0.02, 0]):
        assert gets_out(policy, START + offset, wall)


def test_a_way_that_is_not_proved_is_not_taught(table):
    assert "no way back" in judged(spend(table, 5, wall=False))[1].reason


def retold(table, *trails):
    """Those queries, each trail of them with another reward."""
    learner = table.learner()
    for queries, reward in trails:
        for query in queries:
            learner.record(replace(query, number=len(learner.queries) + 1, reward=reward))
    return judged(learner)[1]


def test_a_way_that_costs_more_than_the_log_does_is_not_taught(table, proved):
    assert "paid less" in retold(table, (proved.queries, -5.0)).reason


@pytest.mark.parametrize(("own", "accepted"), [(1.0, False), (0.0, True)])
def test_a_way_is_taught_only_if_the_queries_did_worse_without_it(table, proved, own, accepted):
    verdict = retold(table, (proved.queries, 0.5), (proved.queries, own))
    assert (verdict.accepted, "did as well" in verdict.reason) == (accepted, not accepted)


def test_no_action_changes_on_the_log_or_far_from_the_way_back(table, routed):
    beyond = np.random.default_rng(0).uniform(-1, 1, (500, 4)) * [0.5, 2, 0.2, 0.2] - [1, 0, 0, 0]
    for states in (table.log.observations, beyond):
        np.testing.assert_allclose(routed.act(states), table.policy.act(states), atol=1e-5)
    assert routed.act(START) != pytest.approx(table.policy.act(START), abs=0.1)


def test_a_policy_that_its_limits_keep_from_the_way_back_is_declined(table, proved):
    planner = copy.copy(proved.planner.routes)
    planner.offline = copy.deepcopy(table.policy).limit(Limits(low=[0.0, 0.0], high=[1.0, 1.0]))
    verdict = planner.adapt(planner.offline)[1]
    assert not verdict.accepted and "stray" in verdict.reason


def test_a_way_back_does_not_undo_another_adaptation(table, proved, routed):
    assert proved.planner.routes.adapt(routed) is not None
    assert proved.planner.routes.adapt(copy.deepcopy(table.policy)) is None


def test_the_way_back_survives_a_file_and_an_export(table, proved, routed, tmp_path):
    routed.save(tmp_path / "policy.pt")
    again = Policy.load(tmp_path / "policy.pt")
    seen = np.float32([*table.log.observations[:50], *(q.observation for q in proved.queries)])
    np.testing.assert_array_equal(again.act(seen), routed.act(seen))
    inputs = torch.tensor(seen), again.blank_state(len(seen))
    exported = torch.export.export(again.for_export(), inputs).module()
    np.testing.assert_allclose(exported(*inputs)[0], routed.act(seen), atol=1e-3)


@pytest.mark.parametrize(
    ("misfit", "outside", "changed"), [(0.0, True, True), (0.1, False, True), (0.1, True, None)]
)
def test_a_rough_model_tells_a_change_only_within_the_log(
    table, misfit, outside, changed, monkeypatch
):
    model, rng = copy.deepcopy(table.modelling.ensemble), np.random.default_rng(0)
    model.misfit.clamp_(min=misfit)
    monkeypatch.setattr(table.modelling, "ensemble", model)
    learner = table.learner(metric_updates=0, fit_steps=10, routes=False, afterstates=False)
    for number in range(1, 31):
        state = (START if outside else -START) + rng.uniform(-0.05, 0.05, 4)
        push = rng.uniform(-1, 1, 2)
        after = move(state, -push).tolist()
        learner.record(Query(number, state.tolist(), push.tolist(), 0.0, after))
    assert learner.finalise()[1].diagnosis.changed is changed


def test_the_switch_leaves_the_queries_to_the_strategy(table):
    on, off = (spend(table, 1, False, routes=r, explore=0).queries[0].action for r in (True, False))
    assert off == pytest.approx(table.policy.act(START), abs=1e-3)
    assert on[1] < -0.5 and on != pytest.approx(off, abs=0.1)


def test_a_state_that_is_read_anew_by_hand_continues_the_trail(table, proved):
    learner, rng = table.learner(), np.random.default_rng(0)
    for query in proved.queries:
        reading = query.observation + rng.normal(0, 0.001, 4)
        learner.record(Query(**vars(query) | {"observation": reading.tolist()}))
    assert learner.planner.routes.arrived and len(learner.planner.routes.trail) == len(
        learner.queries
    )
