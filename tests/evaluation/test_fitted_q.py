"""Fitted Q evaluation against values that can be worked out exactly."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.linalg import solve_discrete_lyapunov

from pgo2_lightning.data.spaces import BoxActions, DiscreteActions
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.evaluation.fitted_q import FittedQ

GAMMA = 0.9
VALVE = BoxActions((0.0,), (100.0,))


def log_of(states, actions, rewards, following=None, terminated=False, every=None):
    count = len(rewards)
    return Transitions(
        np.float32(states).reshape(count, -1),
        actions if actions.dtype == np.int64 else np.float32(actions).reshape(count, -1),
        np.float32(rewards),
        np.float32(states if following is None else following).reshape(count, -1),
        np.broadcast_to(terminated, count).copy(),
        np.arange(1, count + 1) % (every or count + 1) == 0,
    )


def holds(estimate, truth):
    return estimate.low <= truth <= estimate.high


def constant(action):
    return lambda states: np.full(len(states), action)


class Table:
    """Five states and an end; actions 3 and 4; episodes from state 0, cut after 6 steps."""

    rng = np.random.default_rng(0)
    moves = rng.dirichlet([1, 1, 1, 1, 1, 0.3], (5, 2))
    rewards = rng.uniform(0, 1, (5, 2))
    space = DiscreteActions(2, start=3)
    choice = np.array([1, 0, 0, 1, 1])

    def act(self, states):
        return self.choice[states[:, 0].astype(int)] + 3

    def log(self, count, seed):
        rng, rows, state, age = np.random.default_rng(seed), [], 0, 0
        for action, draw, noise in zip(
            rng.integers(2, size=count), rng.random(count), rng.normal(0, 0.3, count), strict=True
        ):
            after, age = int(self.moves[state, action].cumsum().searchsorted(draw)), age + 1
            reward = self.rewards[state, action] + noise
            rows.append((state, action + 3, reward, after, after == 5, age == 6))
            state, age = (0, 0) if after == 5 or age == 6 else (after, age)
        *columns, cut = map(np.array, zip(*rows, strict=True))
        return replace(log_of(*columns), truncated=cut)

    def value(self, shares, moves=moves, rewards=rewards):
        onward = np.einsum("sa,sat->st", shares, moves)[:, :5]
        return np.linalg.solve(np.eye(5) - GAMMA * onward, (shares * rewards).sum(1))[0]


def test_a_finite_log_gives_the_linear_solve_of_its_own_counts():
    table = Table()
    log = table.log(2000, seed=1)
    pairs = log.observations[:, 0].astype(int), log.actions - 3
    counts, sums = np.zeros((5, 2, 6)), np.zeros((5, 2))
    np.add.at(counts, (*pairs, log.next_observations[:, 0].astype(int)), 1)
    np.add.at(sums, pairs, log.rewards)
    tries = counts.sum(2)
    exact = table.value(np.eye(2)[table.choice], counts / tries[..., None], sums / tries)
    fitted = FittedQ(log, table.space, GAMMA).of_policy(table.act)
    assert fitted.estimate.value == pytest.approx(exact, rel=1e-5)
    assert fitted.outside_support == 0


def test_intervals_hold_the_truth_as_often_as_they_claim_and_are_no_wider():
    table = Table()
    truth = table.value(np.eye(2)[table.choice])
    logs = (table.log(1000, seed) for seed in range(100))
    estimates = [FittedQ(log, table.space, GAMMA).of_policy(table.act).estimate for log in logs]
    assert sum(holds(estimate, truth) for estimate in estimates) >= 88
    spread = np.std([estimate.value for estimate in estimates])
    assert np.mean([e.high - e.value for e in estimates]) == pytest.approx(1.96 * spread, rel=0.25)


def test_the_logs_own_value_runs_on_past_time_limits():
    table = Table()
    estimate = FittedQ(table.log(20_000, seed=2), table.space, GAMMA).of_log().estimate
    assert estimate.value == pytest.approx(table.value(np.full((5, 2), 0.5)), rel=0.04)


def test_a_bandit_with_no_context_gives_its_arms_mean_in_millions():
    rng = np.random.default_rng(3)
    arms = rng.integers(3, size=3000)
    rewards = rng.normal(5e6 + 1e6 * arms, 1e6)
    evaluation = FittedQ(
        log_of(np.full(3000, 7), arms, rewards, terminated=True), DiscreteActions(3), 0.99
    )
    estimate, pulled = evaluation.of_policy(constant(2)).estimate, rewards[arms == 2]
    assert estimate.value == pytest.approx(pulled.mean(), rel=1e-6)
    error = pulled.std() / len(pulled) ** 0.5
    assert estimate.high - estimate.value == pytest.approx(1.96 * error, rel=0.25)
    assert evaluation.of_log().estimate.value == pytest.approx(rewards.mean(), rel=1e-6)


def test_a_bandit_with_a_continuous_action():
    rng = np.random.default_rng(4)
    states, valves = rng.uniform(0, 1, 3000), rng.uniform(0, 100, 3000)
    rewards = np.cos((valves - 100 * states) / 20) + rng.normal(0, 0.1, 3000)
    evaluation = FittedQ(log_of(states, valves, rewards, terminated=True), VALVE, GAMMA)
    best = evaluation.of_policy(lambda states: 100 * states)
    assert best.estimate.value == pytest.approx(1, abs=0.03)
    assert best.outside_support < 0.02
    middle = evaluation.of_policy(constant(50.0)).estimate
    assert holds(middle, np.cos((50 - 100 * states) / 20).mean())


DRIFT = np.array([[0.8, 0.3, 0], [-0.3, 0.8, 0], [0.1, 0, 0.7]])
EFFECT = np.array([0.4, 0.0, 0.3])
NOISE = 0.1


def linear_log(count, every=None, reach=1.0):
    """Levels of 500 + 10x and a valve of 50 + 50u, for x' = Ax + Bu + noise."""
    rng, rows = np.random.default_rng(5), []
    for step in range(count):
        if step % (every or count) == 0:
            x = np.ones(3) if every is None else rng.normal(size=3)
        u = rng.uniform(-reach, reach)
        after = DRIFT @ x + EFFECT * u + rng.normal(0, NOISE, 3)
        rows.append((500 + 10 * x, 50 + 50 * u, -x @ x - u * u, 500 + 10 * after))
        x = after
    return log_of(*map(np.array, zip(*rows, strict=True)), every=every)


