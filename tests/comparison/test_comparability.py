"""Runs that differ in length, metric, step unit, settings or task are not ranked as they are."""

import numpy as np
import pandas as pd
import pytest

import replaykit
from replaykit.errors import UsageError


def create_runs(method, steps, slope=1, seeds=range(2), step="step", metric="return", **columns):
    """Each run's value is `slope` times its step."""
    rows = [{"seed": seed, step: x, metric: slope * x} for seed in seeds for x in steps]
    return pd.DataFrame(rows).assign(**{"method": method, "task": "t", **columns})


def compare_frames(*frames, **flags):
    return replaykit.compare(frames, reps=50, quiet=True, **flags)


def get_means(comparison):
    return comparison.per_task["mean"].tolist()


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (None, [35, 70]),
        ("last:2", [25, 65]),
        ("best", [30, 70]),
        ("window:20:100", [25, 55]),
        ("auc", [22.5, 45]),
    ],
)
def test_unequal_lengths_are_scored_up_to_the_last_common_step(rule, expected):
    frames = create_runs("long", range(10, 101, 10)), create_runs("short", range(5, 36, 5), 2)
    comparison = compare_frames(*frames, final=rule)
    assert get_means(comparison) == pytest.approx(expected)
    assert "up to the last step that all runs reach" in comparison.caption
    assert "t (step 35)" in comparison.notes["subject"].tolist()
    assert get_means(compare_frames(*frames, unequal_lengths=True)) == [100, 70]


def test_similar_lengths_keep_their_last_points():
    frames = create_runs("p", [50, 100]), create_runs("q", [48, 96])
    assert get_means(compare_frames(*frames)) == [100, 96]


def test_aborted_run_does_not_shorten_the_comparison():
    frames = create_runs("p", range(1, 101)), create_runs("p", range(1, 6), seeds=[7])
    with pytest.raises(UsageError, match=r"p / t / 7 \(step 5 of 100\): give --final"):
        compare_frames(*frames)
    per_task = compare_frames(*frames, final="at:100").per_task
    assert per_task[["mean", "n_runs", "n_unscored"]].to_numpy().tolist() == [[100, 2, 1]]


@pytest.mark.parametrize("steps", [[10, 20, 1000, 1100], [0, 1080, 1090, 1100]])
def test_irregular_logging_does_not_hide_a_short_run(steps):
    frames = create_runs("p", steps), create_runs("q", [1000, 2000])
    assert get_means(compare_frames(*frames)) == [1100, 1100]


def test_unfinished_last_episode_does_not_make_a_run_short():
    frames = create_runs("p", [100, 120, 500, 820]), create_runs("q", [500, 1000])
    assert get_means(compare_frames(*frames)) == [820, 1000]


def test_only_a_budget_of_episodes_lets_the_runs_of_one_method_differ_in_length():
    episodes = create_runs("p", [1, 3, 4], seeds=[0]), create_runs("p", [1, 5, 6], seeds=[1])
    assert get_means(compare_frames(*episodes)) == [5]
    grids = create_runs("p", [1, 2, 3, 4], seeds=[0]), create_runs("p", [0, 2, 4, 6], seeds=[1])
    assert get_means(compare_frames(*grids)) == [4]


def test_run_that_turns_nan_does_not_shorten_the_comparison():
    diverged = create_runs("q", range(1, 11), 3)
    diverged.loc[(diverged["seed"] == 0) & (diverged["step"] > 7), "return"] = np.nan
    frames = create_runs("p", range(1, 11)), diverged
    with pytest.raises(UsageError, match=r"q / t / 0 has only NaN .* 7 to 10: give --final"):
        compare_frames(*frames)
    per_task = compare_frames(*frames, final="at:10").per_task
    assert per_task[["mean", "n_unscored"]].to_numpy().tolist() == [[10, 0], [30, 1]]


def test_sparse_evaluations_are_not_a_divergence():
    sparse = create_runs("q", range(1, 11), 3)
    sparse["return"] = sparse["return"].where(sparse["step"] % 4 == 0)
    assert get_means(compare_frames(create_runs("p", range(1, 11)), sparse)) == [8, 24]


@pytest.mark.parametrize("text", ["", "step,score\n", "step,loss\n1,9\n"])
def test_seed_whose_file_has_no_scores_is_an_unscored_run(compare, text):
    files = dict.fromkeys(["p/s1.csv", "p/s2.csv", "q/s1.csv"], "step,score\n1,5\n")
    files |= {"p/s10.csv": text, "q/summary.csv": text}
    comparison = compare(files, pattern="{method}/{seed}.csv", metric="score")
    assert comparison.per_task[["n_runs", "n_unscored"]].to_numpy().tolist() == [[2, 1], [1, 0]]
    assert comparison.improvement["estimate"].isna().all()


