import numpy as np
import pandas as pd
import pytest

from replaykit import UsageError
from replaykit.plots import mean_curves, panels, plot_curves
from replaykit.report import Analysis, Drawing, analysis
from replaykit.report.default import create_default_analysis
from replaykit.report.scores import compute_score_table
from replaykit.stats import Scores


@pytest.fixture
def draw(tmp_path, monkeypatch):
    """Run an analysis without rendering. Returns figure name -> (drawing, caption) or reason."""
    saved = {}

    def record_drawing(drawing, directory, name, caption):
        saved[name] = drawing, f"{caption}. {drawing.note}"

    def write(results, **figures):
        selected = Analysis(figures) if figures else create_default_analysis(results)
        skipped = selected.write(results, tmp_path).skipped_figures
        return saved | skipped

    monkeypatch.setattr(analysis, "save_drawing", record_drawing)
    return write


@pytest.fixture
def lossy_results(runs, write_results):
    runs.loc[["B3", "B4"], "status"] = "diverged"
    runs.loc[runs["method"] == "C", ["status", "score"]] = "failed", np.nan
    return write_results(runs)


@pytest.fixture
def mixed_results(runs, write_results):
    runs = runs.assign(code_version="new", stale=False)
    runs.loc[["A0", "A1", "A2"], ["code_version", "stale"]] = "old", True
    return write_results(runs)


def draw_returns(results):
    table = mean_curves(results.curves(), "eval_return")
    figure, (ax,) = panels(1)
    plot_curves(table, ylabel="Return", ax=ax)
    return Drawing(figure, table)


def test_score_table_scores_only_finished_runs_and_keeps_every_arm(lossy_results):
    table = compute_score_table(lossy_results).fillna({"estimate": -1})
    assert table[["method", "estimate", "n_runs", "n_diverged", "n_failed"]].values.tolist() == [
        ["A", 12, 5, 0, 0],
        ["B", 21, 3, 2, 0],
        ["C", -1, 0, 0, 5],
    ]


def test_score_table_uses_final_score(runs, write_results):
    table = compute_score_table(write_results(runs.assign(final_score=2 * runs["score"])))
    assert table["estimate"].tolist() == [24, 44, 64]


def test_score_table_does_not_pool_the_environments_of_one_task(runs, write_results):
    runs = runs.assign(env=runs["method"], method="DQN")
    table = compute_score_table(write_results(runs, axes=["task", "env"]))
    assert table["method"].tolist() == ["DQN, env=A", "DQN, env=B", "DQN, env=C"]
    assert table["estimate"].tolist() == [12, 22, 32]


def test_default_figures_label_arms_with_their_lost_runs(lossy_results, draw):
    figures = draw(lossy_results)
    expected = ["A", "B (2 diverged of 5)", "C (5 failed of 5)"]
    curve_ax, score_ax = (figures[name][0].figure.axes[0] for name in ("curves", "scores"))
    assert [text.get_text() for text in curve_ax.get_legend().get_texts()] == expected
    assert [text.get_text().replace("\n", " ") for text in score_ax.get_yticklabels()] == expected


def test_default_curve_has_one_end_point_for_seeds_of_different_lengths(
    runs, write_results, draw, tmp_path
):
    runs = runs.loc[["A0", "A1"]].assign(total_steps=[12, 28])
    results = write_results(runs)
    rows = ["A0,10,1", "A0,12,10", "A1,10,3", "A1,20,5", "A1,28,11"]
    (tmp_path / "curves.csv").write_text("\n".join(["run_id,step,eval_return", *rows]))
    drawing, caption = draw(results)["curves"]
    assert drawing.figure.axes[0].lines[0].get_xydata().tolist() == [[10, 2], [20, 10.5]]
    assert "at their mean final step" in caption


def test_custom_figure_reports_lost_runs_in_caption_csv_and_line_style(lossy_results, draw):
    drawing, caption = draw(lossy_results, returns=draw_returns)["returns"]
    assert "B on t (2 diverged of 5 runs); C on t (5 failed of 5 runs)" in caption
    counts = drawing.numbers.groupby("method")[["n_diverged", "n_failed"]].max()
    assert counts.loc[["B", "C"]].values.tolist() == [[2, 0], [0, 5]]
    dotted_lines = [line for line in drawing.figure.axes[0].lines if line.get_linestyle() == ":"]
    assert [line.get_xydata().tolist() for line in dotted_lines] == [[[2, 22], [3, 21]]]


