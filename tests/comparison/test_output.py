"""The output directory of a comparison."""

import re
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

import replaykit
from replaykit.comparison import figures
from replaykit.comparison.documents import render_latex
from replaykit.comparison.writing import OUTPUTS
from replaykit.errors import UsageError
from replaykit.plots.restyle import apply_labels


def create_curves(*methods, tasks=("s", "t")):
    rows = pd.MultiIndex.from_product(
        [methods, tasks, range(4), [10, 20]], names=["method", "task", "seed", "step"]
    ).to_frame(index=False)
    return rows.assign(score=np.random.default_rng(0).random(len(rows)))


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.links = set(), set(), []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value[:15] for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text.add(data)


def test_all_outputs_are_written_with_names_escaped():
    methods, task = ["=1+1", r"_a, $\b$ & <i>|50%"], "../<script>t"
    flags = {"baseline": "=1+1", "caption_file": True, "reps": 20, "quiet": True}
    replaykit.compare(create_curves(*methods, tasks=[task]), out="out", **flags)
    assert {p.relative_to("out").as_posix() for p in Path("out").rglob("*.*")} == OUTPUTS

    page = ParsedPage(Path("out/report.html"))
    assert {*methods, task} <= page.text and not {"i", "script", "link"} & page.tags
    assert page.links == ["data:image/png;"] * 6
    lines = Path("out/per_task.csv").read_text().splitlines()
    assert lines[0] == "method,task,mean,std,n_runs,n_unscored" and lines[1].startswith("'=1+1,")
    assert (
        Path("out/aggregates.csv").read_text().startswith("method,metric,estimate,ci_low,ci_high,")
    )
    latex = r"\_a, \$\textbackslash{}b\$ \& \textless{}i\textgreater{}\textbar{}50\%} \\"
    assert latex in Path("out/per_task.tex").read_text("utf-8")
    assert r"| \_a, \$\\b\$ \& \<i\>\|50% |" in Path("out/per_task.md").read_text("utf-8")


def test_results_depend_on_neither_order_nor_other_methods():
    frame = create_curves("b", "c", "a")
    for method, rows in frame.groupby("method"):
        rows.to_csv(f"{method}.csv", index=False)
    flags = {"reps": 50, "quiet": True, "figures": False}
    first = replaykit.compare("b.csv", "c.csv", out="first", **flags)
    replaykit.compare(["c.csv", "b.csv", "b.csv"], out="second", **flags)
    for path in Path("first").iterdir():
        assert path.suffix != ".csv" or path.read_bytes() == Path("second", path.name).read_bytes()

    more = replaykit.compare(frame.sample(frac=1, random_state=0), **flags)
    for name in ("aggregates", "per_task", "improvement", "profile", "sample_efficiency"):
        table = more.get_tables()[name]
        without = table[~table.isin(["a"]).any(axis=1)].reset_index(drop=True)
        pd.testing.assert_frame_equal(without, first.get_tables()[name], check_exact=True)


def test_only_outputs_of_a_comparison_are_replaced(compare):
    files = {"scores.csv": "task,score\nt,1\n"}
    with pytest.raises(UsageError, match=r"scores\.csv would be overwritten"):
        compare(files, out="logs")
    first = compare(files, out="logs/out", figures=False)
    Path("logs/out/figures").mkdir()
    (stale := Path("logs/out/figures/improvement.png")).touch()
    again = compare(files, out="logs/out", figures=False)
    assert again.scores.equals(first.scores) and again.skipped.empty and not stale.exists()


@pytest.mark.parametrize("manifest", ['{"winner": "SAC"}', "[1]", "not JSON"])
def test_foreign_comparison_json_does_not_permit_replacement(compare, manifest):
    files = {"comparison.json": manifest, "notes.csv": "mine", "figures/aggregates.png": "image"}
    Path("mine/figures").mkdir(parents=True)
    for name, text in files.items():
        Path("mine", name).write_text(text)
    with pytest.raises(UsageError, match="would be overwritten"):
        compare({"a.csv": "task,score\nt,1\n"}, out="mine", figures=False)
    assert {name: Path("mine", name).read_text() for name in files} == files


def test_unscored_runs_are_counted_in_every_output():
    frame = create_curves("a", "b")
    frame.loc[frame.eval("method == 'b' and task == 's' and seed < 2"), "score"] = np.nan
    flags = {"unscored": "drop", "baseline": "a", "reps": 20, "figures": False, "quiet": True}
    comparison = replaykit.compare(frame, out="out", **flags)
    for name, (_, draw) in figures.FIGURES.items():
        table = pd.read_csv(f"out/{name}.csv")
        assert table.groupby("method")["n_unscored"].max().get("b") == 2
        texts = draw(comparison).figure.findobj(Text)
        assert any("b (2 unscored)" in text.get_text() for text in texts)
    assert pd.read_csv("out/per_task.csv")["n_unscored"].tolist() == [0, 0, 2, 0]
    for name in ("per_task.md", "per_task.tex", "report.html"):
        assert "(2; 2 unscored)" in Path("out", name).read_text("utf-8")


