import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from rliable import metrics

from replaykit.errors import UsageError
from replaykit.stats import (
    Scores,
    aggregates,
    curve,
    performance_profile,
    probability_of_improvement,
)

THRESHOLDS = np.array([0, 0.5, 1, 2, 50])
ORACLES = {
    "iqm": metrics.aggregate_iqm,
    "median": metrics.aggregate_median,
    "mean": metrics.aggregate_mean,
    "optimality_gap": metrics.aggregate_optimality_gap,
}


def get_intervals(table):
    return table[["ci_low", "ci_high"]].to_numpy().T


def generate_scores(*shape, seed=0):
    """Return a [runs, tasks, ...] matrix, rounded to produce ties, and its Scores."""
    rng = np.random.default_rng(seed)
    difficulty = rng.uniform(0.2, 2, (shape[1], *[1] * (len(shape) - 2)))
    matrix = (rng.gamma(2, 0.5, shape) * difficulty).round(1)
    return matrix, Scores.from_matrix(matrix, [f"task {i:02}" for i in range(shape[1])])


def compute_estimates(scores):
    return aggregates(scores, reps=1).set_index("metric")["estimate"].to_dict()


@pytest.fixture(scope="module")
def rliable_results():
    """rliable.library's results, from a separate virtualenv: it cannot import with pandas 3."""
    python = Path(__file__).parents[2] / ".venv-peers/rliable/bin/python"
    if not python.exists():
        pytest.skip("`make test` installs rliable's environment")
    inputs = {"scores": generate_scores(6, 8)[0], "thresholds": THRESHOLDS}
    inputs |= {"x": generate_scores(6, 2)[0], "y": generate_scores(8, 2, seed=1)[0]}
    output = subprocess.check_output(
        [python, Path(__file__).with_name("rliable_oracle.py")],
        input=json.dumps({name: array.tolist() for name, array in inputs.items()}).encode(),
    )
    return {name: np.array(values) for name, values in json.loads(output).items()}


@pytest.mark.parametrize("shape", [(10, 26), (3, 1), (1, 5), (5, 5), (7, 2)])
def test_point_estimates_match_rliable(shape):
    matrix, scores = generate_scores(*shape)
    assert compute_estimates(scores) == pytest.approx(
        {name: f(matrix) for name, f in ORACLES.items()}
    )


def test_iqm_trim_count_is_rounded_down():
    assert compute_estimates(Scores({"a": [0, 1, 2, 3, 10, 100]}))["iqm"] == 4
    assert compute_estimates(Scores({"a": [0, 1, 8]}))["iqm"] == 3


def test_aggregate_intervals_match_rliable(rliable_results):
    actual = get_intervals(aggregates(generate_scores(6, 8)[1]))
    assert actual == pytest.approx(rliable_results["aggregate_intervals"], abs=0.025)


def test_performance_profile_matches_rliable(rliable_results):
    matrix, scores = generate_scores(6, 8)
    actual = performance_profile(scores, THRESHOLDS)
    assert actual["estimate"].to_numpy() == pytest.approx(rliable_results["profile"])
    expected = rliable_results["profile_intervals"]
    assert get_intervals(actual) == pytest.approx(expected, abs=1.01 / matrix.size)


def test_curve_matches_rliable_iqm_at_every_step():
    matrix, scores = generate_scores(5, 4, 3)
    table = curve(scores, [10, 20, 30], reps=10)
    assert table["step"].tolist() == [10, 20, 30]
    assert table["estimate"].tolist() == pytest.approx(
        [metrics.aggregate_iqm(matrix[..., step]) for step in range(3)]
    )


@pytest.mark.parametrize("metric", ORACLES)
@pytest.mark.parametrize("b", [[1, 7, 2], [4, 5, 9, 0.5, 0.1]])
def test_curve_interval_equals_aggregate_interval_of_the_same_step(metric, b):
    final = Scores({"a": [0.3, 2, 6], "b": b})
    table = curve(Scores({t: np.outer(final[t], [0, 1]) for t in final}), [0, 1], metric, reps=500)
    expected = aggregates(final, reps=500).set_index("metric").loc[metric]
    assert table.iloc[1, 1:].tolist() == pytest.approx(expected.tolist())


