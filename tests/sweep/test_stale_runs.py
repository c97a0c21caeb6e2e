"""Stored runs, exported rows and checkpoints after the code has changed."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import run_cli_in_process

import replaykit
from replaykit.agents import list_agents
from replaykit.api.policies import deserialize_settings
from replaykit.core.jobs import RunResult
from replaykit.methods import list_methods
from replaykit.sweep.export import export_store
from replaykit.sweep.pack import Pack
from replaykit.sweep.record import create_record
from replaykit.sweep.runs import create_runs
from replaykit.sweep.store import Store

VERSION_1 = Path(__file__).parents[1] / "formats/version_1"
CODE_EDIT = ("sum(curves", "max(curves")


@pytest.fixture
def version_1(tmp_path):
    shutil.unpack_archive(VERSION_1 / "fixtures.zip", tmp_path)
    return tmp_path


def test_stale_runs_stop_the_command_until_kept_or_rerun(walk_study):
    walk_study.run()
    before = walk_study.read_frame()
    walk_study.edit(*CODE_EDIT)
    assert walk_study.list_states() == ["stale"] * 4
    assert "4 stored runs are stale (walk.py::Walk has changed)" in walk_study.run(expect=2)
    walk_study.run("--stale", "keep")
    pd.testing.assert_frame_equal(walk_study.read_frame(), before.assign(stale=True))
    walk_study.run("--stale", "rerun")
    after = walk_study.read_frame()
    assert (after["score"] < before["score"]).all()
    assert not after["stale"].any()
    assert walk_study.list_states() == ["finished"] * 4


def test_kept_and_new_runs_have_different_code_versions(walk_study):
    walk_study.run()
    walk_study.edit(*CODE_EDIT)
    assert "4 runs of other seeds" in walk_study.run("--seeds", 2, expect=2)
    walk_study.run("--stale", "keep", "--seeds", "0-2")
    runs = walk_study.read_frame()
    assert runs["stale"].tolist() == [True, True, False] * 2
    assert runs["code_version"].factorize()[0].tolist() == [0, 0, 1] * 2


def test_interrupted_rerun_keeps_the_old_runs(walk_study):
    walk_study.run()
    expected = walk_study.read_results()
    walk_study.edit(*CODE_EDIT)
    walk_study.pause("--stale", "rerun")
    walk_study.edit(*reversed(CODE_EDIT))
    shutil.rmtree(walk_study.directory / "results")
    assert "Training" not in walk_study.run()
    assert walk_study.read_results() == expected


@pytest.mark.parametrize("has_store", [True, False])
def test_failed_rerun_keeps_the_old_rows_and_curves(walk_study, has_store):
    walk_study.run()
    runs, curves = walk_study.read_frame(), walk_study.read_table("curves")
    walk_study.edit(*CODE_EDIT)
    if not has_store:
        shutil.rmtree(walk_study.directory / "runs")
    (walk_study.directory / "raise-b").touch()
    assert "2 of 4 runs failed: KeyError" in walk_study.run("--stale", "rerun", expect=1)
    pd.testing.assert_frame_equal(walk_study.read_frame()[2:], runs[2:].assign(stale=True))
    assert walk_study.read_table("curves") == curves
    (walk_study.directory / "raise-b").unlink()
    assert "Training 2 of 4 runs" in walk_study.run("--stale", "rerun")


@pytest.mark.parametrize("rename_count", range(7))
def test_replacement_is_atomic_at_every_rename(tmp_path, monkeypatch, rename_count):
    def save(value):
        result = RunResult({"score": value}, {"step": [value]}, policy={"weight": np.array(value)})
        Store(tmp_path).save({"id": "run"}, result)

    def replace_until_killed(source, target, replace=Path.replace):
        renames.append(target)
        if len(renames) > rename_count:
            raise SystemExit
        return replace(source, target)

    save(1)
    renames = []
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_until_killed)
        try:
            save(2)
        except SystemExit:
            assert rename_count < 6
    store = Store(tmp_path)
    expected = 1 if rename_count < 3 else 2  # The third rename stages the record.
    assert store.read_record("run")["scores"] == {"score": expected}
    assert store.read_tables("run")["curves"] == {"step": [expected]}
    with np.load(store.get_policy_path("run")) as policy:
        assert policy["weight"] == expected


def test_checkpoint_of_other_code_is_resumed_and_marked(walk_study):
    walk_study.pause()
    walk_study.edit(*CODE_EDIT)
    assert "4 paused runs are stale" in walk_study.run(expect=2)
    for path in walk_study.directory.glob("runs/packs/*/progress.json"):
        path.unlink()
    walk_study.pause("--stale", "keep")
    walk_study.edit(*reversed(CODE_EDIT))
    assert "4 paused runs are stale" in walk_study.run(expect=2)  # Both versions have trained it.
    assert "4 runs resume from a checkpoint of other code" in walk_study.run("--stale", "keep")
    assert walk_study.step_count == 4 * 5
    assert walk_study.read_frame()["stale"].all()
    assert walk_study.list_states() == ["stale"] * 4
    assert "resumed from a checkpoint of other code" in walk_study.run(expect=2)
    assert not list(walk_study.directory.glob("runs/packs/*"))


def test_checkpoint_that_new_code_cannot_load_is_not_deleted(walk_study):
    walk_study.pause()
    loader = "    def load_state_dict(self, state):\n        state['renamed']\n\n    def advance"
    walk_study.edit("    def advance", loader)
    assert "the current code cannot load" in walk_study.run("--stale", "keep", expect=1)
    walk_study.edit(loader, "    def advance")
    walk_study.run()
    assert walk_study.step_count == 4 * 5
    assert not walk_study.read_frame()["stale"].any()
    assert not list(walk_study.directory.glob("runs/packs/*"))


def test_version_1_checkpoints_resume_through_the_command(version_1):
    study = version_1 / "study.py"
    analysis = "from replaykit.report import Analysis\nANALYSIS = Analysis()\n"
    study.write_text((VERSION_1 / "study.py").read_text() + analysis)
    command = ("run", study, "--out", version_1 / "paused", "--workers", 1)
    assert "18 paused runs are stale" in run_cli_in_process(*command, expect=2)
    output = run_cli_in_process(*command, "--stale", "keep")
    assert "18 runs resume from a checkpoint of other code" in output
    actual, expected = (version_1 / out / "results/formats/quick" for out in ("paused", "finished"))
    assert pd.read_csv(actual / "runs.csv")["stale"].tolist() == [True] * 18
    expected_curves = pd.read_csv(expected / "curves.csv")
    actual_curves = pd.read_csv(actual / "curves.csv")[expected_curves.columns]
    pd.testing.assert_frame_equal(actual_curves, expected_curves, rtol=2e-3, atol=1e-5)


def test_version_1_runs_are_stale_because_of_the_code_and_not_a_package(version_1):
    command = ("run", VERSION_1 / "study.py", "--out", version_1 / "finished")
    assert "18 stored runs are stale (replaykit." in run_cli_in_process(*command, expect=2)


def test_version_1_store_is_exported_without_its_study(version_1):
    tables, axes = export_store(Store(version_1 / "finished/runs"))
    expected = pd.read_csv(version_1 / "finished/results/formats/quick/runs.csv")
    columns = ["run_id", "method", "task", "seed", "score"]
    actual, expected = (
        t[columns].sort_values("run_id", ignore_index=True) for t in (tables["runs"], expected)
    )
    pd.testing.assert_frame_equal(actual, expected)
    assert (axes, len(tables["curves"])) == ([], 18 * 5)


def test_settings_that_older_records_lack_have_their_defaults_in_a_store_export(version_1):
    store = Store(version_1 / "finished/runs")
    old_records = [record for record in store.iter_records() if "settings" in record]

    def store_new_run(record, seed, **changes):
        settings = deserialize_settings(record["settings"]).replace(**changes)
        (run,) = create_runs(settings, [seed], {name: record[name] for name in ("method", "task")})
        store.save(create_record(Pack([run], [{}], "cpu"), 0), RunResult({}))

    list_agents(), list_methods()  # These define the settings classes.
    dqn_record = next(record for record in old_records if record["method"] == "dqn")
    store_new_run(dqn_record, 100, layer_norm=True)
    tables, axes = export_store(store)
    assert axes == ["layer_norm"]
    assert tables["runs"].query("method == 'dqn'")["layer_norm"].tolist() == [False, False, True]
    for seed, record in enumerate(old_records, 101):
        store_new_run(record, seed)
    assert export_store(store)[1] == ["layer_norm"]


def test_store_export_separates_arms_by_their_settings(walk_study):
    walk_study.run()
    walk_study.run("--set", "steps=4")
    tables, axes = export_store(Store(walk_study.directory / "runs"))
    assert axes == ["steps"]
    assert tables["runs"].groupby(["method", "steps"]).size().tolist() == [2] * 4


def test_policy_loads_although_a_stored_setting_no_longer_exists(version_1):
    records = {p: json.loads(p.read_bytes()) for p in version_1.glob("finished/runs/records/*")}
    path, record = next(item for item in records.items() if item[1]["method"] == "dqn")
    record["settings"]["epsilon_duration"] = record["settings"].pop("epsilon_steps")
    path.write_text(json.dumps(record))
    with pytest.warns(UserWarning, match="no longer has: epsilon_duration"):
        policy = replaykit.load_policy(record["id"], version_1 / "finished")
    assert policy(policy.make_env().reset(seed=0)[0], first=True) in (0, 1)