def test_custom_figure_that_needs_every_score_is_drawn_without_diverged_runs(lossy_results, draw):
    def draw_mean(results):
        mean = Scores.from_frame(results.runs().query("method == 'B'"))["t"].mean()
        return Drawing(panels(1)[0], pd.DataFrame({"method": ["B"], "mean": [mean]}))

    drawing, caption = draw(lossy_results, mean=draw_mean)["mean"]
    assert drawing.numbers.iloc[0][["mean", "n_diverged"]].tolist() == [21, 2]
    assert "Diverged runs are left out" in caption


def test_custom_figure_that_needs_a_lost_arm_is_skipped_with_the_reason(lossy_results, draw):
    def draw_arm(results):
        return Drawing(panels(1)[0], results.runs().set_index("method").loc[["C"]])

    assert "C on t (5 failed of 5 runs)" in draw(lossy_results, arm=draw_arm)["arm"]


def test_error_unrelated_to_lost_runs_is_raised(lossy_results, draw, tmp_path):
    with pytest.raises(KeyError, match="typo"):
        draw(lossy_results, buggy=lambda results: results.runs()["typo"])
    (tmp_path / "curves.csv").write_text("run_id,step,eval_return\nA0,1,high\n")
    with pytest.raises(UsageError, match="eval_return='high'"):
        draw(lossy_results)


def test_default_figures_split_an_arm_by_code_version(mixed_results, draw):
    table = draw(mixed_results)["scores"][0].numbers
    assert table[["method", "estimate", "n_stale"]].values.tolist()[:2] == [
        ["A, code old", 11, 3],
        ["A, code new", 13.5, 0],
    ]


def test_custom_figure_draws_only_the_current_code_version(mixed_results, draw):
    drawing, caption = draw(mixed_results, returns=draw_returns)["returns"]
    first_row = drawing.numbers.iloc[0]
    assert first_row[["method", "estimate", "n_runs", "n_stale"]].tolist() == ["A", 13.5, 2, 3]
    assert "A on t (3 stale of 5 runs, from 2 code versions)" in caption
    assert "only the current one is drawn" in caption


def test_figure_does_not_join_experiments_with_different_changes(runs, write_results, draw):
    def draw_both(results):
        return Drawing(panels(1)[0], pd.concat([results.runs("a"), results.runs("b")]))

    write_results(runs, "a")
    reason = draw(write_results(runs, "b", changes=["steps=1200"]), both=draw_both)["both"]
    assert "different protocols (a with no changes; b with steps=1200)" in reason


def test_caption_counts_a_run_shared_by_experiments_once(runs, write_results, draw):
    def draw_both(results):
        return Drawing(panels(1)[0], pd.concat([results.runs("a"), results.runs("b")]))

    runs.loc["A0", "status"] = "failed"
    write_results(runs, "a")
    drawing, caption = draw(write_results(runs, "b"), both=draw_both)["both"]
    assert caption.startswith("15 runs, 1 failed")
    assert drawing.numbers["n_failed"].max() == 1


def test_custom_figure_does_not_score_a_diverged_run_by_its_last_evaluation(lossy_results, draw):
    def draw_last_evaluations(results):
        last = results.curves().groupby(["method", "run_id"])["eval_return"].last()
        return Drawing(panels(1)[0], last.groupby("method").mean().reset_index())

    drawing, caption = draw(lossy_results, last=draw_last_evaluations)["last"]
    row = drawing.numbers.set_index("method").loc["B"]
    assert row[["eval_return", "n_diverged"]].tolist() == [21, 2]
    assert "The returns of diverged runs are left out" in caption


def test_custom_figure_keeps_the_other_metrics_of_diverged_runs(lossy_results, draw):
    def draw_row_counts(results):
        return Drawing(panels(1)[0], results.curves().groupby("method")[["step"]].count())

    drawing, caption = draw(lossy_results, counts=draw_row_counts)["counts"]
    assert drawing.numbers["step"].dropna().tolist() == [15, 15]
    assert "left out" not in caption


def test_figure_with_a_curve_does_not_score_a_diverged_run_either(lossy_results, draw):
    def draw_both(results):
        curves = results.curves().eval("doubled = 2 * eval_return").dropna(subset="doubled")
        last = curves.groupby(["method", "run_id"])["doubled"].last().groupby("method").mean()
        table = mean_curves(curves, "doubled")
        return Drawing(panels(1)[0], table.assign(last=table["method"].map(last)))

    drawing, caption = draw(lossy_results, both=draw_both)["both"]
    rows = drawing.numbers.query("method == 'B'")
    # The finished runs score 20, 21 and 22. With the diverged 23 and 24, the mean is 22.
    assert rows[["estimate", "last"]].values.tolist() == [[44, 42], [44, 42], [42, 42]]
    assert "left out, except in curves" in caption