def test_latex_table_has_tasks_and_aggregates():
    comparison = replaykit.compare({"λ[1]": {"t": [-1, -3]}}, reps=1, quiet=True)
    assert render_latex(comparison).splitlines()[2:9] == [
        r"\begin{tabular}{l r@{}l@{\,}l}",
        r"\toprule",
        r"Task & \multicolumn{3}{c}{$\lambda${[}1{]}} \\",
        r"\midrule",
        r"t & $-$2 & .000 & $\pm$ 1.414 (2) \\",
        r"\midrule",
        r"IQM & $-$2 & .00 &  \\",
    ]


def test_method_order_and_labels_reach_tables_and_figures_but_change_no_number():
    frame, flags = create_curves("a", "b", "c"), {"reps": 50, "quiet": True, "baseline": "a"}
    expected = replaykit.compare(frame, **flags)
    labels = {"a": "b", "b": "a", "s": "Small", "Environment steps": "Frames"}
    actual = replaykit.compare(frame, order=["c", "b"], labels=labels, **flags)
    for name in ("aggregates", "improvement", "differences", "profile", "sample_efficiency"):
        rows = [sorted(map(str, x.get_tables()[name].values.tolist())) for x in (actual, expected)]
        assert rows[0] == rows[1]
    latex = render_latex(actual)
    assert re.findall(r"\\multicolumn\{3\}\{c\}\{(.)\}", latex) == ["c", "a", "b"]
    assert "\nSmall & " in latex
    figure = figures.draw_figures(actual, True)["sample_efficiency"].figure
    apply_labels(figure, actual.options)
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["c", "a", "b"]
    assert figure.axes[0].get_xlabel() == "Frames"


def test_method_flags_give_the_default_order(command):
    create_curves("a", "b", "c").to_csv("logs.csv", index=False)
    per_task = command("logs.csv", "--method", "c", "--method", "a")["per_task"]
    assert per_task["method"].unique().tolist() == ["c", "a"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--label", "SAX=x"], "unknown --label name 'SAX': did you mean SAC?"),
        (["--label", "SAC"], "write it as NAME=LABEL"),
        (["--label", "SAC=PER"], "gives 'PER' and 'SAC' the same label"),
        (["--color", "SAC=blu"], "'blu' is not a color"),
        (["--color", "s=red"], "unknown --color name 's'"),
        (["--order", "DQN"], "unknown --order name 'DQN'"),
        (["--width", "nan"], "must be from 2 to 20 inches"),
    ],
)
def test_invalid_figure_option_is_refused_before_writing(command, flags, message):
    create_curves("SAC", "PER").to_csv("logs.csv", index=False)
    assert message in command("logs.csv", *flags)
    assert not Path("comparison").exists()


def test_input_in_the_output_directory_is_not_overwritten(compare):
    compare({"a.csv": "task,score\nt,1\n"}, out="out", figures=False)
    with pytest.raises(UsageError, match="is an input"):
        replaykit.compare("out/scores.csv", out="out", metric="score", step="last_step")


def test_profile_is_drawn_as_a_step_function():
    comparison = replaykit.compare({"t": [2, 4]}, reps=1, quiet=True)
    x, y = figures.draw_profile(comparison).figure.axes[0].lines[0].get_data()
    assert np.interp([1.99, 2, 3.9, 4.01], x, y).tolist() == [1, 0.5, 0.5, 0]


def test_many_methods_are_compared_in_a_matrix():
    comparison = replaykit.compare({f"m{i}": {"t": [i]} for i in range(9)}, reps=1, quiet=True)
    matrix = figures.draw_improvement(comparison).figure.axes[0].images[0].get_array()
    assert (matrix[0, 1], matrix[1, 0]) == (1, 0)


@pytest.mark.parametrize(
    ("arguments", "module"), [("compare a.csv --no-figures", "torch"), ("--help", "numpy")]
)
def test_unneeded_libraries_are_not_imported(arguments, module):
    Path("a.csv").write_text("step,score\n1,2\n")
    line = [sys.executable, "-X", "importtime", "-m", "replaykit", *arguments.split()]
    imports = subprocess.run(line, capture_output=True, text=True, check=True).stderr.split()
    assert "typer" in imports and module not in imports


def test_latex_replaces_symbols_that_pdflatex_rejects(compare, tmp_path):
    compare({"a.csv": "method,score\nΛ ≥ λ,1\n"}, out="out", figures=False)
    assert r"$\Lambda$ $\geq$ $\lambda$" in (tmp_path / "out/per_task.tex").read_text("utf-8")
