import numpy as np
import pandas as pd
import pytest

from replaykit.report import Analysis, Claim
from replaykit.stats import Scores, mean_difference, proportion
from replaykit.stats.verdicts import exact, judge


def judge_difference(runs, **options):
    b, a = (Scores.from_frame(runs[runs["method"] == name], **options) for name in "BA")
    return judge(mean_difference(b, a), *b.counts, *a.counts, above=0)


def compare_scores(results):
    return judge_difference(results.runs())


def compare_last_evaluations(results):
    last = results.curves().groupby(["method", "run_id"])["eval_return"].last()
    b, a = (Scores({"t": last[name]}) for name in "BA")
    return judge(mean_difference(b, a), *b.counts, *a.counts, above=0)


def evaluate(results, rule=compare_scores, **declarations):
    return (
        Analysis(claims=[Claim("", "", "", rule, **declarations)]).evaluate_claims(results).iloc[0]
    )


@pytest.mark.parametrize("rule", [compare_scores, compare_last_evaluations])
@pytest.mark.parametrize("lost_count", [1, 5])
@pytest.mark.parametrize(
    ("status", "score"),
    [("diverged", 25.0), ("diverged", np.nan), ("failed", np.nan), ("missing", np.nan)],
)
def test_lost_runs_withhold_the_verdict_only_in_arms_that_the_rule_reads(
    runs, write_results, rule, lost_count, status, score
):
    runs.loc[runs.index[-lost_count:], ["status", "score"]] = status, score
    claim = evaluate(write_results(runs), rule)
    assert claim[["verdict", "estimate", "n_runs", "note"]].tolist() == ["supported", 10, 10, ""]

    runs.loc[runs.index[5 : 5 + lost_count], ["status", "score"]] = status, score
    claim = evaluate(write_results(runs), rule)
    assert claim["verdict"] == "inconclusive"
    assert np.isnan(claim["estimate"])
    assert claim["note"] == f"withheld for lost runs: B on t ({lost_count} {status} of 5 runs)"
    assert claim[f"n_{status}"] == lost_count


def test_task_without_finished_runs_withholds_a_verdict_pooled_over_tasks(runs, write_results):
    other_task = runs.assign(task="u", run_id=runs["run_id"] + "u", status="failed", score=np.nan)
    claim = evaluate(write_results(pd.concat([runs, other_task])))
    assert claim[["verdict", "n_failed"]].tolist() == ["inconclusive", 10]


@pytest.mark.parametrize("status", ["diverged", "failed"])
def test_experiment_without_finished_runs_reports_its_counts(runs, write_results, status):
    claim = evaluate(write_results(runs.assign(status=status)))
    assert claim[["verdict", f"n_{status}"]].tolist() == ["inconclusive", 15]


def test_declared_scoring_applies_to_diverged_runs_but_not_to_failed_runs(runs, write_results):
    def rule(results):
        return judge_difference(results.runs(include_failed=True), lost_score=0)

    runs.loc["A4", "status"] = "diverged"
    claim = evaluate(write_results(runs), rule, if_diverged="score 0")
    assert claim["estimate"] == pytest.approx(22 - (10 + 11 + 12 + 13 + 0) / 5)
    assert claim["verdict"] == "supported"
    assert claim["note"] == "A on t (1 diverged of 5 runs); diverged runs: score 0"

    runs.loc["A3", "status"] = "failed"
    results = write_results(runs)
    assert evaluate(results, rule, if_diverged="score 0")["verdict"] == "inconclusive"
    claim = evaluate(results, rule, if_diverged="score 0", if_failed="score 0")
    assert claim["estimate"] == pytest.approx(22 - (10 + 11 + 12) / 5)


@pytest.mark.parametrize("first_diverged", [0, 1])
def test_divergence_rate_counts_diverged_runs_as_data(runs, write_results, first_diverged):
    def rule(results):
        return judge(proportion(results.runs()["status"] == "diverged"), 15, above=0.5)

    runs.loc[runs.index[first_diverged:], "status"] = "diverged"
    claim = evaluate(write_results(runs), rule, if_diverged="counted")
    assert claim[["verdict", "estimate"]].tolist() == ["supported", (15 - first_diverged) / 15]


