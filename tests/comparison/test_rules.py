"""From runs to numbers: labels, resuming, final scores, alignment and normalisation."""

from pathlib import Path

import pytest

from replaykit.comparison.readers.patterns import Pattern, get_origin
from replaykit.errors import UsageError


def format_curve(points):
    return "step,return\n" + "".join(f"{step},{value}\n" for step, value in points.items())


def get_points(comparison):
    return dict(comparison.task_curves[["step", "estimate"]].to_numpy().tolist())


def get_subjects(comparison, text):
    return comparison.notes.loc[comparison.notes["note"].str.contains(text), "subject"].tolist()


@pytest.mark.parametrize(
    ("pattern", "path", "labels"),
    [
        ("{method}/{task}/{seed}.txt", "/x/q/t/3.txt", "q t 3"),
        ("{method}/{task}/{seed}", "/x/q/t/3/progress.csv", "q t 3"),
        ("{method}/{task}/{seed}/*", "/x/q/t/3/progress.csv", "q t 3"),
        ("{method}_{task:[^_]+}_s{seed}", "/x/q_b_t_s3.csv", "q_b t 3"),
        ("{method}/seed{seed}/**/log.csv", "/x/q/seed3/a/b/log.csv", "q 3"),
        ("{method}+{seed}.csv", "/x/q3.csv", ""),
    ],
)
def test_pattern_extracts_labels_from_a_path(pattern, path, labels):
    assert (
        " ".join((Pattern(pattern).match_path(Path(path), get_origin(Path(path))) or {}).values())
        == labels
    )


def test_files_that_could_be_seeds_or_methods_need_a_pattern(compare):
    files = {f"q/{seed}.csv": format_curve({1: seed}) for seed in (1, 2)}
    with pytest.raises(UsageError, match="--pattern"):
        compare(files)
    assert compare(files, pattern="{method}/*.csv").per_task["n_runs"].tolist() == [2]


def test_path_overrides_a_constant_column(compare):
    files = {f"{name}.csv": "algo,task,score\nSAC,t,1\n" for name in ("plain", "per")}
    assert compare(files, pattern="{method}.csv").scores["method"].tolist() == ["per", "plain"]


@pytest.mark.parametrize(
    ("rule", "score"),
    [
        (None, 40),
        ("last:2", 30),
        ("window:390k:400k", 30),
        ("at:395000", 20),
        ("at:397e3", 30),
        ("best", 50),
        ("auc", pytest.approx((379_999 * 30 + 15_000 * 15 + 4_000 * 30) / 398_999)),
    ],
)
def test_final_rule_gives_the_expected_score(compare, rule, score):
    comparison = compare(
        {"a.csv": format_curve({1: 50, 380_000: 10, 395_000: 20, 399_000: 40})}, final=rule
    )
    assert comparison.scores["score"].item() == score
    assert ("optimistic" in comparison.caption) == (rule == "best")


def test_runs_are_aligned_within_their_shared_range(compare):
    files = {
        "0.csv": format_curve({10: 10, 20: 20, 30: 30}),
        "1.csv": format_curve({12: 14, 25: 27}),
    }
    comparison = compare(files, pattern="{seed}.csv")
    assert get_points(comparison) == {12: 13, 20: 21, 25: 26}
    assert comparison.sample_efficiency["estimate"].tolist() == [13, 21, 26]
    assert comparison.scores["score"].tolist() == [25, 27]

    comparison = compare(files, pattern="{seed}.csv", final="at:30")
    assert comparison.per_task[["mean", "n_runs"]].to_numpy().tolist() == [[30, 1]]
    assert get_subjects(comparison, "no final score") == ["unnamed / unnamed / 1"]
    assert "1 more without a score" in comparison.caption


def test_later_segment_of_a_resumed_run_replaces_the_overlap(compare):
    early, late = format_curve({0: 1, 10: 2, 20: 3, 30: 4}), format_curve({20: 5, 30: 6, 40: 7})
    comparison = compare({"0/b.csv": early, "0/a.csv": late}, pattern="{seed}/*.csv")
    assert get_points(comparison) == {0: 1, 10: 2, 20: 5, 30: 6, 40: 7}
    assert len(get_subjects(comparison, "overlap")) == 1
    assert get_points(compare({"both.csv": early + late}, pattern="both.csv")) == get_points(
        comparison
    )


