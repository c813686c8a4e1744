from dataclasses import replace

import numpy as np
import pytest
import torch

from pgo2_lightning.errors import UserError
from pgo2_lightning.queries.guard import check_on_log
from pgo2_lightning.queries.journal import Query
from pgo2_lightning.queries.lessons import Answers
from pgo2_lightning.queries.strategies import QueryStrategy

LEVELS = np.linspace(455, 545, 10)[:, None]


def test_a_moved_best_action_is_found_beyond_the_first_queries_reach(valve):
    learner = valve.learner(metric_updates=1)
    valve.spend(learner, 28, shift=25)
    policy, verdict = learner.finalise()
    assert verdict.accepted
    assert np.abs(valve.policy.act(LEVELS) - valve.best(LEVELS, 25)).mean() > 20
    assert np.abs(policy.act(LEVELS) - valve.best(LEVELS, 25)).mean() < 4


def test_queries_win_in_their_own_region_only(valve):
    learner = valve.learner(metric_updates=0)
    valve.spend(learner, 20, shift=12, levels=(450, 465))
    policy, verdict = learner.finalise()
    assert verdict.accepted
    assert policy.act([458])[0] == pytest.approx(valve.best(458, 12), abs=3)
    assert policy.act([535])[0] == pytest.approx(valve.policy.act([535])[0], abs=1.5)


def test_an_unchanged_system_keeps_its_actions(valve):
    learner = valve.learner(metric_updates=0)
    valve.spend(learner, 20, shift=0)
    policy, verdict = learner.finalise()
    kept = policy if verdict.accepted else valve.policy
    assert np.abs(kept.act(LEVELS) - valve.best(LEVELS)).mean() < 1.5


@pytest.mark.parametrize(
    ("levels", "share", "trusted"),
    [((552, 556), 0.3, False), ((552, 556), 1.0, True), ((540, 548), 0.3, True)],
    ids=["few, outside", "most, outside", "few, inside"],
)
def test_outside_the_log_most_queries_must_be_surprising(valve, levels, share, trusted):
    """A share of the queries try other settings. The usual one pays as it did in the log."""
    learner, rng = valve.learner(afterstates=False), np.random.default_rng(0)
    for number in range(1, 41):
        level, far = rng.uniform(*levels), rng.random() < share
        setting = valve.best(level) + (rng.uniform(-12, 12) if far else rng.normal(0, 0.3))
        reward = 100 - (setting - valve.best(level, 10)) ** 2
        learner.record(Query(number, [level], [setting], reward, [level], terminated=True))
    doubt = learner.guide.lessons().doubt
    assert doubt is None if trusted else "outside the log" in doubt


def test_too_few_queries_are_declined_with_the_reason(valve):
    learner = valve.learner()
    valve.spend(learner, 3, shift=25)
    verdict = learner.finalise()[1]
    assert not verdict.accepted
    assert "fewer than 8" in verdict.reason


def test_the_log_check_declines_a_damaged_policy(valve):
    states = valve.policy.units.state(torch.tensor(LEVELS, dtype=torch.float32))
    expected, damaged = Answers.of(valve.policy, states), valve.learner().policy
    assert check_on_log(damaged, valve.policy, expected, {}).accepted
    with torch.no_grad():
        damaged.network.prior_path[-1].bias += 0.3
    assert not check_on_log(damaged, valve.policy, expected, {}).accepted
    with torch.no_grad():
        damaged.network.readout[0] = torch.nan
    assert "diverged" in check_on_log(damaged, valve.policy, expected, {}).reason


def test_holding_q_keeps_it_nearer_its_offline_values(valve):
    states = valve.policy.units.state(torch.tensor(LEVELS, dtype=torch.float32))
    drift = {}
    for hold in (0.0, 1000.0):
        learner = valve.learner(hold_q=hold, metric_lr=1e-3, metric_updates=25)
        valve.spend(learner, 6, shift=0)
        values = [Answers.of(policy, states).values for policy in (learner.policy, valve.policy)]
        drift[hold] = (values[0] - values[1]).abs().mean()
    assert drift[1000.0] < drift[0.0] / 2


def test_rows_that_a_query_contradicts_are_not_held(valve):
    learner = valve.learner()
    with torch.no_grad():
        learner.policy.network.readout += 1
    rows, generator = learner.update.log[:8], torch.Generator()
    assert learner.update.hold_loss(rows, rows.states[:0], generator) > 0
    assert learner.update.hold_loss(rows, rows.states, generator) == 0


@pytest.mark.parametrize("strategy", ["pseudometric", "q_greedy", "random", "euclidean"])
def test_every_strategy_keeps_to_a_querys_limits(valve, strategy):
    learner = valve.learner(strategy=strategy, metric_updates=0)
    for _ in range(4):
        assert 70.1 <= learner.propose([500], np.array([70.1]), np.array([72.3])).action[0] <= 72.3
        valve.spend(learner, 1, shift=0)


def test_a_users_strategy_that_breaks_the_limits_is_named(valve):
    class Reckless(QueryStrategy):
        def choose(self, context):
            return context.high + 1

    learner = valve.learner()
    learner.strategy = Reckless()
    with pytest.raises(UserError, match="Reckless chose"):
        learner.propose([500])


def test_a_state_beyond_the_log_is_unusual(valve):
    learner = valve.learner()
    assert learner.propose([600]).unusualness == 1
    assert learner.propose(valve.log.observations[0]).unusualness == 0


def test_a_checkpoint_of_other_queries_is_not_used(valve, tmp_path):
    first, same, other = (valve.learner() for _ in range(3))
    valve.spend(first, 2, shift=0)
    first.save(tmp_path / "online.pt")
    for query in first.queries:
        same.record(query)
        other.record(replace(query, reward=query.reward + 1))
    for learner in (same, other):
        learner.restore(tmp_path / "online.pt")
    assert (same.learned, other.learned) == (2, 0)
    assert same.propose([480]) == first.propose([480])


@pytest.mark.parametrize("observation", [{"level": 500}, ["high"], [500, 1], [np.nan]])
def test_a_policy_refuses_what_is_not_an_observation(valve, observation):
    with pytest.raises(UserError, match="observation"):
        valve.policy.act(observation)
