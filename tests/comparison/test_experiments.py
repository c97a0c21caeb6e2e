"""replaykit's own results directories and run stores."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import replaykit
from replaykit.errors import UsageError
from replaykit.sweep.results_writer import write_experiment


def write_results(directory, metadata=None, step=10, **columns):
    """Two arms, n=1 and n=3, of three seeds each."""
    ids = {"run_id": list("abcdef")}
    runs = ids | {"method": "Q", "task": "t", "seed": [0, 1, 2] * 2, "status": "finished"}
    runs |= {"n": [1, 1, 1, 3, 3, 3], "score": [1, 2, 3, 5, 7, 6], **columns}
    curves = [
        pd.DataFrame(ids | {"step": x, "train_return": x + 0.5}) for x in range(5, step + 1, 5)
    ]
    tables = {"runs": pd.DataFrame(runs), "curves": pd.concat(curves)}
    write_experiment(Path(directory), tables, {"axes": ["n"], **(metadata or {})})


def get_means(comparison):
    return comparison.per_task.set_index("method")["mean"].to_dict()


def test_each_arm_is_a_method_unless_method_column_pools_them(compare):
    write_results("logs")
    assert get_means(compare({})) == {"Q, n=1": 2, "Q, n=3": 6}
    pooled = compare({}, method_column="method")
    assert get_means(pooled) == {"Q": 4}
    assert "Runs that differ in these settings were pooled as seeds: n" in pooled.format_notes(5)


def test_final_score_is_the_default(compare):
    write_results("logs", final_score=[4, 4, 1, 9, 9, 9])
    assert list(get_means(compare({})).values()) == [3, 9]
    assert list(get_means(compare({}, metric="score")).values()) == [2, 6]
    assert list(get_means(compare({}, final="last")).values()) == [10.5, 10.5]


def test_final_score_is_not_compared_with_a_last_evaluation(compare):
    write_results("logs/new", final_score=1)
    write_results("logs/old")
    with pytest.raises(UsageError, match="only some runs have a final_score"):
        compare({})


@pytest.mark.parametrize("rule", [None, "last"])
def test_diverged_and_failed_runs_are_counted_as_unscored(compare, rule):
    write_results("logs", status=["finished"] * 4 + ["diverged", "failed"])
    comparison = compare({}, final=rule)
    assert comparison.per_task[["n_runs", "n_unscored"]].to_numpy().tolist() == [[3, 0], [1, 2]]
    assert comparison.scores["unscored_reason"].tolist()[-2:] == ["diverged", "failed"]
    assert comparison.improvement["estimate"].isna().all()


@pytest.mark.parametrize("flags", [{}, {"method_column": ["method", "n"]}])
def test_code_versions_are_not_pooled(compare, flags):
    write_results("logs", code_version=["x", "x", "y", "x", "x", "x"])
    expected = {"Q, n=1, code x": 1.5, "Q, n=1, code y": 3, "Q, n=3": 6}
    assert get_means(compare({}, **flags)) == expected


def test_experiments_are_not_pooled(compare):
    write_results("logs/quick")
    write_results("logs/desk")
    assert get_means(compare({}))["Q, n=1 (desk)"] == 2


def test_changed_protocols_are_not_pooled_across_tasks(compare):
    write_results("logs/a", {"changes": ["seeds 0, 1, 2"]}, task="s")
    write_results("logs/b")
    assert len(compare({}).aggregates["method"].unique()) == 2
    write_results("logs/b", {"changes": ["lr=0.1"]})
    with pytest.raises(UsageError, match="the methods' tasks differ"):
        compare({})


def test_experiments_of_different_lengths_are_scored_at_a_common_step(compare):
    write_results("logs/short")
    write_results("logs/long", step=50)
    assert set(get_means(compare({})).values()) == {10.5}


def test_arms_of_different_lengths_are_scored_at_a_common_step(compare):
    write_results("logs", step=50)
    curves = pd.read_csv("logs/curves.csv")
    curves.query("run_id > 'c' or step <= 10").to_csv("logs/curves.csv", index=False)
    assert list(get_means(compare({})).values()) == [10.5, 10.5]
    assert list(get_means(compare({}, unequal_lengths=True)).values()) == [2, 6]


@pytest.mark.parametrize(
    ("metadata", "paired", "expected"),
    [
        ({"independent": False}, None, True),
        ({"independent": False}, False, False),
        ({"independent": True}, None, False),
        ({}, None, False),
    ],
)
def test_seeds_are_paired_if_they_share_random_numbers(compare, metadata, paired, expected):
    write_results("logs", metadata)
    differences = compare({}, baseline="Q, n=1", paired=paired).differences
    assert differences[["estimate", "paired"]].to_numpy().tolist() == [[4, expected]] * 2


def test_run_store_is_read_without_its_results(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "formats/version_1/fixtures.zip", tmp_path)
    records = [json.loads(path.read_bytes()) for path in Path("finished/runs/records").iterdir()]
    task = min(record["task"] for record in records if "score" in record["scores"])
    expected = sorted(r["scores"]["score"] for r in records if r["task"] == task)
    comparison = replaykit.compare(
        "finished/runs", task=task, unequal_lengths=True, reps=1, quiet=True
    )
    assert sorted(comparison.scores["score"]) == pytest.approx(expected)
    assert comparison.skipped.empty
