"""Faults injected into real commands and worker processes."""

import errno
import os
import resource
import signal

import psutil
import pytest
from support import run_cli_in_process

import replaykit


def list_method_states(walk_study):
    statuses = replaykit.status(walk_study.directory, quiet=True)
    return sorted((status.method, status.state) for status in statuses)


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_repeated_command_trains_only_missing_runs(walk_study):
    walk_study.run()
    assert walk_study.step_count == 4 * 5
    assert "Training 2 of 6 runs" in walk_study.run("--seeds", "0-2")
    assert walk_study.step_count == 6 * 5
    assert not list(walk_study.directory.glob("runs/packs/*"))


@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_stopped_command_leaves_no_worker_and_loses_no_step(walk_study, signal_name):
    process = walk_study.start_blocked(start_new_session=True)
    children = psutil.Process(process.pid).children(recursive=True)
    assert walk_study.list_states() == ["running"] * 4
    if signal_name == "SIGINT":
        os.killpg(process.pid, signal.SIGINT)  # A terminal's Ctrl-C signals the process group.
    else:
        process.send_signal(signal.Signals[signal_name])
    walk_study.wait_until(lambda: process.poll() is not None and all(map(has_exited, children)))
    if signal_name != "SIGKILL":
        output = process.stdout.read()
        assert process.returncode == 130
        assert "the same command" in output
        assert "Traceback" not in output
    assert walk_study.list_states() == ["paused"] * 4
    walk_study.unblock()
    walk_study.run("--workers", 1)
    assert walk_study.step_count == 4 * 5


def test_status_separates_queued_from_running_runs(walk_study):
    walk_study.pause()
    for path in walk_study.directory.glob("runs/packs/*/progress.json"):
        assert path.read_text() != "0.5"
        path.write_text("0.5")  # The paused packs' files must not count as running.
    (walk_study.directory / "block").touch()
    walk_study.start("--workers", 1)

    def is_one_pack_training():
        paths = list(walk_study.directory.glob("runs/packs/*/progress.json"))
        return len(paths) == 1 and paths[0].exists() and paths[0].read_text() != "0.5"

    walk_study.wait_until(is_one_pack_training)
    assert walk_study.list_states() == ["queued"] * 2 + ["running"] * 2


def test_worker_death_fails_only_its_pack_and_only_that_is_retried(walk_study):
    (walk_study.directory / "die-b").touch()
    assert "2 of 4 runs failed: its worker died" in walk_study.run(expect=1)
    assert walk_study.read_frame()["status"].tolist() == ["finished"] * 2 + ["failed"] * 2
    assert "failed: its worker died" in run_cli_in_process("status", walk_study.directory, expect=1)
    assert len(walk_study.read_frame("curves")) == 2 * 5
    (walk_study.directory / "die-b").unlink()
    assert "Training 2 of 4 runs" in walk_study.run()


def test_exception_in_one_arm_does_not_fail_other_arms_of_its_pack(walk_study):
    (walk_study.directory / "raise-b").touch()
    output = walk_study.run("--workers", 1, expect=1)
    assert "KeyError: 'no such thing'" in output
    assert "(in advance, line" in output
    assert list_method_states(walk_study) == [("a", "finished")] * 2 + [("b", "failed")] * 2


def test_write_error_fails_runs_with_its_cause(walk_study):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8_000, 8_000))

    walk_study.run()
    output = walk_study.start("--set", "steps=500", preexec_fn=limit_file_size).communicate()[0]
    assert "4 of 4 runs failed: [Errno 27] File too large" in output
    assert walk_study.list_states().count("finished") == 4
    assert not list(walk_study.directory.rglob("*.partial"))


def test_damaged_checkpoint_fails_only_its_pack_which_then_restarts(walk_study):
    walk_study.pause()
    checkpoint = next(walk_study.directory.glob("runs/packs/*/checkpoint.npz"))
    checkpoint.write_bytes(checkpoint.read_bytes()[:-200])
    assert "2 of 4 runs failed: its checkpoint was damaged" in walk_study.run(expect=1)
    assert "Training 2 of 4 runs" in walk_study.run()


def test_damaged_data_file_is_never_exported(walk_study):
    walk_study.run()
    expected = walk_study.read_table("curves")
    next(walk_study.directory.glob("runs/data/*.json")).write_text("{")
    assert walk_study.list_states().count("failed") == 1
    (walk_study.directory / "results/walk/quick/runs.csv").unlink()
    assert "Training 1 of 4 runs" in walk_study.run()
    assert walk_study.read_table("curves") == expected


def test_concurrent_commands_repeat_no_run_and_lose_no_row(walk_study):
    first = walk_study.start_blocked()
    second = walk_study.start("--seeds", "1-2")
    walk_study.wait_until(lambda: walk_study.list_states() == ["running"] * 6)
    walk_study.unblock()
    assert (first.wait(), second.wait()) == (0, 0)
    assert walk_study.step_count == 6 * 5
    assert walk_study.read_frame()["seed"].tolist() == [0, 1, 2] * 2


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_file_system_without_flock_is_rejected_before_training(walk_study, monkeypatch, code):
    def fail_flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("fcntl.flock", fail_flock)
    assert "does not support flock" in walk_study.run(expect=2)
    assert walk_study.step_count == 0


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('sum(curves["draw"])', 'curves["draw"]', "the score 'score' must be one number"),
        ('{"score":', '{"seconds":', "the score 'seconds' is also a column of runs.csv"),
        ("[row[index] for", "[row for", "column 'draw' of curves must have one number per row"),
    ],
)
def test_invalid_score_or_metric_fails_the_run(walk_study, old, new, message):
    if "row" in old:
        walk_study.edit('sum(curves["draw"])', "0.0")
    walk_study.edit(old, new)
    assert message in walk_study.run(expect=1)


def test_workers_train_in_eager_mode_on_request(walk_study):
    walk_study.edit("HERE =", "from replaykit.core import execution_mode\nHERE =")
    walk_study.edit('sum(curves["draw"])', "int(execution_mode.EAGER_MODE.get())")
    options = {"out": walk_study.directory, "quiet": True, "workers": 1}
    replaykit.run(walk_study.directory / "walk.py", seeds=[0], eager=True, **options)
    replaykit.run(walk_study.directory / "walk.py", seeds=[1], **options)
    assert walk_study.read_frame()["score"].tolist() == [1, 0, 1, 0]