def feedback(gain):
    return lambda levels: 50 - 50 * gain * (levels - 500) / 10 @ EFFECT


def linear_value(gain, levels):
    closed = DRIFT - gain * np.outer(EFFECT, EFFECT)
    cost = np.eye(3) + gain**2 * np.outer(EFFECT, EFFECT)
    total = solve_discrete_lyapunov(GAMMA**0.5 * closed.T, cost)
    x = (levels - 500) / 10
    return -(x @ total * x).sum(1).mean() - GAMMA / (1 - GAMMA) * NOISE**2 * total.trace()


@pytest.mark.parametrize("gain", [0.5, 0.0, -0.4])
def test_a_linear_quadratic_system_gives_its_lyapunov_value(gain):
    log = linear_log(4000, every=20)
    estimate = FittedQ(log, VALVE, GAMMA).of_policy(feedback(gain)).estimate
    truth = linear_value(gain, log.observations[::20])
    assert estimate.value == pytest.approx(truth, rel=0.04)
    assert holds(estimate, truth)


def test_one_long_open_episode():
    log = linear_log(4000)
    estimate = FittedQ(log, VALVE, GAMMA).of_policy(feedback(0.5)).estimate
    truth = linear_value(0.5, log.observations[:1])
    assert estimate.value == pytest.approx(truth, rel=0.1)
    assert holds(estimate, truth)


def test_the_same_seed_gives_the_same_answer_and_reward_units_carry_through():
    log = linear_log(1000, every=20)
    first, second = (FittedQ(log, VALVE, GAMMA, 7).of_policy(feedback(0.5)) for _ in range(2))
    assert first == second
    rich = replace(log, rewards=log.rewards * 1e6 + 5e7)
    estimate = FittedQ(rich, VALVE, GAMMA, 7).of_policy(feedback(0.5)).estimate
    assert (estimate.value - 5e8) / 1e6 == pytest.approx(first.estimate.value, rel=0.01)
    width = first.estimate.high - first.estimate.low
    assert (estimate.high - estimate.low) / 1e6 == pytest.approx(width, rel=0.05)


def test_leaving_the_log_is_noticed():
    evaluation = FittedQ(linear_log(3000, every=20, reach=0.1), VALVE, GAMMA)
    assert evaluation.of_policy(constant(50.0)).outside_support < 0.05
    assert evaluation.of_policy(constant(100.0)).outside_support > 0.5
    table = Table()
    unused = FittedQ(table.log(500, seed=0), DiscreteActions(3, start=3), GAMMA)
    assert unused.of_policy(constant(5)).outside_support == pytest.approx(1)


def test_a_new_action_is_noticed_in_a_wide_state_that_fixed_the_logged_one():
    rng = np.random.default_rng(7)
    states = rng.normal(size=(2000, 12))
    valves = 50 + 8 * np.tanh(states[:, 0])
    log = log_of(states, valves, rng.normal(size=2000), terminated=True)
    evaluation = FittedQ(log, VALVE, GAMMA)
    assert evaluation.of_policy(lambda rows: 50.5 + 8 * np.tanh(rows[:, 0])).outside_support < 0.02
    assert evaluation.of_policy(lambda rows: 62 + 8 * np.tanh(rows[:, 0])).outside_support > 0.5


@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (3, 2), (200, 50)])
def test_a_constant_reward_is_worth_its_geometric_sum(rows, columns):
    rng = np.random.default_rng(6)
    states = rng.normal(size=(rows + 1, columns))
    log = log_of(states[:-1], rng.uniform(0, 100, rows), np.full(rows, 2.0), states[1:])
    evaluation = FittedQ(log, VALVE, 0.999)
    for fitted in (evaluation.of_policy(constant(20.0)), evaluation.of_log()):
        assert fitted.estimate.value == pytest.approx(2000)
        assert fitted.estimate.high - fitted.estimate.low < 2
