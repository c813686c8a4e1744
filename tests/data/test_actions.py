from dataclasses import replace

import numpy as np
import pytest

from pgo2_lightning import UserError, load_transitions
from pgo2_lightning.data.config import DataConfig
from pgo2_lightning.data.coverage import action_coverage
from pgo2_lightning.data.loading import load_configured
from pgo2_lightning.data.spaces import BoxActions, DiscreteActions
from pgo2_lightning.data.validation import conform_actions

VALVE = BoxActions((0.0,), (100.0,))


def bandit(actions, observations=None):
    ones = np.ones(len(actions))
    observations = ones if observations is None else observations
    return load_transitions({"obs": observations, "action": actions, "reward": ones, "done": ones})


def test_whole_settings_of_a_continuous_action_become_a_float_column():
    actions = conform_actions(bandit([0, 50, 100]), VALVE).actions
    np.testing.assert_array_equal(actions, np.float32([[0], [50], [100]]), strict=True)


def test_float_codes_of_a_discrete_action_become_integers():
    log = conform_actions(bandit(np.array([[-1.0], [1.0]])), DiscreteActions(5, start=-1))
    np.testing.assert_array_equal(log.actions, np.int64([-1, 1]), strict=True)


@pytest.mark.parametrize("bound", [0.1, 0.3, 1.1, 500.7, 1e6 + 0.1])
def test_an_action_on_a_bound_survives_float32(bound):
    just_over = np.nextafter(np.float32(bound), np.float32(np.inf))
    log = conform_actions(bandit([-bound, bound, just_over]), BoxActions((-bound,), (bound,)))
    assert np.abs(log.actions).ravel().tolist() == [np.float32(bound)] * 3


@pytest.mark.parametrize(
    ("actions", "space", "message"),
    [
        ([5, 100.01], VALVE, "row 1, column 'action': the action 100.01 is outside.*0 to 100"),
        ([[0, 0], [0, -2]], BoxActions((-5, -1), (5, 1)), "row 1, column 'action_1'"),
        ([0, 3], DiscreteActions(3), "row 1.*from 0 to 2"),
        ([0.5, 1], DiscreteActions(3), "row 0.*0.5 is not a whole number"),
        ([[0, 0], [0, 0]], VALVE, "2 action columns.*has 1"),
    ],
)
def test_an_action_outside_the_space_is_named(actions, space, message):
    with pytest.raises(UserError, match=message):
        conform_actions(bandit(actions), space)


def test_dropping_bad_rows_covers_actions_out_of_bounds(table):
    config = DataConfig(str(table("obs,action,reward\n0,5,0\n1,120,0\n2,5,0\n3,5,0\n")))
    with pytest.raises(UserError, match=r"log.csv, row 3, column 'action'.*data.drop_bad_rows"):
        load_configured(config, VALVE)
    log = load_configured(replace(config, drop_bad_rows=True), VALVE)
    assert np.hstack([log.observations, log.next_observations]).tolist() == [[0, 1], [2, 3]]
    assert log.truncated.all()
    assert "Dropped 1 bad row" in log.notes[0]


@pytest.mark.parametrize("share", [0, 0.25, 1])
def test_coverage_is_the_share_of_the_range_that_noise_spans(share):
    generator = np.random.default_rng(0)
    level = generator.uniform(0, 1, 30_000)
    # In its own units the first column would hide the second, which is what sets the action.
    states = np.column_stack([generator.normal(0, 1e6, len(level)), level, np.full_like(level, 7)])
    actions = 100 * ((1 - share) * level + share * generator.uniform(0, 1, len(level)))
    assert action_coverage(bandit(actions, states), VALVE) == pytest.approx(share, abs=0.05)


@pytest.mark.parametrize("chance", [0, 0.3, 1])
def test_coverage_of_an_epsilon_greedy_log(chance):
    generator = np.random.default_rng(0)
    states = generator.integers(5, size=10_000)
    explores = generator.random(len(states)) < chance
    actions = np.where(explores, generator.integers(4, size=len(states)), states % 4)
    log, space = bandit(actions, states), DiscreteActions(4)
    # Two draws differ as uniform ones do unless both are greedy.
    assert action_coverage(log, space) == pytest.approx(1 - (1 - chance) ** 2, abs=0.06)
    assert action_coverage(log, space) == action_coverage(log, space)


@pytest.mark.parametrize(
    ("actions", "space", "expected"),
    [
        ([5], VALVE, 0),
        ([0, 10], VALVE, 0.3),
        ([0, 100], VALVE, 1),
        ([0, 0], DiscreteActions(1), 0),
        ([3, 3], BoxActions((3.0,), (3.0,)), 0),
    ],
)
def test_coverage_of_tiny_logs(actions, space, expected):
    assert action_coverage(bandit(actions), space) == pytest.approx(expected)