def test_counter_reset_requires_the_restarts_flag(compare):
    files = {
        "0/1.csv": format_curve({10: 1, 20: 2, 30: 3}),
        "0/2.csv": format_curve({10: 4, 20: 5}),
    }
    with pytest.raises(UsageError, match=r"start over in logs/0/2\.csv"):
        compare(files, pattern="{seed}/*")
    assert get_points(compare(files, pattern="{seed}/*", restarts="replace")) == {10: 4, 20: 5}
    appended = compare(files, pattern="{seed}/*", restarts="append")
    assert get_points(appended) == {10: 1, 20: 2, 30: 3, 40: 4, 50: 5}


def test_episodes_at_one_step_are_averaged(compare):
    comparison = compare({"a.csv": "step,episode,return\n1,0,1\n1,1,3\n2,0,5\n2,1,9\n"})
    assert get_points(comparison) == {1: 2, 2: 7}


def test_single_run_has_no_interval(compare):
    comparison = compare({"q.json": '{"t": [5]}'})
    assert (
        comparison.aggregates["estimate"][0] == 5 and comparison.aggregates["ci_low"].isna().all()
    )
    assert get_subjects(comparison, "nothing to resample") == ["q"]


def test_different_tasks_require_a_selection(compare):
    files = {"p.json": '{"BankHeist": [1], "Pong": [2]}', "q.json": '{"atari_bank_heist": [3]}'}
    with pytest.raises(UsageError, match="'q' has no score on Pong: give --shared-tasks"):
        compare(files)
    for flags in ({"task": "bank heist"}, {"shared_tasks": True}):
        comparison = compare(files, **flags)
        assert comparison.per_task[["task", "mean"]].to_numpy().tolist() == [
            ["BankHeist", 1],
            ["BankHeist", 3],
        ]
    assert get_subjects(comparison, "Not every method") == ["Pong"]
    assert compare(files, method="p").per_task["mean"].tolist() == [1, 2]


def test_task_versions_in_one_method_are_separate_tasks(compare):
    assert len(compare({"q.json": '{"Pong-v4": [1], "ALE/Pong-v5": [2]}'}).per_task) == 2


@pytest.mark.parametrize(
    ("normalize", "expected"),
    [
        ("method:B", [0.1, 1]),
        ("minmax", [0, 1]),
        ("atari", [(10 - 14.2) / 738.9, (100 - 14.2) / 738.9]),
        ("logs/bounds.csv", [0, 0.5]),
        ({"bank heist": (10, 190)}, [0, 0.5]),
    ],
)
def test_methods_are_normalized_with_the_same_bounds(compare, normalize, expected):
    files = {"A.json": '{"BankHeist": [10]}', "B.json": '{"BankHeist": [100]}'}
    files["bounds.csv"] = "Game;Random;Human\nbank_heist;10,0;190\n"
    comparison = compare(files, normalize=normalize, pattern="{method}.json")
    assert comparison.scores["normalised"].tolist() == pytest.approx(expected)
    assert comparison.per_task["mean"].tolist() == [10, 100]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--normalize atari", "unknown Atari game 't'"),
        ("--normalize method:q", "whose mean -2 is not positive: give --normalize minmax"),
        ("--normalize method:qq", "did you mean q"),
        ("--normalize bounds.json", "t cannot be normalised from 3 to 3"),
        ("--normalize human", "give none, atari"),
        ("--normalize minmax", "all its runs have one score"),
        ("--baseline qq", "did you mean q"),
        ("--paired", "--paired needs --baseline"),
        ("--unscored zero", "choose from drop, worst"),
        ("--step-scale step=0", "give NAME=FACTOR"),
        ("--step-scale stp=2", "did you mean step"),
        ("--merge-tasks t=u", "unknown task 'u'"),
        ("--final at:9", "no run has a score as the value at step 9"),
        ("--final last:0", "give last, last:K"),
        ("--final window:5:1", "give last, last:K"),
        ("--final at:soon", "give last, last:K"),
        ("--metric retrun", "did you mean return"),
        ("--step stp", "did you mean step"),
        ("--pattern {algo}.csv", "unknown pattern field 'algo'"),
        ("--pattern {seed}.txt", "does not match --pattern"),
        ("--reps 1000001", "from 1 to 1,000,000"),
        ("--out q.csv", "must be a directory"),
        ("nowhere", "nowhere does not exist"),
    ],
)
def test_invalid_flag_prints_one_line_and_writes_nothing(command, flags, message):
    Path("q.csv").write_text("task,step,return\nt,1,-2\n")
    Path("bounds.json").write_text('{"t": [3, 3]}')
    error = command("q.csv", *flags.split())
    assert message in error and error.count("\n") == 1
    assert not Path("comparison").exists()
