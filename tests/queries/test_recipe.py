from dataclasses import replace

import numpy as np
import pytest

from pgo2_lightning.algorithms.config import AlgoConfig
from pgo2_lightning.algorithms.pgo2.recipe import Recipe, tabular_targets
from pgo2_lightning.data.spaces import BoxActions, DiscreteActions
from pgo2_lightning.data.table import tabulate
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.datamodules.spec import Spec
from pgo2_lightning.errors import UserError
from pgo2_lightning.policies.units import Units

BOX = BoxActions((-1.0,), (1.0,))


def choose(log, space, config):
    return Recipe.choose(Spec.of(log, space), config)


def box_log(spread):
    rng = np.random.default_rng(0)
    states = rng.normal(size=(3000, 2)).astype(np.float32)
    actions = (1 - spread) * np.tanh(states[:, :1]) + spread * rng.uniform(-1, 1, (3000, 1))
    flags = np.ones(3000, dtype=bool)
    return Transitions(states, actions.astype(np.float32), states[:, 0], states, flags, ~flags)


def test_the_pull_and_the_backup_follow_the_logs_coverage():
    narrow, middling, wide = (choose(box_log(s), BOX, AlgoConfig()) for s in (0.05, 0.85, 1))
    assert (narrow.backup, middling.backup, wide.backup) == ("in_sample", "max", "max")
    assert narrow.sharpness < 0.2 and wide.sharpness > 0.9
    assert narrow.pull > 5 > middling.pull > 0.1 > wide.pull


def test_the_same_coverage_counts_for_less_with_many_actions():
    log = box_log(0.7)
    six = choose(
        replace(log, actions=log.actions.repeat(6, 1)),
        BoxActions((-1,) * 6, (1,) * 6),
        AlgoConfig(),
    )
    assert six.backup == "in_sample" and six.pull == pytest.approx(
        Spec.of(log, BOX).coverage ** -5 - 1
    )


@pytest.mark.parametrize("discrete", [False, True])
def test_a_controller_among_many_columns_is_not_taken_for_a_random_one(discrete):
    rng, flags = np.random.default_rng(0), np.ones(5000, dtype=bool)
    states = rng.normal(size=(5000, 50)).astype(np.float32)
    pushes = np.tanh(states @ rng.normal(size=(50, 1)) / 3).astype(np.float32)

    def coverage(actions):
        actions = (actions[:, 0] > 0).astype(int) if discrete else actions
        log = Transitions(states, actions, states[:, 0], states, flags, ~flags)
        return Spec.of(log, DiscreteActions(2) if discrete else BOX).coverage

    assert coverage(pushes) < 0.3
    assert coverage(rng.uniform(-1, 1, pushes.shape).astype(np.float32)) > 0.9


def test_a_users_settings_outrank_the_coverage():
    recipe = choose(box_log(0.05), BOX, AlgoConfig(backup="max", pull=0.0))
    assert (recipe.backup, recipe.pull) == ("max", 0.0)


def test_the_tabular_backup_is_refused_where_states_do_not_recur():
    with pytest.raises(UserError, match="states recur"):
        choose(box_log(1), BOX, AlgoConfig(backup="tabular"))


def test_tabular_targets_are_exact_and_rank_unlogged_actions_last(room):
    recipe = choose(room.log, DiscreteActions(4), AlgoConfig())
    units = Units.fit(room.log, DiscreteActions(4), gamma=0.9)
    targets = units.value.user_value(tabular_targets(room.log, units)[0]).numpy()
    border = (
        tabulate(room.log, units.space).states.tolist().index([3, 5])
    )  # 8 steps from the exit; down is unlogged
    assert recipe.backup == "tabular"
    assert targets[border].max() == pytest.approx(-(1 - 0.9**8) / 0.1)
    assert targets[border].argmin() == 2
