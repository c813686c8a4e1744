from itertools import product

import numpy as np
import pytest
import torch

from pgo2_lightning.data.table import tabulate
from pgo2_lightning.dynamics.table import StateGraph
from pgo2_lightning.queries.journal import Query
from pgo2_lightning.queries.table_search import way_back
from pgo2_lightning.queries.table_values import table_targets
from pgo2_lightning.tasks.config import TaskConfig
from pgo2_lightning.tasks.gridworld import GridTask


@pytest.mark.parametrize("strategy", ["pseudometric", "q_greedy", "random", "euclidean"])
def test_queries_find_the_shortest_way_out_of_every_unseen_cell(room, strategy):
    learner = room.learner(strategy=strategy)
    room.spend(learner, 12, start=(4, 4))
    policy, verdict = learner.finalise()
    assert verdict.accepted
    assert [room.steps_out(policy, cell) for cell in room.unseen] == [10, 9, 8, 9, 10]
    assert [room.steps_out(policy, cell) for cell in room.seen] == [sum(c) for c in room.seen]


@pytest.mark.parametrize("layout", range(300, 306))
def test_on_a_true_map_the_way_back_is_a_shortest_path(layout):
    task = GridTask(TaskConfig(log_rows=6000), layout)
    graph, maze = StateGraph(tabulate(task.make_log(), task.space), guess=True), task.layout
    for cell, action in product(maze.cells(unseen=True), range(4)):
        graph.record(np.float32(cell), action, -1.0, np.float32(maze.move(cell, action)))
    border = [tuple(map(int, s)) for s in graph.states[: graph.logged] if s.min() >= 10]
    steps = np.min([maze.steps_to(cell) for cell in border], axis=0)
    for cell in maze.cells(unseen=True):
        nearer = [action for action in range(4) if steps[maze.move(cell, action)] < steps[cell]]
        assert way_back(graph, graph.find(np.float32(cell))) == (steps[cell], nearer)


def test_queries_head_for_the_log_until_one_arrives(room):
    planners = [room.learner(routes=routes).planner for routes in (True, False)]
    cell, every = np.float32([5, 4]), np.arange(4)
    assert [planner.worth_asking(cell, every).tolist() for planner in planners] == [[3], [0, 1, 3]]
    planners[0].graph.record(np.float32([5, 3]), 3, -1.0, np.float32([5, 2]))
    assert planners[0].worth_asking(cell, every).tolist() == [0, 1]


def test_the_offline_policy_alone_is_trapped(room):
    assert room.steps_out(room.policy, (4, 4)) is None


def test_no_query_is_repeated_while_a_new_one_is_at_hand(room):
    learner = room.learner()
    room.spend(learner, 5, start=(4, 4))
    assert len({(*query.observation, query.action) for query in learner.queries}) == 5


def test_as_printed_equation_3_asks_the_same_thing_again(room):
    learner = room.learner(avoid_repeats=False, metric_updates=0)
    room.spend(learner, 12, start=(4, 4))
    assert len({(*query.observation, query.action) for query in learner.queries}) < 12


def test_a_query_that_contradicts_the_log_wins(room):
    closed, learner = {(1, 1)}, room.learner()
    assert any(room.steps_out(room.policy, cell, closed) is None for cell in [(1, 2), (2, 1)])
    learner.record(Query(1, [1, 2], 3, -1.0, [1, 2]))
    learner.record(Query(2, [2, 1], 0, -1.0, [2, 1]))
    policy, verdict = learner.finalise()
    assert verdict.accepted
    assert [room.steps_out(policy, cell, closed) for cell in [(1, 2), (2, 1)]] == [3, 3]
    assert verdict.diagnosis.changed and verdict.gain.low > 0
    assert verdict.diagnosis.findings[0] == (
        "At obs_0=1,obs_1=2, action=3 now leads to obs_0=1,obs_1=2, with reward -1."
    )