def test_disjoint_step_ranges_raise_an_error():
    with pytest.raises(UsageError, match=r"ends at step 2, before .* starts at step 10: .*--final"):
        compare_frames(create_runs("p", [1, 2]), create_runs("q", [10, 20]))


@pytest.mark.parametrize("name", ["success", "score"])
def test_different_metrics_require_the_metric_flag(name):
    frames = create_runs("p", [1, 2]), create_runs("q", [1, 2], metric=name)
    with pytest.raises(UsageError, match=rf"'p' logs return and 'q' logs {name}: .* --metric"):
        compare_frames(*frames)
    assert get_means(compare_frames(*frames, metric=["return", name])) == [2, 2]


def test_one_wildcard_does_not_make_different_metrics_comparable():
    frames = [create_runs(name, [1, 2], metric=f"{name}_return") for name in ("train", "eval")]
    with pytest.raises(UsageError, match="give --metric for each"):
        compare_frames(*frames, metric="*_return")


def test_plural_is_the_same_metric():
    frames = create_runs("p", [1, 2]), create_runs("q", [1, 2], 2, metric="returns")
    assert get_means(compare_frames(*frames)) == [2, 4]


def test_gradient_steps_are_not_environment_steps():
    frames = [create_runs(name, [1, 2], step=f"{name}_steps") for name in ("env", "grad")]
    with pytest.raises(UsageError, match="--step-scale 'grad_steps=FACTOR'"):
        compare_frames(*frames, step="*_steps")


def test_bare_scores_are_comparable_with_any_metric():
    assert get_means(compare_frames(create_runs("p", [1, 2]), {"q": {"t": [5]}})) == [2, 5]


@pytest.mark.parametrize("name", ["total_frames", "epoch"])
def test_different_step_units_require_a_scale(name):
    frames = create_runs("p", [1, 2]), create_runs("q", [4, 8], 0.25, step=name)
    with pytest.raises(UsageError, match=f"--step-scale '{name}=FACTOR'"):
        compare_frames(*frames, final="at:2")
    assert get_means(compare_frames(*frames, final="at:2", step_scale=f"{name}=0.25")) == [2, 2]


def test_synonymous_step_names_are_one_unit():
    frames = create_runs("p", [1, 2]), create_runs("q", [1, 2], step="time/total_timesteps")
    assert get_means(compare_frames(*frames)) == [2, 2]


@pytest.mark.parametrize(
    ("column", "second_seeds"), [("lr", [2]), ("encoder", [2, 3]), ("encoder", [2])]
)
def test_differing_setting_requires_a_column_flag(column, second_seeds):
    first = create_runs("p", [1, 2], **{column: 1})
    second = create_runs("p", [1, 2], 4, second_seeds, **{column: 3})
    with pytest.raises(UsageError, match=rf"differ in {column} \(1, 3\): .* --method-column"):
        compare_frames(first, second)
    assert get_means(compare_frames(first, second, method_column=["method", column])) == [2, 8]
    assert len(compare_frames(first, second, ignore_column=column).per_task) == 1


def create_column_runs(column, values):
    return [create_runs("p", [1, 2], 1, [i], **{column: x}) for i, x in enumerate(values)]


@pytest.mark.parametrize(
    ("column", "values"),
    [("encoder", ["cnn", "vit"]), ("width", [64, 256, 300]), ("reward_clip", [0.123, 0.456])],
)
def test_setting_with_one_run_per_value_requires_a_column_flag(column, values):
    with pytest.raises(UsageError, match=f"differ in {column} .* --method-column"):
        compare_frames(*create_column_runs(column, values))


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("alpha_loss", [0.113, 0.151]),
        ("win_ratio", [0.113, 0.151]),
        ("ep_len", [500, 500, 10]),
        ("terminated", [0, 0, 1]),
        ("trial", [7, 8]),
        ("replicate", [0, 1]),
        ("label", ["brisk-dawn-1", "calm-sea-2"]),
    ],
)
def test_constant_outcome_or_identifier_is_not_a_setting(column, values):
    assert get_means(compare_frames(*create_column_runs(column, values))) == [2]


def test_setting_is_compared_as_a_number_with_decimal_commas(compare):
    assert get_means(compare({"a.csv": "seed;lr;score\n0;0,1;1,5\n1;0,10;2,5\n"})) == [2]


