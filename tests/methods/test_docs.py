import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support import assert_pack_matches_alone, assert_resumes_exactly, run_cli, train_pack

from replaykit.agents import get_agent
from replaykit.api.study_loader import load_study
from replaykit.errors import UsageError
from replaykit.methods import list_methods
from replaykit.replay import Field, ReplayBuffer
from replaykit.report import Results

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"


def find_example(text):
    page = (DOCS_DIRECTORY / "your-own-method.md").read_text("utf-8")
    return next(code for code in re.findall(r"(?s)```python\n(.*?)```", page) if text in code)


def write_example(text, path):
    path.write_text(find_example(text), "utf-8")
    return path


def execute_example(text):
    exec(find_example(text), namespace := {})
    return SimpleNamespace(**namespace)


def test_custom_method_example_runs_on_two_workers(tmp_path):
    study = write_example("class LeastReplayed", tmp_path / "least_replayed.py")
    assert len(study.read_text().splitlines()) <= 32
    overrides = ["--set", "steps=400", "--set", "warmup_steps=100", "--set", "log_every=400"]
    run_cli("run", study.name, "--workers", 2, "--seeds", "0-1", *overrides, cwd=tmp_path)
    (results_directory,) = (tmp_path / "results" / "least-replayed").glob("quick-*")
    curves = Results(results_directory).curves()
    assert (curves["status"] == "finished").sum() == 8
    replay_counts = curves.groupby("method")["replay_count"].mean()
    assert replay_counts["least replayed"] < 0.8 * replay_counts["uniform"]
    assert (results_directory / "figures" / "curves.png").exists()


def test_grid_example_is_a_valid_study(tmp_path):
    study, *_ = load_study(write_example("RewardNoise", tmp_path / "noisy.py"))
    runs = list(study.select_experiments("quick")[0].create_runs())
    assert len({run.id for run in runs}) == 16
    for run in runs:
        run.settings.check("cpu")


def test_staleness_example_selects_the_item_whose_value_changed():
    values = np.zeros(4)
    networks = SimpleNamespace(compute_critic_values=lambda index, action: values[index, None])
    method = execute_example("class Stale").METHODS["stale"]["replay"]
    method = method.replace(**{"sampler.pool": 100})
    buffer = ReplayBuffer(4, Field((), np.int64), method=method, networks=networks)
    for t in range(4):
        buffer.add(t, 0, 0.0, t + 1)
    assert sorted(buffer.sample(1).slots[0] for _ in range(4)) == [0, 1, 2, 3]
    for slot in (2, 0, 3):
        values[slot] -= 1
        batch = buffer.sample(1)
        assert batch.slots.tolist() == [slot]
        buffer.update(batch)


@pytest.mark.parametrize("agent", ["sac", "dqn"])
def test_query_and_transform_examples_train_in_packs_and_resume(agent, tmp_path):
    stale = execute_example("class Stale").METHODS["stale"]["replay"]
    noisy = execute_example("class ObservationNoise").AGENT.replay
    overrides = {"steps": 50, "warmup_steps": 20, "batch_size": 8, "hidden": (8,), "log_every": 50}
    settings = get_agent(agent).replace(**overrides, eval_episodes=0)
    runs = [settings.replace(replay=method) for method in ("uniform", stale, "per", noisy)]
    results = train_pack(runs, [0] * 4)
    assert len({result.curves["abs_td_error"][-1] for result in results}) == 4
    assert_pack_matches_alone(runs)
    assert_resumes_exactly(runs, tmp_path)


def test_staleness_example_is_refused_by_an_agent_without_queries():
    settings = get_agent("r2d2").replace(**execute_example("class Stale").METHODS["stale"])
    with pytest.raises(UsageError, match="Stale needs q_values, which R2D2 does not supply"):
        settings.check("cpu")


def test_methods_page_lists_every_method():
    page = (DOCS_DIRECTORY / "methods.md").read_text("utf-8")
    assert [name for name in list_methods() if f"`{name}`" not in page] == []
