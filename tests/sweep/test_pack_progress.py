"""What `status` shows of unfinished packs."""

import json
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from agent_cases import SHORT_DQN
from support import advance_to_update, run_cli_in_process, start_job

import replaykit
from replaykit import Experiment
from replaykit.api.pack_table import format_duration
from replaykit.core.checkpoint import save_state
from replaykit.core.files import write_json
from replaykit.core.jobs import RunProgress
from replaykit.sweep.claims import acquire_lock
from replaykit.sweep.pack_progress import ProgressTracker
from replaykit.sweep.store import Store

RUNS = list(Experiment(SHORT_DQN, grid={"n_step": [3]}, seeds=[7]).create_runs())


def test_snapshot_has_the_steps_and_last_ten_returns_of_a_run():
    job = advance_to_update(start_job([SHORT_DQN.replace(steps=900, warmup_steps=400)]), 1)
    returns = job.loggers[0].episodes.columns["return"]
    assert len(returns) > 10
    assert ProgressTracker(job, RUNS).take_snapshot()[RUNS[0].id] == {
        "method": "DQN, n_step=3",
        "task": "CartPole-v1",
        "seed": 7,
        "steps": 401,
        "total_steps": 900,
        "recent_return": pytest.approx(sum(returns[-10:]) / 10),
        "seconds_left": None,
    }


def test_time_left_ignores_warm_up_and_a_slow_start():
    job, clock, estimates = SimpleNamespace(), SimpleNamespace(seconds=0), []
    job.get_run_progress = lambda _: RunProgress(is_warming_up=job.progress < 0.5)
    tracker = ProgressTracker(job, RUNS, lambda: clock.seconds)
    for clock.seconds, job.progress in (
        (0, 0),
        (1, 0.4),
        (2, 0.5),
        (12, 0.5),
        (22, 0.6),
        (32, 0.7),
    ):
        estimates.append(tracker.take_snapshot()[RUNS[0].id]["seconds_left"])
    assert estimates == pytest.approx([None, None, None, None, 40, 30])


def create_snapshot(steps, method="PER"):
    fields = {"task": "Hopper-v5", "steps": steps, "total_steps": 10**6, "seconds_left": 11_100}
    returns = {"a": (method, 100), "b": (method, 200), "c": ("Uniform", -5)}
    return {i: fields | {"method": m, "recent_return": r} for i, (m, r) in returns.items()}


@pytest.fixture
def running_pack(tmp_path):
    """The files and locks of a command whose worker is at step 12,500."""
    store = Store(tmp_path / "runs")
    directory = store.get_pack_directory("0123456789abcdef")
    directory.write_metadata(list("abc"), [], [])
    write_json(directory.progress_path, 0.0125)
    write_json(directory.snapshot_path, create_snapshot(12_500))
    store.claims.directory.mkdir()
    with ExitStack() as command, ExitStack() as worker:
        command.enter_context(store.claims.claim_runs("abc"))
        worker.enter_context(acquire_lock(directory.lock_path))
        yield SimpleNamespace(directory=directory, command=command, worker=worker)


def test_running_pack_has_one_row_for_each_arm(tmp_path, running_pack):
    lines = run_cli_in_process("status", tmp_path).splitlines()
    assert [" ".join(line.split()) for line in lines[1:]] == [
        "Pack State Method, task Runs Steps Return Left",
        "012345 running PER, Hopper-v5 2 12.5k/1M 150 3h 05m",
        "Uniform, Hopper-v5 1 12.5k/1M -5",
    ]


def test_long_label_is_wrapped_at_80_columns(tmp_path, running_pack, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    write_json(running_pack.directory.snapshot_path, create_snapshot(12_500, "[bold]" + "w" * 70))
    output = run_cli_in_process("status", tmp_path)
    assert max(map(len, output.splitlines())) <= 80
    assert output.count("w") == 70
    assert "[bold]" in output
    assert "12.5k/1M    150" in output
    assert "3h 05m" in output


@pytest.mark.parametrize("checkpoint_steps", [0, 9_000])
def test_dead_pack_shows_the_step_from_which_it_resumes(tmp_path, running_pack, checkpoint_steps):
    def list_states():
        return {(run.state, run.steps) for run in replaykit.status(tmp_path, quiet=True)}

    if checkpoint_steps:
        state = {"snapshot": json.dumps(create_snapshot(checkpoint_steps))}
        save_state(state, running_pack.directory.checkpoint_path)
    assert list_states() == {("running", 12_500)}
    running_pack.worker.close()
    assert list_states() == {("queued", checkpoint_steps)}
    running_pack.command.close()
    assert list_states() == {("paused", checkpoint_steps)}


def test_worker_reports_its_progress_and_saves_it_when_paused(walk_study):
    walk_study.edit(
        "    done = property",
        "    def get_run_progress(self, index):\n"
        "        return RunProgress(len(self.samples), 5, [1, 2])\n\n    done = property",
    )
    walk_study.edit("import Job,", "import Job, RunProgress,")

    def list_progress():
        statuses = replaykit.status(walk_study.directory, quiet=True)
        return [(run.state, run.steps, run.recent_return) for run in statuses]

    process = walk_study.start_blocked("--workers", 1, pack_count=1)
    walk_study.wait_until(lambda: list_progress() == [("running", 3, 1.5)] * 4)
    process.terminate()
    process.wait()
    assert list_progress() == [("paused", 3, 1.5)] * 4


@pytest.mark.parametrize(
    ("seconds", "expected"), [(None, "-"), (59.6, "1m 00s"), (3_900, "1h 05m"), (180_000, "2d 02h")]
)
def test_duration_has_two_units(seconds, expected):
    assert format_duration(seconds) == expected