def test_a_wild_entry_is_named_and_counts_only_once_it_is_seen_again(room):
    learner = room.learner()
    learner.record(Query(1, [1, 2], 1, 100.0, [1, 3]))
    verdict = learner.finalise()[1]
    assert (verdict.accepted, verdict.diagnosis.suspects) == (False, [1])
    learner.record(Query(2, [1, 2], 1, -70.0, [1, 3]))
    learner.record(Query(3, [1, 2], 1, 100.0, [1, 3]))
    policy, verdict = learner.finalise()
    assert (verdict.diagnosis.changed, verdict.diagnosis.suspects) == (True, [2])
    assert policy.act([1, 2]) == 1


def test_a_detours_cost_is_the_reward_that_it_gave_up(room):
    learner = room.learner()
    for number, step in enumerate([([0, 1], 1, [0, 2]), ([0, 2], 3, [0, 1])], 1):
        learner.record(Query(number, *step[:2], -1.0, step[2]))
    learner.record(Query(3, [0, 1], 3, -1.0, [0, 0], terminated=True))
    assert learner.finalise()[1].diagnosis.cost == 2


def test_the_table_knows_a_logged_step_and_doubts_a_guess(room):
    units, model = room.policy.units, room.modelling.model
    states = torch.cat([units.state_of(cell) for cell in ([2, 3], [0, 1], [5, 5])])
    found = model.predict(states, units.action_of([2, 3, 3]))
    cells = (found.states * units.spread + units.mean).round().tolist()
    assert (cells[0], cells[2], found.endings.tolist()) == ([2, 3], [5, 4], [0, 1, 0])
    assert (found.spread.sum(1) > 0).tolist() == [False, False, True]


def test_queries_that_agree_with_the_log_leave_the_policy_alone(room):
    learner = room.learner()
    learner.record(Query(1, [1, 2], 3, -1.0, [1, 1]))
    verdict = learner.finalise()[1]
    assert not verdict.accepted
    assert "no query found a better" in verdict.reason


def test_without_spreading_only_visited_states_are_taught(room):
    counts = {}
    for spread in (True, False):
        learner = room.learner(spread=spread)
        learner.record(Query(1, [5, 3], 3, -1.0, [5, 2]))
        counts[spread] = len(table_targets(learner.planner.graph, room.policy).taught.states)
    assert counts[False] == 1
    assert counts[True] >= len(room.unseen)


def test_a_reset_is_preferred_only_when_new_ground_is_nearer_from_the_start(room):
    learner = room.learner()
    learner.record(Query(1, [5, 3], 3, -1.0, [5, 2]))
    assert learner.prefers_reset([5, 2])
    assert not learner.prefers_reset([5, 3])


def test_proposing_changes_nothing(room):
    asked, fresh = room.learner(), room.learner()
    for learner in (asked, fresh):
        learner.record(Query(1, [5, 3], 1, -1.0, [5, 4]))
    asked.propose([4, 5])
    asked.prefers_reset([9, 9])
    assert asked.propose([5, 4]) == fresh.propose([5, 4])
    np.testing.assert_array_equal(asked.planner.graph.states, fresh.planner.graph.states)


def test_a_users_limit_outranks_the_search_for_something_new(room):
    learner = room.learner()
    learner.record(Query(1, [4, 4], 0, -1.0, [4, 4]))
    assert learner.propose([4, 4], allowed=[0]).action == 0


@pytest.mark.parametrize(("pays", "best"), [((0, 1, 0, 0), 1), ((0, 0, 1, 0), 2)])
def test_noisy_rewards_overrule_the_log_by_their_mean(levers, pays, best):
    learner, rng = levers.learner(metric_updates=0, fit_steps=60), np.random.default_rng(1)
    for number in range(1, 61):
        lever = learner.propose([0]).action
        learner.record(Query(number, [0], lever, rng.normal(pays[lever], 0.7), [0], True))
    policy, verdict = learner.finalise()
    assert np.bincount([query.action for query in learner.queries]).tolist() == [15] * 4
    assert verdict.accepted == (best != 1)
    assert (policy if verdict.accepted else levers.policy).act([0]) == best


def test_one_lucky_try_of_an_unlogged_action_does_not_outbid_the_log(levers):
    for tries, accepted in ((1, False), (20, True)):
        learner = levers.learner(metric_updates=0)
        for number in range(1, tries + 1):
            learner.record(Query(number, [0], 3, 1.8, [0], True))
        assert learner.finalise()[1].accepted == accepted
