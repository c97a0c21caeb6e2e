"""How much of the stored runs a results directory receives."""

import numpy as np
import pandas as pd
import pytest

from replaykit import Experiment
from replaykit.api.run import format_changes
from replaykit.core.jobs import RunResult, RunSettings
from replaykit.sweep import histogram_quota
from replaykit.sweep.export import add_final_scores, export_tables
from replaykit.sweep.pack import Pack
from replaykit.sweep.record import create_record
from replaykit.sweep.result_source import ExportedRun, ResultSource
from replaykit.sweep.results_writer import write_experiment
from replaykit.sweep.store import Store

HISTOGRAMS = {"replay_histograms": {"quantity": ["age"], "step": [5], "bin_0": [0], "bin_2": [7]}}


class Settings(RunSettings):
    name: str = ""
    level: int = 0


def store_runs(store, task_count, first_seed_with_histograms=0):
    grid = {"task": {f"t{level}": {"level": level} for level in range(task_count)}}
    experiment = Experiment(Settings(), {name: {"name": name} for name in "ab"}, grid, range(4))
    for run in (runs := list(experiment.create_runs())):
        tables = HISTOGRAMS if run.seed >= first_seed_with_histograms else {}
        store.save(create_record(Pack([run], [{}], "cpu"), 0), RunResult({}, tables=tables))
    return runs


def list_histogram_runs(tables):
    rows = tables["replay_histograms"].merge(tables["runs"])
    return [f"{row.method} {row.task} {row.seed}" for row in rows.itertuples()]


@pytest.mark.parametrize(
    ("task_count", "first_seed", "expected"),
    [
        (1, 0, ["a t0 0", "a t0 1", "b t0 0", "b t0 1"]),
        (1, 3, ["a t0 3", "b t0 3"]),
        (3, 0, ["a t0 0", "a t1 0", "b t0 0", "b t1 0"]),
    ],
)
def test_exported_histograms_are_limited_equally_for_each_arm(
    tmp_path, monkeypatch, task_count, first_seed, expected
):
    monkeypatch.setattr(histogram_quota, "MAX_HISTOGRAM_RUNS", 4)
    runs = store_runs(store := Store(tmp_path), task_count, first_seed)
    assert list_histogram_runs(export_tables(runs, store)) == expected


def test_histograms_that_only_the_results_have_are_kept_when_seeds_are_added(tmp_path, monkeypatch):
    monkeypatch.setattr(histogram_quota, "MAX_HISTOGRAM_RUNS", 4)
    runs = store_runs(store := Store(tmp_path / "runs"), 1)
    old_runs = [run for run in runs if run.seed == 3]
    write_experiment(tmp_path, export_tables(old_runs, store), {})
    source = ResultSource(ExportedRun(tmp_path, "v", {"status": "finished"}, True))
    tables = export_tables(runs, store, {run.id: source for run in old_runs})
    assert list_histogram_runs(tables) == ["a t0 0", "a t0 3", "b t0 0", "b t0 3"]
    write_experiment(tmp_path, tables, {})
    lines = (tmp_path / "replay_histograms.csv").read_text().splitlines()
    assert {line.partition(",")[2] for line in lines[1:]} == {"age,5,,,7" + "," * 29}


def test_measurements_have_six_digits_and_counts_are_exact(tmp_path):
    runs = pd.DataFrame({"run_id": ["r"], "status": "finished"})
    runs = runs.assign(seconds=1.0, stale=False, code_version="v")
    probe = pd.DataFrame({"run_id": "r", "updates": [12_345_678, np.nan], "loss": [1 / 3, 2e7 / 3]})
    tables = {"runs": runs, "probe": probe}
    add_final_scores(tables, lambda rows: rows["updates"][0] + rows["loss"][1], "probe")
    write_experiment(tmp_path, tables, {})
    expected = "run_id,updates,loss\nr,12345678,0.333333\nr,,6.66667e+06\n"
    assert (tmp_path / "probe.csv").read_text() == expected
    assert tables["runs"]["final_score"][0] == 12_345_678 + 6_666_670


def test_changes_describe_a_function_without_its_address():
    changes = format_changes({"wrappers": (lambda env: env,), "hidden": (8, 8)})
    assert changes == ["wrappers=(lambda env: env,)", "hidden=(8, 8)"]
