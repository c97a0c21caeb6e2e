import numpy as np
import pytest
from scipy import stats

from replaykit.stats import (
    Estimate,
    Scores,
    mean_difference,
    mean_interval,
    proportion,
    proportion_difference,
)
from replaykit.stats.verdicts import judge


def test_single_task_difference_matches_scipy_welch_interval():
    a, b = [1, 4, 2, 8, 5], [0, 1, 1.5]
    expected = stats.ttest_ind(a, b, equal_var=False).confidence_interval()
    assert mean_difference(Scores({"t": a}), Scores({"t": b}))[1:] == pytest.approx(tuple(expected))


@pytest.mark.parametrize("event", [False, True])
def test_proportion_of_identical_events_has_a_wilson_interval_and_a_verdict(event):
    margin = 1.959964**2 / (15 + 1.959964**2)  # Wilson's bound for 0 of n is z² / (n + z²).
    expected = (1, 1 - margin, 1) if event else (0, 0, margin)
    estimate = proportion([event] * 15)
    assert estimate == pytest.approx(expected)
    assert judge(estimate, 15, above=0.5).verdict == ("supported" if event else "contradicted")


@pytest.mark.parametrize("scores", [[1.0] * 5, [0.1 + 0.2, 0.3, 0.3, 0.3, 0.3]])
def test_identical_scores_give_no_interval_and_no_verdict(scores):
    a, b = Scores({"t": scores}), Scores({"t": [0.0] * 5})
    for estimate in (mean_interval(a), mean_difference(a, b), Estimate(1, 1, 1)):
        finding = judge(estimate, 5, above=0)
        assert np.isnan(finding.estimate[1:]).all()
        assert finding.verdict == "inconclusive"
        assert "do not vary" in finding.note


def test_constant_arm_against_a_varying_arm_uses_the_variance_of_the_latter():
    estimate = mean_difference(Scores({"t": [10] * 5}), Scores({"t": [1, 2, 3, 4, 5]}))
    assert estimate == pytest.approx((7, 5.037, 8.963), abs=1e-3)  # 7 ± 2.776 √(2.5 / 5)


@pytest.mark.parametrize(("runs", "tasks"), [(5, 1), (5, 3), (3, 4), (10, 1)])
def test_mean_difference_has_nominal_coverage_with_few_runs(runs, tasks):
    rng, covered_count = np.random.default_rng(0), 0
    for _ in range(1000):
        a, b = (
            Scores({str(t): rng.normal(mean, std * (1 + t), runs) for t in range(tasks)})
            for mean, std in ((1, 1), (0, 3))
        )
        _, low, high = mean_difference(a, b)
        covered_count += low < 1 < high
    assert 930 <= covered_count <= 985


@pytest.mark.parametrize(("runs", "p", "q"), [(16, 0.9, 0.2), (24, 0.1, 0.1), (504, 0.45, 0.12)])
def test_proportion_difference_has_nominal_coverage(runs, p, q):
    rng = np.random.default_rng(0)
    estimates = [
        proportion_difference(rng.random(runs) < p, rng.random(runs) < q) for _ in range(1000)
    ]
    assert sum(low < p - q < high for _, low, high in estimates) >= 930


@pytest.mark.parametrize(
    ("interval", "arms", "verdict"),
    [
        ((0.1, 2), (5, 5), "supported"),
        ((-2, -0.1), (5, 5), "contradicted"),
        ((-0.1, 2), (5, 5), "inconclusive"),
        ((0, 0), (5, 5), "inconclusive"),
        ((np.nan, np.nan), (5, 5), "inconclusive"),
        ((0.1, 2), (50, 4), "inconclusive"),
        ((0.1, 2), (5, 0), "not run"),
    ],
)
def test_verdict_depends_on_both_interval_bounds_and_arm_sizes(interval, arms, verdict):
    assert judge(Estimate(np.mean(interval), *interval), *arms, above=0).verdict == verdict
