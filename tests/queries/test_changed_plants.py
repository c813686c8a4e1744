"""A cart on a spring, whose best controller LQR gives, before and after it changes."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.linalg import solve_discrete_are

from pgo2_lightning.cpu_graphs import CpuGraphed
from pgo2_lightning.data.spaces import BoxActions, DiscreteActions
from pgo2_lightning.queries import improvement
from pgo2_lightning.queries.evidence import Evidence
from pgo2_lightning.queries.final_fit import FinalFit
from pgo2_lightning.queries.journal import Query
from pgo2_lightning.queries.offline_fit import improve_offline

A, B = np.array([[1, 0.2], [-0.1, 0.95]]), np.array([[0], [0.4]])
STARTS = np.random.default_rng(5).uniform(-1, 1, (50, 2))


def move(states, pushes, gain=1.0):
    return states @ A.T + gain * pushes @ B.T


def reward(states, pushes):
    return -np.square(states).sum(-1) - np.square(pushes).sum(-1)


def mean_return(act, gain):
    states, total = STARTS, 0.0
    for _ in range(32):
        pushes = np.clip(act(states), -1, 1)
        states, total = move(states, pushes, gain), total + reward(states, pushes).mean()
    return total


def best_return(gain, rounded=np.asarray):
    cost = solve_discrete_are(A, gain * B, np.eye(2), np.eye(1))
    law = np.linalg.solve(1 + gain**2 * B.T @ cost @ B, gain * B.T @ cost @ A)
    return mean_return(lambda states: rounded(-states @ law.T), gain)


def columns(draw, push):
    rng, rows = np.random.default_rng(0), []
    for state in rng.uniform(-1.5, 1.5, (150, 2)):
        for _ in range(20):
            action = draw(rng)
            rows.append((state, action, reward(state, push(action)), move(state, push(action))))
            state = rows[-1][-1]
    return *map(np.array, zip(*rows, strict=True)), [False] * len(rows)


@pytest.fixture(scope="module")
def cart(train):
    """Its policy has had too few updates of its own, and then those in the model."""
    log = columns(lambda rng: rng.uniform(-1, 1, 1).astype(np.float32), np.asarray)
    system = train(log, BoxActions((-1.0,), (1.0,)), steps=20, gamma=0.95)
    system.weak = mean_return(system.policy.act, 1)
    system.modelling.policy_steps = 250
    improved, system.report = improve_offline(system.modelling, system.policy, FinalFit.run)
    system.policy.load_state_dict(improved.state_dict())
    return system


def asked(system, count, gain, push=np.asarray, delay=0, **settings):
    learner, state, late = system.learner(metric_updates=0, **settings), None, [np.zeros(1)] * delay
    for number in range(count):
        state = STARTS[number] if number % 20 == 0 else state
        action = learner.propose(state).action
        late.append(push(action))
        earned, after = float(reward(state, late[-1])), move(state, late.pop(0), gain)
        learner.record(Query(number + 1, state.tolist(), action, earned, after.tolist()))
        state = after
    return learner


def test_training_in_the_model_comes_near_lqr(cart):
    assert cart.report["improved"] and cart.weak < 1.3 * best_return(1)
    assert mean_return(cart.policy.act, 1) > 1.05 * best_return(1)


def test_ten_queries_undo_a_reversed_motor_and_say_so(cart):
    policy, verdict = asked(cart, 10, gain=-0.7).finalise()
    assert verdict.accepted and verdict.gain.low > 0
    assert verdict.diagnosis.changed
    assert verdict.diagnosis.findings == ["action has -0.70 of its old effect on obs_1."]
    assert mean_return(policy.act, -0.7) > 1.05 * best_return(-0.7)


def test_a_fit_in_the_model_is_the_same_with_no_graph(cart, monkeypatch):
    def fitted():
        return asked(cart, 10, gain=-0.7, fit_steps=20, guard=False).finalise()[0].state_dict()

    graphs = []
    monkeypatch.setattr(
        improvement, "CpuGraphed", lambda work: graphs.append(CpuGraphed(work)) or graphs[-1]
    )
    graphed = fitted()
    assert graphs[0].program and graphs[0].calls == 12
    monkeypatch.setattr(CpuGraphed, "__call__", lambda self, *arguments: self.work(*arguments))
    torch.testing.assert_close(graphed, fitted(), atol=0, rtol=0)


def test_a_candidate_is_judged_against_the_current_policy(cart):
    learner = asked(cart, 10, gain=0.9, fit_steps=6, guard=False)
    undertrained, verdict = learner.finalise()
    real = mean_return(undertrained.act, 0.9) - mean_return(cart.policy.act, 0.9)
    assert real < 0 and verdict.gain.value < 0
    assert not asked(cart, 10, gain=0.9, fit_steps=6).finalise()[1].accepted
    assert learner.finalise(current=undertrained)[1].gain.value == 0


def test_an_unchanged_plant_is_left_alone_and_the_queries_cost_is_what_they_lost(cart):
    learner, state, own = asked(cart, 20, gain=1), STARTS[0], 0.0
    for _ in range(20):
        push = cart.policy.act(state)
        state, own = move(state, push), own + reward(state, push)
    verdict = learner.finalise()[1]
    found, lost = verdict.diagnosis, own - sum(query.reward for query in learner.queries)
    assert (verdict.accepted, found.changed, found.findings, found.suspects) == (
        False,
        False,
        [],
        [],
    )
    assert lost > 0.3 and found.cost == pytest.approx(lost, rel=0.05)


@pytest.mark.parametrize("gain", [1, 0.5])
@pytest.mark.parametrize(
    "slip",
    [{"reward": 500.0}, {"next_observation": [70.0, 0.1]}, {"observation": [0.1, -9e4]}],
    ids=lambda slip: next(iter(slip)),
)
def test_one_wrong_entry_among_forty_is_named_and_spoils_nothing(cart, slip, gain):
    learner = cart.learner(fit_steps=1)
    for query in asked(cart, 40, gain).queries:
        learner.record(replace(query, **slip) if query.number == 17 else query)
    found = learner.finalise()[1].diagnosis
    assert found.suspects == [17]
    assert found.findings == ["action has 0.50 of its old effect on obs_1."] * (gain != 1)


def test_a_change_that_the_model_cannot_express_is_declined_with_the_remedy(cart):
    verdict = asked(cart, 40, gain=1, delay=3, fit_steps=20).finalise()[1]
    assert not verdict.accepted and "new delay" in verdict.reason


def retold(system, learner, change):
    again = system.learner(fit_steps=1)
    for query in learner.queries:
        again.record(replace(query, **change(query)))
    return again.finalise()[1]


@pytest.mark.parametrize("wrong", [[6, 7], [2, 5, 8, 11]])
def test_every_wrong_reward_is_named(cart, wrong):
    verdict = retold(
        cart, asked(cart, 16, 1), lambda q: {"reward": 500.0} if q.number in wrong else {}
    )
    assert verdict.diagnosis.suspects == wrong and not verdict.accepted


def test_a_new_trip_is_a_change_though_nothing_moves_differently(cart):
    found = retold(cart, asked(cart, 20, 1), lambda q: {"terminated": q.number % 5 == 0}).diagnosis
    assert found.changed and found.findings[0].startswith("4 queries ended an episode")


def test_a_column_that_the_log_never_varied_does_not_hide_a_change(train):
    states, actions, rewards, afters, ended = columns(
        lambda rng: np.float32([rng.random()]), np.asarray
    )
    states, afters = (np.pad(x, [(0, 0), (0, 1)], constant_values=20) for x in (states, afters))
    system = train((states, actions, rewards, afters, ended), BoxActions((0.0,), (1.0,)), steps=5)
    learner = system.learner(fit_steps=1)
    for number, (state, push) in enumerate(zip(STARTS, actions[:12], strict=False), 1):
        after, earned = [*move(state, push, 0.5), 40], float(reward(state, push))
        learner.record(Query(number, [*state, 40], push.tolist(), earned, after))
    found = learner.finalise()[1].diagnosis
    assert found.findings == ["action has 0.50 of its old effect on obs_1."]


def test_a_setpoint_that_rests_at_its_highest_is_not_taken_to_drift(train):
    """Nor is a state that the queries never varied given an effect."""
    states, actions, rewards, afters, ended = columns(
        lambda rng: rng.uniform(-1, 1, 1).astype(np.float32), np.asarray
    )
    setpoints = np.repeat(np.arange(150) % 3, 20)
    states, afters = (np.column_stack([x, setpoints]) for x in (states, afters))
    afters[19::200, 2] = 1
    system = train((states, actions, rewards, afters, ended), BoxActions((-1.0,), (1.0,)), steps=5)
    queries = [
        Query(n, [*state, 2], push.tolist(), float(reward(state, push)), [*move(state, push), 2])
        for n, (state, push) in enumerate(zip(STARTS, actions[:20], strict=False), 1)
    ]
    modelling, rows = system.modelling, Evidence(queries).rows(system.policy.units)
    contexts = modelling.ensemble.each(
        modelling.ensemble.layout.steps(modelling.rows[::50]).contexts
    )
    pushes = modelling.ensemble.each(modelling.rows[::50].actions)
    for modelling.seed in range(8):
        moved = modelling.corrected(rows)[0].change(contexts, pushes)
        assert (moved - modelling.ensemble.change(contexts, pushes)).abs().max() < 0.1


def test_the_pseudometric_can_be_the_corrections_distance(cart):
    verdict = asked(cart, 10, gain=0.5, distance="pseudometric", fit_steps=3).finalise()[1]
    assert verdict.diagnosis.findings == ["action has 0.50 of its old effect on obs_1."]


def test_discrete_actions_that_were_swapped_are_swapped_back(train):
    def push(action):
        return np.asarray(action)[..., None] / 2 - 0.5

    system = train(columns(lambda rng: rng.integers(3), push), DiscreteActions(3), steps=200)
    policy, verdict = asked(system, 12, gain=-1, push=push).finalise()
    assert verdict.accepted and verdict.diagnosis.changed
    rounded_lqr = best_return(-1, lambda pushes: np.round(2 * pushes).clip(-1, 1) / 2)
    before, after = (
        mean_return(lambda s, p=p: push(p.act(s)), -1) for p in (system.policy, policy)
    )
    assert after - before > 0.95 * (rounded_lqr - before)


def test_an_untrained_policy_gives_way_to_the_clone_of_a_good_log(train):
    law, rows = np.array([[0.7, 1.0]]), []
    rng = np.random.default_rng(0)
    for state in rng.uniform(-1, 1, (100, 2)):
        for _ in range(30):
            push = (-law @ state + rng.normal(0, 0.1)).clip(-1, 1).astype(np.float32)
            rows.append((state, push, reward(state, push), move(state, push)))
            state = rows[-1][-1]
    log = *map(np.array, zip(*rows, strict=True)), [False] * len(rows)
    system = train(log, BoxActions((-1.0,), (1.0,)), steps=1)
    system.modelling.policy_steps = 1
    policy, report = improve_offline(system.modelling, system.policy, FinalFit.run)
    logged = mean_return(lambda states: -states @ law.T, 1)
    assert report["below_log"] and report["cloned"]
    assert (
        mean_return(system.policy.act, 1)
        < 1.5 * logged
        < 1.05 * logged
        < mean_return(policy.act, 1)
    )