@pytest.mark.parametrize(("column", "values"), [("lr", [1, 3]), ("mode", ["eval", "train"])])
def test_interleaved_arms_with_one_seed_are_not_one_curve(column, values):
    first = create_runs("p", [1, 50, 100], **{column: values[0]})
    second = create_runs("p", [2, 51, 99], 2, **{column: values[1]})
    frame = pd.concat([first, second]).sort_values("step")
    with pytest.raises(UsageError, match=f"repeat for each {column}: .* --method-column"):
        compare_frames(frame)
    assert get_means(compare_frames(frame, method_column=["method", column])) == [100, 198]


@pytest.mark.parametrize("schedule", [[3, 3, 3, 1, 1, 1], [3, None, 3, None, 3, None]])
def test_scheduled_or_sparse_setting_is_one_curve(schedule):
    assert get_means(compare_frames(create_runs("p", range(6), seeds=[0], lr=schedule))) == [5]


def test_outcomes_and_machines_are_not_settings(compare):
    text = "seed,score,host,crashes,lr\n0,1,a,0,0.1\n1,2,a,0,0.10\n2,3,b,2,0.1\n3,6,b,1,1e-1\n"
    assert get_means(compare({"a.csv": text})) == [3]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("ALE/Boxing-v5", "BoxingNoFrameskip-v4"),
        ("ALE/Boxing-v5", "replaykit/Boxing-ram-v0"),
        ("Boxing", "Boxing-ram-v4"),
        ("Boxing-v4", "BoxingDeterministic-v4"),
    ],
)
def test_atari_variants_are_different_tasks_unless_merged(first, second):
    scores = {"p": {first: [1]}, "q": {second: [2]}}
    with pytest.raises(UsageError, match="--merge-tasks"):
        compare_frames(scores)
    merged = compare_frames(scores, merge_tasks=f"{first}={second}", normalize="atari")
    assert merged.per_task["task"].tolist() == [first, first]


def test_bare_game_name_matches_its_only_variant():
    comparison = compare_frames({"p": {"ALE/BankHeist-v5": [1]}, "q": {"bank_heist": [2]}})
    assert comparison.per_task["task"].nunique() == 1


@pytest.mark.parametrize(
    ("unscored", "probability", "difference"),
    [(None, np.nan, np.nan), ("drop", 1, 8.5), ("worst", 0.5, 4)],
)
def test_unscored_runs_require_a_choice_for_pairwise_statistics(unscored, probability, difference):
    scores = {"p": {"t": [1, 2]}, "q": {"t": [9, 11, None, None]}}
    comparison = compare_frames(scores, unscored=unscored, baseline="p")
    row = comparison.improvement.set_index("method").loc["q"]
    assert row["estimate"] == pytest.approx(probability, nan_ok=True)
    assert (row["n_unscored"], row["n_unscored_versus"]) == (2, 0)
    assert comparison.differences["estimate"][0] == pytest.approx(difference, nan_ok=True)


def test_method_with_only_nan_scores_is_named_with_the_cause(compare):
    files = {"a.csv": "method,task,score\np,t,1\np,t,2\nq,t,nan\nq,t,nan\n"}
    with pytest.raises(UsageError, match=r"2 runs of 'q' on t has a score \(all values NaN"):
        compare(files)
    assert compare(files, unscored="worst").improvement["estimate"].tolist() == [1, 0]


def test_bootstrap_interval_of_zero_width_is_omitted():
    comparison = compare_frames({"p": {"t": [5, 5, 5]}, "q": {"t": [7, 8, 9]}})
    has_interval = comparison.aggregates.groupby("method")["ci_low"].count()
    assert has_interval.to_dict() == {"p": 0, "q": 3}  # q's optimality gap is always 0.
    assert comparison.improvement["ci_low"].isna().all()
    assert "With identical scores there is no interval: p" in comparison.format_notes(1)


@pytest.mark.parametrize("reference", [[-40, 45, 1], [-3, -4, -5], [0, 0, 1]])
def test_reference_mean_must_be_clearly_positive(reference):
    with pytest.raises(UsageError, match="give --normalize minmax"):
        compare_frames({"p": {"t": reference}, "q": {"t": [9]}}, normalize="method:p")


def test_minmax_normalizes_negative_returns_per_task():
    scores = {"p": {"s": [-30, -20], "t": [1]}, "q": {"s": [-10], "t": [3]}}
    comparison = compare_frames(scores, normalize="minmax")
    assert comparison.scores["normalised"].tolist() == [0, 0.5, 0, 1, 1]
