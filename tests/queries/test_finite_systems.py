from itertools import product

import numpy as np
import pytest

from pgo2_lightning.data.table import tabulate
from pgo2_lightning.queries.graph import StateGraph
from pgo2_lightning.queries.graph_routes import way_back
from pgo2_lightning.queries.journal import Query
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
    guides = [room.learner(routes=routes).guide for routes in (True, False)]
    assert [guide.worth_asking(np.float32([5, 4])) for guide in guides] == [[3], [0, 1, 3]]
    guides[0].record(Query(1, [5, 3], 3, -1.0, [5, 2]), None)
    assert guides[0].worth_asking(np.float32([5, 4])) == [0, 1]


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
        counts[spread] = len(learner.guide.lessons().taught.states)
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
    np.testing.assert_array_equal(asked.guide.graph.states, fresh.guide.graph.states)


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
        learner = levers.learner(metric_updates=0, fit_steps=60)
        for number in range(1, tries + 1):
            learner.record(Query(number, [0], 3, 1.8, [0], True))
        assert learner.finalise()[1].accepted == accepted
