"""Training one pack to its end, with checkpoints. This is all that a worker process does."""

import gc
import json
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from pathlib import Path
from typing import Any

from replaykit.core.checkpoint import DamagedStateError, encode_state, load_state, save_state
from replaykit.core.execution_mode import use_eager_mode
from replaykit.core.files import write_json
from replaykit.core.jobs import Job, RunResult
from replaykit.errors import UsageError
from replaykit.sweep.claims import acquire_lock
from replaykit.sweep.code_version import get_record_code_version
from replaykit.sweep.fingerprint import Sources, describe_change
from replaykit.sweep.pack import Pack
from replaykit.sweep.pack_directory import PackDirectory
from replaykit.sweep.pack_progress import ProgressTracker
from replaykit.sweep.record import create_record
from replaykit.sweep.store import Store, is_complete
from replaykit.sweep.tensorboard_writer import TensorBoardWriter

REPORT_SECONDS = 0.25
SNAPSHOT_SECONDS = 2.0


@dataclass(frozen=True)
class Task:
    """Everything that a worker needs, in any process that can access the store."""

    pack: Pack
    store: Store
    contexts: Sequence[Any]
    stop_file: Path
    """Once this exists, the worker checkpoints and stops."""
    checkpoint_seconds: float
    keep_checkpoint: bool
    tensorboard: bool
    eager: bool = False

    @property
    def directory(self) -> PackDirectory:
        return self.store.get_pack_directory(self.pack.id)

    @property
    def checkpoint_path(self) -> Path:
        return self.directory.checkpoint_path

    @property
    def progress_file(self) -> Path:
        return self.directory.progress_path


class PackExitStatus(Enum):
    FINISHED = auto()
    PAUSED = auto()
    MACHINE_FAULT = auto()
    """The disk, the memory or the checkpoint failed, independently of any one run."""
    RAISED = auto()
    """One run raised an exception, which aborted every run in the pack."""


class CheckpointLoadError(OSError):
    """A pack's checkpoint exists, and cannot be resumed."""


class StopRequests:
    """Turns SIGINT, SIGTERM and the parent's death into a request to checkpoint and stop."""

    received = False
    training = threading.Lock()

    @classmethod
    def listen(cls) -> None:
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, lambda *_: setattr(cls, "received", True))
        threading.Thread(target=cls._exit_on_parent_death, args=[os.getppid()], daemon=True).start()

    @classmethod
    def _exit_on_parent_death(cls, parent_pid: int) -> None:
        while os.getppid() == parent_pid:
            time.sleep(REPORT_SECONDS)
        cls.received = True
        with cls.training:
            os._exit(1)


def run_pack(task: Task) -> PackExitStatus:
    """Train `task.pack`. Any exception is recorded as the failure of its unfinished runs."""
    _validate_worker_setup(task)
    try:
        task.directory.path.mkdir(parents=True, exist_ok=True)
        with (
            StopRequests.training,
            # A worker of a command that was killed may still be writing its last checkpoint.
            acquire_lock(task.directory.lock_path),
            use_eager_mode(task.eager),
            ExitStack() as resources,
        ):
            exit_status = _train_pack(task, resources)
    except Exception as error:
        record_failure(task, _describe_error(error))
        is_machine_fault = isinstance(error, OSError | MemoryError)
        return PackExitStatus.MACHINE_FAULT if is_machine_fault else PackExitStatus.RAISED
    if exit_status == PackExitStatus.FINISHED:
        task.directory.remove()
        _remove_source_pack(task)
    return exit_status


def record_failure(task: Task, cause: str) -> None:
    """Record `cause` for each run that this pack has not completed."""
    pack = task.pack
    for index, run in enumerate(pack.runs):
        record = task.store.read_record(run.id)
        if not is_complete(record) or (
            not pack.resumed_from and get_record_code_version(record) != pack.code_versions[index]
        ):
            failure = RunResult({}, status="failed", notes=[cause])
            task.store.save(create_record(pack, index), failure)


def _validate_worker_setup(task: Task) -> None:
    """A cluster's worker may have joined late, from a machine with other files."""
    if not task.stop_file.parent.is_dir():
        raise UsageError(f"a worker cannot see {task.store.root}")
    installed = {
        source: digest
        for fingerprint in task.pack.fingerprints
        for source, digest in fingerprint.items()
        if "::" not in source
    }
    if changed := _get_process_sources().list_changed(installed):
        raise UsageError(f"a worker differs from its command: {describe_change(changed[0])}")


@cache
def _get_process_sources() -> Sources:
    """The library as this process first read it, which is the code that it has imported."""
    return Sources()


