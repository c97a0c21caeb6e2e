"""`plot` with --width, --label, --color, --order and --caption-file, and its LaTeX table."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from PIL import Image
from support import run_cli_in_process

from replaykit.plots import assign_method_colors, mean_curves, panels, plot_curves
from replaykit.plots.layout import fit_layout
from replaykit.plots.options import FigureOptions
from replaykit.report import Analysis, Drawing, analysis
from replaykit.report.cells import Cell, mark_best
from replaykit.report.latex import render_latex_table

NAN = np.nan


@pytest.fixture
def saved_figures(monkeypatch):
    figures, save_drawing = {}, analysis.save_drawing

    def record_figure(drawing, directory, name, caption):
        figures[name] = drawing.figure
        return save_drawing(drawing, directory, name, caption)

    monkeypatch.setattr(analysis, "save_drawing", record_figure)
    return figures


def test_plot_flags_reach_figures_captions_and_table(runs, write_results, saved_figures, tmp_path):
    runs = runs.replace({"method": {"B": "n = 3"}})
    runs.loc["B0", "status"] = "diverged"
    write_results(runs, study="mine")
    flags = ["--width", 3.25, "--label", "n = 3=k=3 & 50%", "--label", "Final return=Score"]
    flags += ["--color", "n = 3=black", "--order", "C", "--order", "n = 3", "--caption-file"]
    run_cli_in_process("plot", tmp_path, *flags)

    ax, directory = saved_figures["scores"].axes[0], tmp_path / "figures"
    labels = [text.get_text() for text in ax.get_yticklabels()]
    assert labels == ["C", "k=3 & 50%\n(1 diverged of 5)", "A"] and ax.get_xlabel() == "Score"
    assert to_hex(ax.patches[1].get_facecolor()) == "#000000"
    assert saved_figures["curves"].axes[0].lines[1].get_color() == "#000000"
    assert Image.open(directory / "curves.png").width == 3.25 * 300
    assert not saved_figures["curves"].texts
    assert "k=3 & 50% on t (1 diverged" in (directory / "curves.caption.txt").read_text("utf-8")
    assert r"k=3 \& 50\% on t" in (directory / "curves.caption.tex").read_text("utf-8")
    assert "n = 3" in (directory / "scores.csv").read_text()
    assert (directory / "scores.tex").read_text("utf-8").splitlines()[6] == (
        r"t & \textbf{32} & \textbf{.0} & {[}30.0, 34.0{]} (5) & "
        r"22 & .5 & {[}20.4, 24.6{]} (4; 1 diverged) & 12 & .0 & {[}10.0, 14.0{]} (5) \\"
    )

    run_cli_in_process("plot", tmp_path)
    assert saved_figures["curves"].texts and not list(directory.glob("*.caption.*"))


def test_unknown_name_is_refused_before_any_figure_is_written(runs, write_results, tmp_path):
    write_results(runs, study="mine")
    output = run_cli_in_process("plot", tmp_path, "--color", "D=red", expect=2)
    assert "unknown --color name 'D': choose from A, B, C" in output
    assert not (tmp_path / "figures").exists()


def test_color_reaches_what_a_figure_draws_itself(runs, write_results, saved_figures, tmp_path):
    colors = assign_method_colors("ABC")

    def draw(results):
        table = mean_curves(results.curves(), "eval_return")
        figure, (ax,) = panels(1)
        plot_curves(table, ylabel="", colors=colors, ax=ax)
        ax.scatter([1, 1], [10, 20], color=[colors["A"], colors["B"]])
        return Drawing(figure, table)

    options = FigureOptions(colors={"A": "black"})
    Analysis({"own": draw}).write(write_results(runs), tmp_path, options=options)
    actual = saved_figures["own"].axes[0].collections[-1].get_facecolor()
    assert list(map(to_hex, actual)) == ["#000000", colors["B"]]


def test_long_labels_of_twelve_methods_fit_one_column(runs, write_results, saved_figures, tmp_path):
    names = [f"Prioritised replay with annealed weights, variant {x}" for x in "abcdefghijkl"]
    rows = runs.query("method == 'A'")
    arms = [rows.assign(method=name, run_id=rows["run_id"] + name[-1]) for name in names]
    write_results(pd.concat(arms), study="mine")
    run_cli_in_process("plot", tmp_path, "--width", 3.25)
    for name in ("curves", "scores"):
        assert Image.open(tmp_path / f"figures/{name}.png").width == 3.25 * 300
        assert saved_figures[name].axes[0].get_position().width > 0.4
    curves = saved_figures["curves"]
    assert not curves.legends[0].get_window_extent().overlaps(curves.axes[0].bbox)
    boxes = [t.get_window_extent() for t in saved_figures["scores"].axes[0].get_yticklabels()]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 12


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([(10, 9, 11, 5, 0), (9, 8, 10, 5, 0), (5, 4, 6, 5, 0)], [True, True, False]),
        ([(10, NAN, NAN, 1, 0), (5, 4, 6, 5, 0)], [False, False]),
        ([(10, 9, 11, 5, 0), (5, NAN, NAN, 1, 0)], [True, True]),
        ([(10, NAN, NAN, 5, 0), (5, 4, 6, 5, 0)], [True, False]),
        ([(10, NAN, NAN, 5, 0), (5, NAN, NAN, 5, 0)], [True, True]),
        ([(10, 9, 11, 3, 2), (5, 4, 6, 5, 0)], [False, False]),
        ([(10, 9, 11, 5, 0), (NAN, NAN, NAN, 0, 5)], [False, False]),
    ],
    ids=["overlap", "one run", "one rival run", "constant", "two constants", "lost", "no rival"],
)
def test_best_is_set_apart_only_by_intervals(rows, expected):
    table = pd.DataFrame(rows, columns=["estimate", "ci_low", "ci_high", "n_runs", "n_lost"])
    assert mark_best(table).tolist() == expected
    negated = table.eval("estimate = -estimate").assign(
        ci_low=-table["ci_high"], ci_high=-table["ci_low"]
    )
    assert mark_best(negated, sign=-1).tolist() == expected


def test_many_methods_become_the_rows_of_a_latex_table():
    cells = pd.DataFrame({name: {"t": Cell("1.5")} for name in "edcba"})
    lines = render_latex_table([cells], "").splitlines()
    assert [line.split(" & ")[0] for line in lines if "&" in line] == ["Method", *"edcba"]


def test_fixed_grid_stays_wide_enough_for_its_columns():
    figure = Figure((12, 2), layout="constrained")
    figure.subplots(1, 7)
    fit_layout(figure, 3.25)
    assert figure.get_figwidth() == pytest.approx(7 * 0.9)
