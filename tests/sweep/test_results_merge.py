"""What a command does to results that already exist."""

import json
import shutil

import pandas as pd
import pytest

import replaykit
from replaykit.api.results_target import format_directory_name
from replaykit.report import Analysis

PROTOCOL_EDIT = ("Experiment(Walk()", "Experiment(Walk(steps=4)")


def delete_store(walk_study):
    shutil.rmtree(walk_study.directory / "runs")


def test_override_is_written_to_its_own_directory(walk_study):
    walk_study.run()
    expected = walk_study.read_results()
    assert "quick-method=b,steps=4" in walk_study.run("--set", "steps=4", "--set", "method=b")
    assert walk_study.read_results() == expected
    assert len(walk_study.read_frame("curves", "quick-method=b,steps=4")) == 2 * 4


def test_directory_names_are_safe_and_distinct():
    changes = [
        "env=ALE/Pong-v5",
        "env=ALE:Pong-v5",
        "env=../../x",
        "x=" + "1" * 300,
        "x=" + "1" * 301,
    ]
    names = [format_directory_name("desk", [change]) for change in changes]
    assert len(set(names)) == len(names)
    assert all("/" not in name and len(name) < 80 for name in names)
    assert names[0].startswith("desk-env=ALE_Pong-v5-")


@pytest.mark.parametrize("has_store", [True, False])
def test_other_seeds_add_rows_to_every_table(walk_study, has_store):
    walk_study.run("--seeds", "0-4", "--out", "reference")
    walk_study.run("--seeds", "3-4")
    if not has_store:
        delete_store(walk_study)
    walk_study.run("--seeds", "0-2")
    assert walk_study.read_frame()["seed"].tolist() == [0, 1, 2, 3, 4] * 2
    for name in ("curves", "episodes"):
        assert walk_study.read_table(name) == walk_study.read_table(name, "reference")
    expected = walk_study.read_results()
    assert json.loads(expected["experiment.json"])["changes"] == []
    assert "Training" not in walk_study.run("--seeds", 1)
    assert walk_study.read_results() == expected


def test_rows_of_the_same_code_count_as_done_on_another_machine(walk_study, tmp_path_factory):
    walk_study.edit("seeds=[0, 1]", "seeds=[0, 1], final_score=lambda rows: rows['draw'].mean()")
    walk_study.run()
    expected = walk_study.read_results()
    delete_store(walk_study)
    walk_study.directory = shutil.copytree(walk_study.directory, tmp_path_factory.mktemp("x") / "y")
    assert "All 4 runs are done" in walk_study.run("--dry-run")
    assert "Training" not in walk_study.run()
    assert walk_study.read_results() == expected
    assert "Training" not in walk_study.run("--set", "method=a")


def test_rows_of_unknown_code_are_stale(walk_study):
    walk_study.run()
    delete_store(walk_study)
    runs = walk_study.read_frame().drop(columns=["seconds", "stale", "code_version"])
    runs.to_csv(walk_study.directory / "results/walk/quick/runs.csv", index=False)
    expected = walk_study.read_results()
    assert "runs.csv is from unknown code" in walk_study.run(expect=2)
    assert walk_study.read_results() == expected
    assert "Training" not in walk_study.run("--stale", "keep")
    actual = walk_study.read_frame().drop(columns="seconds")
    pd.testing.assert_frame_equal(actual, runs.assign(stale=True, code_version="unknown"))
    assert walk_study.read_results()["curves.csv"] == expected["curves.csv"]


def test_edited_study_retires_rows_only_after_a_full_run_without_failures(walk_study):
    walk_study.run()
    expected = walk_study.read_results()
    walk_study.edit(*PROTOCOL_EDIT)
    assert "quick-edit-" in walk_study.run("--seeds", 0)
    (walk_study.directory / "raise-b").touch()
    assert "quick-edit-" in walk_study.run(expect=1)
    assert walk_study.read_results() == expected
    (walk_study.directory / "raise-b").unlink()
    assert "Retired 4 rows" in walk_study.run()
    assert len(walk_study.read_frame()) == 4
    assert walk_study.read_frame("episodes")["length"].tolist() == [4] * 4
    assert not list(walk_study.directory.glob("results/walk/*-before-*"))


@pytest.mark.parametrize(("seeds", "edit"), [("0-2", PROTOCOL_EDIT), ("0-1", ('"ab"', '"a"'))])
def test_retired_rows_without_a_replacement_are_archived(walk_study, seeds, edit):
    walk_study.run("--seeds", seeds)
    expected = walk_study.read_results()
    walk_study.edit(*edit)
    walk_study.run()
    (archive,) = walk_study.directory.glob("results/walk/quick-before-*")
    assert {path.name: path.read_bytes() for path in archive.iterdir()} == expected


def test_rerun_removes_the_table_that_its_runs_no_longer_produce(walk_study):
    walk_study.run()
    notes = walk_study.read_frame()[["run_id"]].assign(note="checked")
    notes.to_csv(walk_study.directory / "results/walk/quick/notes.csv", index=False)
    walk_study.run("--seeds", 2)
    pd.testing.assert_frame_equal(walk_study.read_frame("notes"), notes)
    walk_study.edit(', {"episodes": episodes}', "")
    walk_study.run("--stale", "rerun", "--seeds", "0-2")
    assert "episodes.csv" not in walk_study.read_results()


def test_final_score_is_the_rule_applied_to_each_runs_curve(walk_study):
    walk_study.edit("seeds=[0, 1]", "seeds=[0, 1], final_score=lambda rows: rows['draw'][3:].sum()")
    walk_study.run()
    runs, curves = walk_study.read_frame(), walk_study.read_frame("curves")
    draws = curves["draw"].to_numpy().reshape(4, 5)
    assert runs["final_score"].tolist() == pytest.approx(draws[:, 3] + draws[:, 4], rel=1e-9)
    assert runs["score"].tolist() == pytest.approx(draws.sum(axis=1), rel=1e-5)
    assert (runs["seconds"] > 0).all()
    walk_study.edit("rows['draw'][3:].sum()", "rows['length'][0], final_score_table='episodes'")
    assert "Training" not in walk_study.run()
    assert walk_study.read_frame()["final_score"].tolist() == [5] * 4
    walk_study.edit("rows['length'][0]", "[1, 2]")
    assert "must be one number, not an array of shape (2,)" in walk_study.run(expect=2)


def test_train_adds_other_seeds_to_one_directory(tmp_path, monkeypatch):
    monkeypatch.setattr("replaykit.api.run.create_default_analysis", lambda _: Analysis())
    settings = {"warmup_steps": 20, "hidden": [4], "eval_episodes": 1}
    for seed in (1, 0):
        replaykit.train(steps=30, seeds=[seed], settings=settings, out=tmp_path, quiet=True)
    (directory,) = tmp_path.glob("results/train/*")
    assert pd.read_csv(directory / "runs.csv")["seed"].tolist() == [0, 1]
