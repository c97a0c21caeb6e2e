"""What commit 5df52b0 stored still opens, and its seeded runs repeat within rounding."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import run_to_completion, start_job

import replaykit
from replaykit.api.policies import deserialize_settings
from replaykit.api.study_loader import load_study
from replaykit.core.checkpoint import encode_state, load_state
from replaykit.methods import list_methods
from replaykit.report import Results

SOURCE = Path(__file__).with_name("version_1")
STUDY = load_study(SOURCE / "study.py")[0]
RUNS = {run.id: run for run in STUDY.scales["quick"][0].create_runs()}
AGENTS = list(STUDY.scales["quick"][0].methods)
BUFFERS = runpy.run_path(SOURCE / "buffers.py")


@pytest.fixture(scope="module")
def fixtures(tmp_path_factory):
    directory = tmp_path_factory.mktemp("version_1")
    shutil.unpack_archive(SOURCE / "fixtures.zip", directory)
    return directory


def read_json(path):
    return json.loads(path.read_bytes())


def select_runs(agent):
    return [run for run in RUNS.values() if run.labels["method"] == agent]


def assert_curves_close(actual, expected):
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, rtol=2e-3, atol=1e-5, err_msg=name)


def list_attribute_paths(node, path=""):
    """The path of every named value in an encoded state tree."""
    if isinstance(node, list) and node[0] == "object":
        return list_attribute_paths(node[1], path)
    if isinstance(node, list) and node[0] in ("dict", "list", "tuple"):
        items = node[1] if node[0] == "dict" else [(0, item) for item in node[1]]
        paths = [(f"{path}.{key if isinstance(key, str) else ''}", item) for key, item in items]
        return {path}.union(*(list_attribute_paths(item, child) for child, item in paths))
    return {path}


def assert_no_obsolete_attribute(job):
    """A renamed attribute without a migration would be loaded beside its replacement."""
    fresh = start_job(job.agent.runs)
    run_to_completion(fresh)
    actual, expected = (list_attribute_paths(encode_state(state, {})) for state in (job, fresh))
    assert {path for path in actual - expected if not path.endswith(".")} == set()


def assert_matches_store(job, runs, fixtures):
    results, store = run_to_completion(job), fixtures / "finished/runs"
    for position, run in enumerate(runs):
        expected = read_json(store / f"data/{run.id}.json")["curves"]
        assert expected["updates"][-1] > 12
        assert_curves_close(results[position].curves, expected)
        with np.load(store / f"policies/{run.id}.npz") as weights:
            assert set(results[position].policy) == set(weights)


@pytest.mark.parametrize("agent", AGENTS)
def test_seeded_learning_curve_is_unchanged(agent, fixtures):
    runs = select_runs(agent)
    job = start_job([run.settings for run in runs], [run.entropy for run in runs])
    assert_matches_store(job, runs, fixtures)


@pytest.mark.parametrize("agent", AGENTS)
def test_paused_pack_resumes_to_the_stored_curve(agent, fixtures):
    resumed_count = 0
    for pack_directory in (fixtures / "paused/runs/packs").iterdir():
        runs = [RUNS[run_id] for run_id in read_json(pack_directory / "members.json")]
        if runs[0].labels["method"] == agent:
            # Other seeds, so that only the checkpoint can lead to the stored curve.
            job = start_job([run.settings for run in runs], range(100, 100 + len(runs)))
            load_state({"job": job}, pack_directory / "checkpoint.npz", pack_directory.name)
            assert_no_obsolete_attribute(job)
            job.agent.seeds = [run.entropy for run in runs]  # Evaluation's, which are not saved.
            assert_matches_store(job, runs, fixtures)
            resumed_count += len(runs)
    assert resumed_count == 2


def test_paused_run_with_a_flattened_image_resumes_and_its_policy_loads(fixtures, tmp_path):
    study = SOURCE / "fields_study.py"
    shutil.copytree(fixtures / "fields/paused", tmp_path, dirs_exist_ok=True)
    replaykit.run(study, out=tmp_path, stale="keep", workers=1)
    (expected,) = (fixtures / "fields/finished/runs/data").iterdir()
    actual = tmp_path / "runs/data" / expected.name
    assert_curves_close(read_json(actual)["curves"], read_json(expected)["curves"])
    policy = replaykit.load_policy(expected.stem, tmp_path)
    observation = policy.make_env().reset(seed=0)[0]
    assert observation.shape == (20,)
    assert policy(observation, first=True) in (0, 1)


def test_checkpoints_of_every_replay_method_resume(fixtures):
    list_methods()  # Defines the classes that the stored settings name.
    packs = read_json(fixtures / "methods/expected.json")
    assert sum(map(len, packs)) == 23
    for index, pack in enumerate(packs):
        job = start_job([deserialize_settings(run["settings"]) for run in pack.values()])
        load_state(job, fixtures / f"methods/{index}.npz")
        assert_no_obsolete_attribute(job)
        results = run_to_completion(job)
        for position, run in enumerate(pack.values()):
            assert_curves_close(results[position].curves, run["curves"])


@pytest.mark.parametrize("agent", AGENTS)
def test_stored_policy_loads_and_acts(agent, fixtures):
    policy = replaykit.load_policy(select_runs(agent)[0].id, fixtures / "finished")
    env = policy.make_env()
    assert env.action_space.contains(policy(env.reset(seed=0)[0], first=True))


def test_store_lists_every_run(fixtures):
    statuses = replaykit.status(fixtures / "finished", quiet=True)
    assert {status.run_id for status in statuses} == set(RUNS)
    assert {status.state for status in statuses} <= {"finished", "stale"}
    paused = replaykit.status(fixtures / "paused", quiet=True)
    assert [status.state for status in paused] == ["paused"] * len(RUNS)


def test_results_directory_opens_whole(fixtures):
    results = Results(fixtures / "finished/results/formats/quick")
    scores = results.runs().set_index("run_id")["score"]
    assert set(scores.index) == set(RUNS)
    for run_id, score in scores.items():
        record = read_json(fixtures / f"finished/runs/records/{run_id}.json")
        assert score == pytest.approx(record["scores"]["score"])
    assert len(results.curves()) == 5 * len(RUNS)


@pytest.mark.parametrize("name", ["uniform", "per", "sequences", "trajectories"])
def test_saved_buffer_continues_with_the_same_batches(name, fixtures):
    buffer = BUFFERS["create_buffers"]()[name]
    buffer.load(fixtures / f"buffers/{name}.npz")
    actual = BUFFERS["run_steps"](buffer, range(31, 40))
    for field, expected in read_json(fixtures / "buffers/expected.json")[name].items():
        np.testing.assert_allclose(actual[field], expected, rtol=1e-6, err_msg=field)


@pytest.mark.parametrize("study", ["curious", "dyna", "raer", "recurrent", "triad"])
def test_run_ids_of_built_in_studies_are_unchanged(study, fixtures):
    expected = read_json(fixtures / "run_ids.json")
    for name in [name for name in expected if name.endswith("/interaction")]:
        # Its control is now as long as its main task, and its `random` arm has another label.
        expected[name] = {
            labels.replace("random", "correlated random"): run_id
            for labels, run_id in expected[name].items()
            if "ball throughout" not in labels
        }
    for scale in ("quick", "desk"):  # The trained arms have another entropy bonus.
        stored = expected.get(name := f"curious/{scale}/control", {})
        expected[name] = {
            labels: run_id
            for labels, run_id in stored.items()
            if "random" in labels and (scale == "quick" or "constrained" not in labels)
        }
    # RAER's desk protocol is now five times as long.
    expected = {name: ids for name, ids in expected.items() if not name.startswith("raer/desk/")}
    for scale in ("quick", "desk", "paper"):
        for experiment in load_study(study)[0].select_experiments(scale, seeds=[0]):
            actual = {
                ", ".join(map(str, run.labels.values())): run.id for run in experiment.create_runs()
            }
            stored = expected.pop(f"{study}/{scale}/{experiment.name}", {})
            assert {labels: actual.get(labels) for labels in stored} == stored
    assert not [name for name in expected if name.startswith(study)]
