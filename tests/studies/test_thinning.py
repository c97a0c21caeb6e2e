"""scripts/thin_results.py, and the size of the committed results."""

import runpy
import shutil
from pathlib import Path

import pandas as pd
import pytest

from replaykit.core import registry
from replaykit.core.tables import read_csv, write_csv

ROOT = Path(__file__).parents[2]
SCRIPT = runpy.run_path(str(ROOT / "scripts" / "thin_results.py"))


def copy_results(study, output_directory):
    return shutil.copytree(ROOT / "results" / study / "desk", output_directory / "desk")


@pytest.mark.parametrize("study", registry.list_study_names())
def test_committed_results_are_thinned(tmp_path, study):
    changed_paths = SCRIPT["thin_study"](study, copy_results(study, tmp_path))
    assert not changed_paths, "run scripts/thin_results.py, and then `make figures`"


def test_thinning_drops_rows_columns_and_digits_but_keeps_counts():
    table = pd.DataFrame({"run_id": "r", "step": [50, 51, 60], "stored_mean": 1})
    table = table.assign(stored_median=1.23456, count=[1, None, 123_456])
    runs = pd.DataFrame({"run_id": ["r"], "total_steps": 100})
    actual = SCRIPT["thin_table"](table, runs, Path("recurrent/long/discrepancy.csv"))
    assert actual.to_csv(index=False).split() == [
        "run_id,step,stored_median,count",
        "r,51,1.2346,",
        "r,60,1.2346,123456.0",
    ]


def test_nothing_is_written_if_rounding_would_change_an_estimate(tmp_path):
    directory = copy_results("curious", tmp_path)
    path = directory / "adaptation" / "curves.csv"
    curves = read_csv(path)
    write_csv(curves.assign(ball_loss=curves["ball_loss"] + 10_000), path)
    expected = path.read_bytes()
    with pytest.raises(SystemExit, match="would alter: The model adapts faster"):
        SCRIPT["thin_study"]("curious", directory)
    assert path.read_bytes() == expected
