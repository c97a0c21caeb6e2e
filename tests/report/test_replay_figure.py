import numpy as np
import pandas as pd
import pytest

from replaykit.core.histogram_format import BIN_COLUMNS
from replaykit.core.tables import write_csv
from replaykit.errors import UsageError
from replaykit.report import Analysis, Results
from replaykit.report.replay_figure import add_replay_figures, draw_replay, list_replay_figures
from replaykit.report.replay_histograms import average_histograms, read_histograms


def create_row(run_id, quantity, counts, step=10, interval=10, uniform_share=np.nan):
    row = {"run_id": run_id, "quantity": quantity, "step": step, "interval": interval}
    return row | {"uniform_share": uniform_share} | dict(zip(BIN_COLUMNS, counts, strict=False))


@pytest.fixture
def write_histograms(write_results, tmp_path):
    def write(runs, rows, **metadata):
        table = pd.DataFrame(rows)
        table = table.reindex(columns=[*table.columns[:5], *BIN_COLUMNS])
        write_csv(table, tmp_path / "replay_histograms.csv")
        return write_results(runs, **metadata)

    return write


def test_runs_of_an_arm_have_equal_weight_whatever_their_sample_counts(runs, write_histograms):
    rows = [create_row("A0", "age", [1, 3]), create_row("A1", "age", [300, 100])]
    results = write_histograms(runs, [*rows, create_row("A1", "age", [0, 7], step=20)])
    table = average_histograms(read_histograms(results))
    assert table[["step", "n_runs", "bin_0", "bin_1"]].to_numpy().tolist() == [
        [10, 2, 0.5, 0.5],
        [20, 1, 0, 1],
    ]


def test_collection_steps_are_relative_to_uniform_sampling(runs, write_histograms):
    # Uniform sampling would divide the 100 samples of the run's own steps as 40, 40 and 20.
    row = create_row("A0", "collected", [25, 20, 40, 40], step=30, uniform_share=0.4)
    table = average_histograms(read_histograms(write_histograms(runs, [row])))
    assert table.loc[0, BIN_COLUMNS[:4]].tolist() == pytest.approx([0.2, 0.5, 1, 2])
    assert table.loc[0, BIN_COLUMNS[4:]].isna().all()


def test_narrower_intervals_are_merged_before_runs_are_averaged(runs, write_histograms):
    rows = [
        create_row("A0", "collected", [0, 0, 0, 10], 6, 2, uniform_share=0.4),
        create_row("A0", "collected", [0, 5, 5, 0, 0], 8, 2, uniform_share=0.3),
        create_row("A1", "collected", [0, 1, 1], 8, 4, uniform_share=0.7),
    ]
    table = average_histograms(read_histograms(write_histograms(runs, rows)))
    # Both runs have half of their samples in steps 1 to 4, where uniform sampling has 0.7.
    expected = [8, 4, 2, 0.5 / 0.7, 0.5 / 0.3]
    (actual,) = table[["step", "interval", "n_runs", "bin_1", "bin_2"]].to_numpy()
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize("column", ["task", "capacity", "code_version"])
def test_runs_that_are_not_comparable_get_separate_rows(runs, write_histograms, column):
    runs = runs.loc[["A0", "A1"]].assign(capacity="small").assign(**{column: ["x", "y"]})
    rows = [create_row("A0", "age", [1, 0]), create_row("A1", "age", [0, 1])]
    numbers = draw_replay(write_histograms(runs, rows, axes=["capacity"])).numbers
    assert numbers.query("quantity == 'age'")["bin_0"].tolist() == [1, 0]


def test_title_counts_the_runs_with_histograms_and_keeps_labels_as_text(runs, write_histograms):
    runs = runs.replace({"method": {"A": r"$\x$"}})
    results = write_histograms(runs, [create_row("A0", "weight", [0] * 22 + [4])])
    drawing = draw_replay(results)
    drawing.figure.draw_without_rendering()
    titles = [text.get_text() for ax in drawing.figure.axes for text in ax.texts]
    assert titles == [r"\$\x\$ on t (1 of 5 runs)"]
    assert "Arms without exported histograms: 2." in drawing.note


def test_long_title_does_not_narrow_the_panels(runs, write_histograms):
    widths = []
    for method in ("A", "a method with a very long name, capacity=1000000"):
        rows = [create_row("A0", quantity, [1]) for quantity in ("age", "count")]
        figure = draw_replay(write_histograms(runs.replace("A", method), rows)).figure
        figure.draw_without_rendering()
        widths.append(figure.axes[-1].bbox.width)
    assert widths[1] == pytest.approx(widths[0], rel=0.05)


def test_many_arms_continue_in_further_figures_task_by_task(write_histograms):
    runs = pd.DataFrame(
        {"run_id": f"{task}{method}", "method": f"m{method}", "task": task, "seed": 0}
        | {"status": "finished", "score": 1.0}
        for method in range(14)
        for task in "abc"
        if task == "a" or method < 4
    )
    results = write_histograms(runs, [create_row(i, "age", [1]) for i in runs["run_id"]])
    actual = {
        name: "".join(task for task, _ in draw.keywords["arms"])
        for name, draw in list_replay_figures(results).items()
    }
    assert actual == {"replay": "a" * 7, "replay-2": "a" * 7 + "b" * 4, "replay-3": "c" * 4}


def test_results_without_histograms_have_no_figure(runs, write_results):
    assert not list_replay_figures(write_results(runs))


def test_custom_analysis_draws_the_current_code_version_of_a_mixed_arm(
    runs, write_histograms, tmp_path
):
    runs = runs.loc[["A0", "A1"]].assign(code_version=["old", "new"], stale=[True, False])
    rows = [create_row("A0", "age", [1, 0]), create_row("A1", "age", [0, 1])]
    results = write_histograms(runs, rows)
    assert not add_replay_figures(Analysis(), results).write(results, tmp_path).skipped_figures
    numbers = pd.read_csv(tmp_path / "figures/replay.csv").query("quantity == 'age'")
    assert numbers["bin_1"].tolist() == [1]


def test_analysis_keeps_its_own_replay_figure(runs, write_histograms):
    results = write_histograms(runs, [create_row("A0", "age", [1])])
    assert add_replay_figures(Analysis({"replay": print}), results).figures == {"replay": print}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bin_0": "many"}, "bin_0='many' in data row 1"),
        ({"bin_0": -1}, "must be empty or >= 0"),
        ({"quantity": "size"}, "quantity='size'"),
        ({"interval": 0}, "must be a number >= 1"),
        ({"step": 10**12}, "step / interval"),
    ],
)
def test_edited_table_is_refused_with_the_cause(runs, write_histograms, tmp_path, change, message):
    write_histograms(runs, [create_row("A0", "age", [1]) | change])
    with pytest.raises(UsageError, match=message):
        list_replay_figures(Results(tmp_path))