def test_rule_that_selects_only_diverged_runs_sees_them(runs, write_results):
    def rule(results):
        count = (results.runs()["status"] == "diverged").sum()
        return exact(count, holds=count == 0)

    runs.loc["A0", "status"] = "diverged"
    results = write_results(runs)
    assert evaluate(results, rule)["verdict"] == "inconclusive"
    claim = evaluate(results, rule, if_diverged="counted")
    assert claim[["verdict", "estimate"]].tolist() == ["contradicted", 1]


def test_bug_in_a_rule_is_raised_even_with_lost_runs(runs, write_results):
    runs.loc["A0", "status"] = "diverged"
    with pytest.raises(KeyError, match="typo"):
        evaluate(write_results(runs), lambda results: results.runs()["typo"])


def test_mixed_code_versions_withhold_the_verdict_and_stale_runs_are_noted(runs, write_results):
    runs = runs.assign(code_version="c1", stale=runs["method"] == "A")
    runs.loc["C0", "code_version"] = "c2"
    claim = evaluate(write_results(runs))
    assert claim[["verdict", "note"]].tolist() == ["supported", "A on t (5 stale of 5 runs)"]

    runs.loc["A0", ["code_version", "stale"]] = "c2", False
    claim = evaluate(write_results(runs))
    assert claim["verdict"] == "inconclusive"
    assert "not pooled: A on t (4 stale of 5 runs, from 2 code versions)" in claim["note"]


def join_experiments(results):
    return judge_difference(pd.concat([results.runs("first"), results.runs("second")]))


@pytest.mark.parametrize(
    ("first_changes", "second_changes", "verdict", "note"),
    [
        ([], ["steps=1200"], "inconclusive", "first with no changes; second with steps=1200"),
        ([], ["seeds 0, 1"], "supported", ""),
        (["a=1", "b=2"], ["b=2", "a=1"], "supported", "changed protocol: a=1, b=2"),
    ],
)
def test_claim_joins_only_experiments_with_equal_changes(
    runs, write_results, first_changes, second_changes, verdict, note
):
    write_results(runs[:5], "first", changes=first_changes)
    claim = evaluate(write_results(runs[5:], "second", changes=second_changes), join_experiments)
    assert claim["verdict"] == verdict
    assert note in claim["note"]


def test_claim_does_not_join_two_code_versions_of_a_shared_run(runs, write_results):
    write_results(runs.assign(code_version="c1"), "first")
    claim = evaluate(write_results(runs.assign(code_version="c2"), "second"), join_experiments)
    assert claim["note"] == "its experiments have run A0 from different code"


def test_rule_reads_final_score_by_default(runs, write_results):
    claim = evaluate(write_results(runs.assign(final_score=-runs["score"])))
    assert claim[["verdict", "estimate"]].tolist() == ["contradicted", -10]


def test_results_without_code_versions_do_not_join_a_rerun_of_a_shared_run(runs, write_results):
    write_results(runs, "first")
    claim = evaluate(write_results(runs.assign(code_version="c2"), "second"), join_experiments)
    assert claim["note"] == "its experiments have run A0 from different code"


@pytest.mark.parametrize("status", ["diverged", "failed"])
@pytest.mark.parametrize("reduction", ["min", "max"])
@pytest.mark.parametrize("table", ["runs", "curves"])
def test_rule_over_the_extreme_arm_reads_every_arm(runs, write_results, table, reduction, status):
    def rule(results):
        column = {"runs": "score", "curves": "eval_return"}[table]
        means = getattr(results, table)().groupby("method")[column].mean()
        return exact(means.agg(reduction), holds=True)

    runs.loc[["B0", "B1"], "status"] = status  # B is neither the best arm nor the worst.
    claim = evaluate(write_results(runs), rule)
    assert claim["note"] == f"withheld for lost runs: B on t (2 {status} of 5 runs)"
