import json

import pandas as pd
import pytest

from replaykit import UsageError
from replaykit.report import Results
from replaykit.report.default import compute_score_table, create_default_analysis


def test_special_characters_in_method_names_stay_literal(runs, write_results, tmp_path):
    names = ["=1+1", "None", r"_costs $\frac$, [bold]"]
    results = write_results(runs.assign(method=pd.Index(names).repeat(5)))
    assert list(results.runs()["method"].unique()) == names
    report = create_default_analysis(results).write(results, tmp_path)
    assert set(report.figures) == {"curves", "scores"}
    assert pd.read_csv(tmp_path / "figures/scores.csv")["method"][0] == "'=1+1"


def test_axis_values_are_separate_arms(runs, write_results):
    results = write_results(runs[:4].assign(size=[1, 1, 2, 2]), axes=["size"])
    table = compute_score_table(results)
    assert table[["method", "estimate"]].values.tolist() == [
        ["A, size=1", 10.5],
        ["A, size=2", 12.5],
    ]


def test_diverged_run_keeps_its_row_and_curve_but_has_no_score(runs, write_results):
    runs.loc["A0", "status"], runs.loc["A1", "status"] = "diverged", "failed"
    results = write_results(runs[:3])
    assert results.runs()["score"].fillna(-1).tolist() == [-1, 12]
    assert results.curves()["run_id"].unique().tolist() == ["A0", "A2"]
    assert len(results.runs(include_failed=True)) == 3


def test_runs_of_different_code_versions_get_different_method_labels(runs, write_results):
    results = write_results(runs[:3].assign(code_version=["c1", "c2", None]))
    assert results.runs()["method"].tolist() == ["A, code c1", "A, code c2", "A, code unknown"]


def test_newer_format_is_rejected(runs, write_results, tmp_path):
    results = write_results(runs)
    (tmp_path / "experiment.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(UsageError, match="newer replaykit"):
        results.runs()


def replace_first(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


@pytest.mark.parametrize("status", ["Finished", "FINISHED", " finished "])
def test_status_ignores_case_and_spaces(runs, write_results, tmp_path, status):
    write_results(runs)
    replace_first(tmp_path / "runs.csv", "finished", status)
    assert Results(tmp_path).runs()["status"].tolist() == ["finished"] * 15


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("runs.csv", "finished", "done", "status='done' for run A0 must be one of finished,"),
        ("runs.csv", "finished", "", "status is empty in data row 1"),
        ("runs.csv", "A1,", ",", "run_id is empty in data row 2"),
        ("runs.csv", "A1,", "A0,", "lists run A0 twice in one arm"),
        ("runs.csv", ",12\n", ",high\n", "score='high' for run A2 must be a number or empty"),
        ("runs.csv", "status", "state", "has no status column"),
        ("curves.csv", "A1,", "X1,", "run_id 'X1', which is not in runs.csv"),
        ("curves.csv", "A1,11", "A1,#REF!", "eval_return='#REF!' for run A1 must be a number"),
        ("curves.csv", "A1,11,2", "A1,11,1", "lists run A1 twice at step 1"),
        ("experiment.json", "}", "", "not a valid experiment file"),
    ],
)
def test_invalid_value_raises_an_error_that_names_it(
    runs, write_results, tmp_path, file, old, new, message
):
    write_results(runs)
    replace_first(tmp_path / file, old, new)
    with pytest.raises(UsageError, match=message):
        Results(tmp_path).curves()
