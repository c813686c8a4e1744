import numpy as np
import pytest
from scipy import stats

from pgo2_lightning.benchmark.records import DONE, Cell, Method, Plan, Record
from pgo2_lightning.benchmark.report.results import CLIMBING, FLAT, UNKNOWN, Results
from pgo2_lightning.evaluation import statistics


def strata(seed, *sizes):
    rng = np.random.default_rng(seed)
    return [rng.normal(10 * place, 5, size).round() for place, size in enumerate(sizes)]


@pytest.mark.parametrize("sizes", [(4, 4, 4), (3, 7), (1,), (5,)])
def test_the_interquartile_mean_is_scipys_trimmed_mean(sizes):
    scores = strata(0, *sizes)
    expected = stats.trim_mean(np.concatenate(scores), 0.25)
    assert statistics.interquartile_mean(scores) == pytest.approx(expected)


def test_the_probability_of_improvement_is_the_mean_of_mann_and_whitneys():
    ours, theirs = strata(0, 6, 9), strata(1, 8, 5)
    pairs = zip(ours, theirs, strict=True)
    expected = np.mean([stats.mannwhitneyu(x, y).statistic / (len(x) * len(y)) for x, y in pairs])
    assert statistics.summarise_improvement(ours, theirs).value == pytest.approx(expected)


def test_the_stratified_bootstrap_is_scipys():
    scores = strata(0, 12, 8, 10)
    theirs = stats.bootstrap(
        scores,
        lambda *parts, axis: stats.trim_mean(np.concatenate(parts, axis), 0.25, axis=axis),
        method="percentile",
        rng=np.random.default_rng(1),
    )
    ours = statistics.percentile_interval(statistics.interquartile_mean, scores)
    assert ours == pytest.approx(theirs.confidence_interval, abs=0.2)


@pytest.mark.parametrize(
    ("statistic", "tasks"), [(statistics.mean, 1), (statistics.interquartile_mean, 5)]
)
def test_with_four_seeds_the_widened_interval_holds_and_the_plain_one_does_not(statistic, tasks):
    plain, widened = [], []
    for scores in np.random.default_rng(0).normal(size=(400, tasks, 4)):
        plain.append(np.prod(statistics.percentile_interval(statistic, list(scores), 300)) < 0)
        widened.append(np.prod(statistics.summarise(statistic, list(scores), 300)[1:]) < 0)
    assert np.mean(plain) < 0.91 < np.mean(widened) < 0.99


def test_there_is_no_interval_where_the_sample_cannot_give_one():
    assert statistics.summarise(statistics.mean, [np.array([3.0])]) == (3, None, None)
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
def test_a_curve_that_still_climbs_is_marked(scores, trend):
    points = [
        {"step": step, "starts": {"unseen": {"return": score, "score": score}}}
        for step, score in enumerate(scores, 1)
    ]
    record = Record(DONE, starts=points[-1]["starts"], updates=len(points), curve=points[:-1])
    plan = Plan("", {"m": Method(False, False)}, {}, None, {})
    assert Results(plan, {Cell("t", "m", 0): record}).trend("t", "m") == trend
