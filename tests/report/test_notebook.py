"""Results as IPython's display formatter renders them."""

import subprocess
import sys

import matplotlib as mpl
import matplotlib.pyplot as plt
import pytest
from IPython.core.formatters import DisplayFormatter
from PIL import Image

import replaykit
from replaykit.api.status_list import StatusList
from replaykit.plots import mean_curves, plot_curves
from replaykit.report import Analysis, Claim, Drawing
from replaykit.stats.verdicts import exact
from replaykit.sweep.status import RunStatus

NAME, ESCAPED_NAME = "<script>$a$&", "&lt;script&gt;$a$&amp;"


@pytest.fixture
def rich_outputs(monkeypatch):
    """Make rich behave as in a notebook, and collect what it displays."""
    outputs = []
    monkeypatch.setattr("rich.console._is_jupyter", lambda: True)
    monkeypatch.setattr("rich.jupyter.display", lambda _, text: outputs.append(text))
    return outputs


def render_html(value):
    data, _ = DisplayFormatter().format(value)
    assert set(data) == {"text/plain", "text/html"}
    html = data["text/html"]
    assert "<script" not in html and "<style" not in html and ESCAPED_NAME in html
    return html


def test_plot_displays_scores_and_each_figure_once(runs, write_results, rich_outputs, tmp_path):
    write_results(runs.replace({"A": NAME, "t": NAME}), study=NAME)
    html = render_html(replaykit.plot(tmp_path))
    assert (html.count("<table"), html.count("<img"), html.count("<b>32.0</b>")) == (1, 2, 1)
    assert rich_outputs == []


def test_report_displays_verdicts_and_closes_pyplot_figures(runs, write_results, tmp_path):
    def draw(results):
        table = mean_curves(results.curves(), "eval_return")
        return Drawing(plot_curves(table, ylabel="").figure, table)

    figure_numbers, claim = plt.get_fignums(), Claim(NAME, NAME, NAME, lambda _: exact(2, True))
    html = render_html(Analysis({"own": draw}, [claim]).write(write_results(runs), tmp_path))
    assert (html.count("<td>supported</td>"), html.count("<img")) == (1, 1)
    assert plt.get_fignums() == figure_numbers


def test_comparison_displays_its_report_without_an_output_directory(rich_outputs):
    html = render_html(replaykit.compare({NAME: {"t": [1, 2]}, "b": {"t": [3, 5]}}, reps=20))
    assert (html.count("<table"), html.count("<img")) == (3, 3) and rich_outputs == []


def test_status_displays_one_row_for_runs_with_one_cause():
    statuses = StatusList(RunStatus(f"r{i}", "failed", NAME, "t", i, NAME) for i in range(3))
    html = render_html(statuses)
    assert html.count("<td>failed</td>") == 1 and "<td>3</td>" in html


def test_callers_style_neither_changes_nor_reaches_the_figures(runs, write_results, tmp_path):
    write_results(runs, study="mine")
    with plt.style.context("dark_background"):
        expected = dict(mpl.rcParams)
        (report,) = replaykit.plot(tmp_path, quiet=True)
        assert dict(mpl.rcParams) == expected
    assert Image.open(report.figures["scores"]).convert("L").getpixel((0, 0)) > 250


def test_inline_backend_that_loads_during_a_call_stays_active():
    code = """if True:
        import os
        os.environ["MPLBACKEND"] = "module://matplotlib_inline.backend_inline"
        from IPython import InteractiveShell
        shell = InteractiveShell.instance()
        shell.enable_gui = lambda gui=None: None
        import matplotlib.pyplot as plt
        from replaykit.plots.style import use_paper_style
        with use_paper_style():
            plt.close(plt.figure())
        assert "inline" in plt.get_backend() and plt.isinteractive()
        assert plt.rcParams["axes.spines.top"]"""
    subprocess.run([sys.executable, "-c", code], check=True)
