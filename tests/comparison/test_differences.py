"""Differences from a baseline: their values, their pairing and their coverage."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import replaykit
from replaykit.comparison.differences import estimate_difference
from replaykit.errors import UsageError

BASELINE, METHOD = [10, 50, 20, 40], [12, 53, 21, 46]


def compare_scores(method_seeds=range(4), **flags):
    columns = {"method": ["p"] * 4 + ["q"] * 4, "task": "t", "score": BASELINE + METHOD}
    frame = pd.DataFrame(columns | {"seed": [*range(4), *method_seeds]}).iloc[
        [3, 0, 7, 5, 1, 2, 6, 4]
    ]
    return replaykit.compare(frame, baseline="p", reps=1, quiet=True, **flags).differences.iloc[0]


@pytest.mark.parametrize(
    ("paired", "expected"),
    [
        (None, stats.ttest_ind(METHOD, BASELINE, equal_var=False)),
        (True, stats.ttest_rel(METHOD, BASELINE)),
    ],
)
def test_interval_equals_scipy_and_is_paired_only_on_request(paired, expected):
    row = compare_scores(paired=paired)
    assert (row["estimate"], row["paired"]) == (3, bool(paired))
    assert (row["ci_low"], row["ci_high"]) == pytest.approx(expected.confidence_interval())


def test_pairing_requires_equal_seeds():
    with pytest.raises(UsageError, match="differ in their seeds with a score, such as '3' on t"):
        compare_scores([0, 1, 2, 9], paired=True)


@pytest.mark.parametrize(("is_paired", "task_count"), [(False, 1), (False, 4), (True, 4)])
def test_interval_covers_the_true_difference_in_95_percent_of_simulations(is_paired, task_count):
    rng, trial_count, shape = np.random.default_rng(0), 400, (task_count, 5)
    index = pd.MultiIndex.from_product(list(map(range, shape)), names=["task", "seed"])
    covered_count = 0
    for _ in range(trial_count):
        baseline, method = rng.normal(0, 1, shape), rng.normal(1, 2, shape)
        if is_paired:  # A seed shifts both methods, and their difference on every task.
            common = rng.normal(0, 5, shape)
            baseline, method = baseline + common, method + common + rng.normal(0, 2, 5)
        runs, reference = (pd.Series(scores.ravel(), index) for scores in (method, baseline))
        _, low, high = estimate_difference(runs, reference, is_paired)
        covered_count += low <= 1 <= high
    # Three binomial standard errors.
    assert covered_count / trial_count == pytest.approx(0.95, abs=0.033)