def _train_pack(task: Task, resources: ExitStack) -> PackExitStatus:
    pack = task.pack
    task.progress_file.unlink(missing_ok=True)
    run_ids = [run.id for run in pack.runs]
    task.directory.write_metadata(run_ids, pack.code_versions, pack.resumed_from)
    for settings, context in zip(pack.settings, task.contexts, strict=True):
        settings.initialize_worker(context)
    gc.collect()  # An agent and its replay form a reference cycle, so the last pack's may remain.
    job: Job = pack.settings[0].start(pack.settings, [r.entropy for r in pack.runs], pack.device)
    encode_state(job, {})  # State that cannot be saved must fail now, not at the first checkpoint.
    start_time = time.monotonic() - _load_checkpoint(task, job)
    writer = TensorBoardWriter(
        task.store.root / "tensorboard", pack.runs if task.tensorboard else ()
    )
    resources.enter_context(closing(writer))

    tracker = ProgressTracker(job, pack.runs)

    def write_snapshot() -> None:
        write_json(task.directory.snapshot_path, tracker.take_snapshot(), durable=False)

    def save_checkpoint(path: Path) -> None:
        # A cluster's executor reads `progress`, to tell whether a killed pack is advancing.
        seconds = time.monotonic() - start_time
        state = {"job": job, "seconds": seconds, "progress": job.progress}
        save_state(state | {"snapshot": json.dumps(tracker.take_snapshot())}, path, pack.id)

    write_snapshot()
    is_snapshot_due = _create_timer(SNAPSHOT_SECONDS)
    is_report_due = _create_timer(REPORT_SECONDS)
    is_checkpoint_due = _create_timer(task.checkpoint_seconds)
    while not job.done:
        if is_report_due():
            write_json(task.progress_file, job.progress, durable=False)
            writer.write(job)
            if is_snapshot_due():
                write_snapshot()
            is_stopping = StopRequests.received or task.stop_file.exists()
            if is_stopping or is_checkpoint_due():
                save_checkpoint(task.checkpoint_path)
                _remove_source_pack(task)
            if is_stopping:
                StopRequests.received = False
                return PackExitStatus.PAUSED
        for index, result in job.advance().items():
            seconds = (time.monotonic() - start_time) / len(pack.runs)
            record = create_record(pack, index) | {"seconds": seconds, "eager": task.eager}
            task.store.save(record, result)
    writer.write(job)
    if task.keep_checkpoint:
        save_checkpoint(task.store.root / "checkpoints" / f"{pack.id}.npz")
    return PackExitStatus.FINISHED


def _load_checkpoint(task: Task, job: Job) -> float:
    """Load the pack's checkpoint into `job`, if it has one. Returns the seconds trained so far."""
    directory = task.directory
    for partial_file in directory.path.glob(".*.partial"):
        partial_file.unlink()
    if task.pack.source_id and not directory.checkpoint_path.exists():
        directory = task.store.get_pack_directory(task.pack.source_id)
    state: dict[str, Any] = {"job": job, "seconds": 0.0}
    path = directory.checkpoint_path
    try:
        if path.exists():
            load_state(state, path, directory.pack_id)
    except MemoryError:
        raise
    except Exception as error:
        if isinstance(error, DamagedStateError):
            path.unlink()
            message = f"its checkpoint was damaged ({error}), so it must start again"
        else:
            message = (
                f"the current code cannot load {path} ({_describe_error(error)}): restore the "
                "code that wrote it, or start again "
            ) + ("with --stale rerun" if task.pack.resumed_from else "by deleting that file")
        raise CheckpointLoadError(message) from None
    return state["seconds"]


def _remove_source_pack(task: Task) -> None:
    if task.pack.source_id:
        task.store.get_pack_directory(task.pack.source_id).remove()


def _create_timer(period_seconds: float) -> Callable[[], bool]:
    """A function that returns True at most once every `period_seconds`."""
    last_time = time.monotonic()

    def is_due() -> bool:
        nonlocal last_time
        if time.monotonic() - last_time < period_seconds:
            return False
        last_time = time.monotonic()
        return True

    return is_due


def _describe_error(error: Exception) -> str:
    """The exception, and the innermost line of the user's code in its traceback."""
    if isinstance(error, UsageError | OSError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    library = str(Path(__file__).parents[1])
    user_frames = [
        frame
        for frame in frames
        if not frame.filename.startswith(library) and "-packages" not in frame.filename
    ]
    frame = (user_frames or frames)[-1]
    # Code that was pickled by value has lost its file name.
    file = "your file" if frame.filename.startswith("<") else frame.filename
    return f"{type(error).__name__}: {error} (in {frame.name}, line {frame.lineno} of {file})"