def test_improvement_matches_rliable_with_unequal_run_counts():
    (x, x_scores), (y, y_scores) = generate_scores(5, 6), generate_scores(9, 6, seed=1)
    actual = probability_of_improvement(x_scores, y_scores)
    assert actual.value == pytest.approx(metrics.probability_of_improvement(x, y))
    assert actual.low < actual.value < actual.high


def test_improvement_interval_matches_rliable(rliable_results):
    x, y = generate_scores(6, 2)[1], generate_scores(8, 2, seed=1)[1]
    actual = probability_of_improvement(x, y, reps=20_000)
    expected = rliable_results["improvement_interval"]
    assert [actual.low, actual.high] == pytest.approx(expected, abs=0.035)


def test_ties_count_half_and_profile_threshold_is_exclusive():
    assert probability_of_improvement(Scores({"a": [1, 2]}), Scores({"a": [1, 1]})).value == 0.75
    assert performance_profile(Scores({"a": [1, 2]}), [1])["estimate"].item() == 0.5


def test_tasks_have_equal_weight_regardless_of_run_count():
    scores = Scores({"a": [1, 2, 3], "b": [10, 20]})
    assert compute_estimates(scores)["mean"] == pytest.approx(8.5)  # Pooling gives 7.2.
    assert compute_estimates(scores)["median"] == pytest.approx(8.5)
    assert performance_profile(scores, [5])["estimate"].item() == pytest.approx(0.5)


def test_estimates_are_invariant_to_duplicating_the_runs_of_a_task():
    a, b = [0.1, 0.4, 0.9, 5], [0.2, 2, 3, 7]
    assert compute_estimates(Scores({"a": a * 3, "b": b})) == pytest.approx(
        compute_estimates(Scores({"a": a, "b": b}))
    )


def test_bootstrap_is_stratified_by_task():
    table = aggregates(Scores({"a": [0, 2], "b": [90, 90]}), reps=500).set_index("metric")
    assert table.loc["mean"].tolist() == [45.5, 45, 46]


def test_identical_scores_have_no_bootstrap_interval():
    table = aggregates(Scores({"a": [1, 1, 1], "b": [9, 9]}), reps=200)
    assert np.isnan(get_intervals(table)).all()


def test_one_run_gives_an_estimate_and_no_interval():
    table = aggregates(Scores({"a": [5]}))
    assert table["estimate"].tolist() == [5, 5, 5, 0]
    assert np.isnan(get_intervals(table)).all()
    actual = probability_of_improvement(Scores({"a": [5]}), Scores({"a": [1, 9]}))
    assert actual.value == 0.5 and np.isnan(actual.low)


def test_interval_depends_on_seed_and_not_on_input_order():
    _, scores = generate_scores(5, 4)
    reordered = Scores({task: scores[task][::-1] for task in reversed(list(scores))})
    first = aggregates(scores, reps=300, seed=1)
    assert first.equals(aggregates(reordered, reps=300, seed=1))
    assert not first.equals(aggregates(scores, reps=300, seed=2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: probability_of_improvement(s, Scores({"a": [1], "b": [1]})), "has runs on b"),
        (lambda s: aggregates(s, reps=0), "reps=0"),
        (lambda s: aggregates(s, reps=10**9), "reps=1000000000"),
        (lambda s: aggregates(s, seed=-1), "seed=-1"),
        (lambda s: aggregates(Scores({"a": [[1, 2]]})), "one score per run"),
        (lambda s: curve(s, [1, 2]), "2 scores per run"),
        (lambda s: curve(Scores({"a": [[1]]}), [1], "iqn"), "did you mean iqm"),
    ],
)
def test_invalid_arguments_raise_usage_error(call, message):
    with pytest.raises(UsageError, match=message):
        call(Scores({"a": [1, 2]}))
