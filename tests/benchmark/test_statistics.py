import numpy as np
import pytest

from pgo2_lightning.benchmark.records import DONE, Cell, Method, Plan, Record, Store
from pgo2_lightning.benchmark.report.results import CLIMBING, FLAT, UNKNOWN, Results, cell_table
from pgo2_lightning.evaluation import statistics


def test_the_interquartile_mean_pools_the_tasks_and_drops_a_quarter_from_each_end():
    tasks = np.array([-50, 1, 2, 900, 3]), np.array([0, 6, 70])
    assert statistics.interquartile_mean(*tasks) == (1 + 2 + 3 + 6) / 4


def test_the_probability_of_improvement_counts_each_task_once_and_a_tie_half():
    ours, theirs = [np.array([1, 2]), np.array([5, 6, 7])], [np.array([2, 3]), np.array([0, 0])]
    assert statistics.summarise_improvement(ours, theirs).value == (0.5 / 4 + 1) / 2


@pytest.mark.parametrize(("statistic", "tasks"), [(np.mean, 1), (statistics.interquartile_mean, 5)])
def test_with_four_seeds_the_widened_interval_holds_and_the_plain_one_does_not(statistic, tasks):
    plain, widened = [], []
    for scores in np.random.default_rng(0).normal(size=(400, tasks, 4)):
        value, *ends = statistics.summarise(statistic, list(scores), 300)
        narrow = value + (np.array(ends) - value) / statistics.widening(statistic, list(scores))
        plain.append(np.prod(narrow) < 0)
        widened.append(np.prod(ends) < 0)
    assert np.mean(plain) < 0.91 < np.mean(widened) < 0.99


def test_there_is_no_interval_where_the_sample_cannot_give_one():
    assert statistics.summarise(np.mean, [np.array([3.0])]) == (3, None, None)
    apart = statistics.summarise_improvement([np.array([5, 6])], [np.array([1, 2])])
    assert apart == (1, None, None)


@pytest.mark.parametrize(
    ("scores", "trend"),
    [
        ([0, 20, 40, 60], CLIMBING),
        ([0, 60, 60, 61], FLAT),
        ([0, 60, 60, 30], FLAT),
        ([50], UNKNOWN),
    ],
)
def test_a_curve_that_still_climbs_is_marked(scores, trend, tmp_path):
    points = [
        {"step": step, "starts": {"unseen": {"return": score, "score": score}}}
        for step, score in enumerate(scores, 1)
    ]
    record = Record(DONE, starts=points[-1]["starts"], updates=len(points), curve=points[:-1])
    store, cell = Store(tmp_path), Cell("t", "m", 0)
    store.write_plan(Plan("", {"m": Method(False, False)}, None, {cell: ""}))
    store.write(cell, record)
    assert Results(cell_table(store)).trend("t", "m") == trend
