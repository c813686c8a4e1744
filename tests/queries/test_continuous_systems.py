from dataclasses import replace

import numpy as np
import pytest
import torch

from pgo2_lightning.errors import UserError
from pgo2_lightning.queries.acceptance import check_on_log
from pgo2_lightning.queries.distillation import Answers
from pgo2_lightning.queries.strategies import QueryStrategy

LEVELS = np.linspace(455, 545, 10)[:, None]


def test_a_moved_best_action_is_found_beyond_the_first_queries_reach(valve):
    learner = valve.learner(metric_updates=1)
    valve.spend(learner, 28, shift=25)
    policy, verdict = learner.finalise()
    assert verdict.accepted and verdict.diagnosis.changed, verdict
    assert np.abs(valve.policy.act(LEVELS) - valve.best(LEVELS, 25)).mean() > 20
    assert np.abs(policy.act(LEVELS) - valve.best(LEVELS, 25)).mean() < 4


def test_an_unchanged_system_keeps_its_actions(valve):
    learner = valve.learner(metric_updates=0)
    valve.spend(learner, 20, shift=0)
    policy, verdict = learner.finalise()
    assert verdict.diagnosis.changed is False
    kept = policy if verdict.accepted else valve.policy
    assert np.abs(kept.act(LEVELS) - valve.best(LEVELS)).mean() < 1.5


def test_too_few_queries_are_declined_with_the_reason(valve):
    learner = valve.learner()
    valve.spend(learner, 3, shift=25)
    verdict = learner.finalise()[1]
    assert not verdict.accepted
    assert "fewer than 5" in verdict.reason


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
