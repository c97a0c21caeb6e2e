"""Running packs on a Dask cluster whose workers share the store's file system."""

import asyncio
import signal
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

import cloudpickle

from replaykit.core.checkpoint import read_saved_scalars
from replaykit.errors import UsageError, import_optional
from replaykit.sweep.executor import Executor
from replaykit.sweep.planner import UNLIMITED
from replaykit.sweep.slurm import create_slurm_cluster
from replaykit.sweep.worker import REPORT_SECONDS, PackExitStatus, StopRequests, Task, run_pack

CONNECT_TIMEOUT_SECONDS = 10
STALLED_MESSAGE = (
    "its workers were lost repeatedly while its checkpoint did not advance: "
    "raise their walltime or memory"
)


class DaskCluster(Executor):
    """`address` is a running scheduler's, or `slurm` to submit `workers` one-core jobs.

    Dask moves a lost worker's task to another worker, where it resumes from its checkpoint, but
    gives up after `allowed-failures` losses. The task is then submitted again, provided that
    its checkpoint has advanced.
    """

    def __init__(
        self, address: str, workers: int | None, root: Path, log_message: Callable[[str], None]
    ) -> None:
        self._distributed = import_optional("distributed", "dask")
        with ExitStack() as resources:
            target = address
            if address == "slurm":
                target = resources.enter_context(create_slurm_cluster(workers, root / "slurm"))
            try:
                client = self._distributed.Client(
                    target, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False
                )
            except (OSError, ValueError) as error:
                raise UsageError(f"cannot reach a Dask scheduler at {address}: {error}") from None
            resources.enter_context(client)
            if not client.nthreads():
                log_message("Waiting for the cluster's first worker.")
                client.wait_for_workers(1)
            _validate_shared_directory(client, root)
            connected = client.scheduler_info(n_workers=-1)["workers"].values()
            self.workers = workers or len(connected)
            worker_bytes = min(worker["memory_limit"] or UNLIMITED for worker in connected)
            self.memory_bytes = self.workers * worker_bytes
            self._client, self._resources = client, resources.pop_all()

    def submit(self, task: Task) -> Future[PackExitStatus]:
        # Not Client.get_executor, whose future never completes if a task's result is lost with
        # its worker and the repeated task then fails.
        loop = self._client.loop.asyncio_loop
        # Dask would send a study file's classes by name, which its workers cannot import.
        return asyncio.run_coroutine_threadsafe(self._run_task(task, cloudpickle.dumps(task)), loop)

    def close(self) -> None:
        self._resources.close()

    async def _run_task(self, task: Task, payload: bytes) -> PackExitStatus:
        """Submit `payload`, the pickled `task`, until it ends or the command is interrupted."""
        while not task.stop_file.exists():
            initial_progress = _read_checkpoint_progress(task)
            try:
                status = await self._client.submit(_run_pickled_task, payload, pure=False)
            except self._distributed.KilledWorker:
                if _read_checkpoint_progress(task) <= initial_progress:
                    raise RuntimeError(STALLED_MESSAGE) from None
            except CancelledError as error:
                raise ConnectionError(f"Dask cancelled its task: {error}") from None
            else:
                if status != PackExitStatus.PAUSED:
                    return status
        return PackExitStatus.PAUSED


def _read_checkpoint_progress(task: Task) -> float:
    return read_saved_scalars(task.checkpoint_path).get("progress", 0.0)


def _run_pickled_task(payload: bytes) -> PackExitStatus:
    # Tasks run in a thread pool, and only the event loop's thread can set a signal handler.
    import_optional("distributed", "dask").get_worker().loop.add_callback(_install_sigterm_handler)
    task = cloudpickle.loads(payload)
    # Dask counts no failure for a worker that pauses its pack before it exits, so each pause
    # without progress leaves a file, named after the command and the checkpoint's progress.
    initial_progress = _read_checkpoint_progress(task)
    stall_prefix = f"stall-{task.stop_file.stem}-{initial_progress}-"
    stall_count = len(list(task.progress_file.parent.glob(f"{stall_prefix}*")))
    config = import_optional("dask.config", "dask")
    if stall_count > config.get("distributed.scheduler.allowed-failures"):
        raise RuntimeError(STALLED_MESSAGE)
    status = run_pack(task)
    if status == PackExitStatus.PAUSED:  # It is queued again, so an interrupt need not wait for it.
        task.progress_file.unlink(missing_ok=True)
        if _read_checkpoint_progress(task) <= initial_progress:
            task.progress_file.with_name(f"{stall_prefix}{stall_count}").touch()
    return status


@cache
def _install_sigterm_handler() -> None:
    """Make SIGTERM checkpoint the running pack, and then do what it did before."""
    if threading.current_thread() is not threading.main_thread():
        return  # The worker is embedded in another program, which handles its signals.

    def checkpoint_and_terminate(signal_number: int, _: FrameType | None) -> None:
        signal.signal(signal_number, previous_handler)
        # The lock is never released, so that no further pack starts.
        while not StopRequests.training.acquire(timeout=REPORT_SECONDS):
            StopRequests.received = True
        signal.raise_signal(signal_number)

    previous_handler = signal.signal(signal.SIGTERM, checkpoint_and_terminate)


def _validate_shared_directory(client: Any, root: Path) -> None:
    marker = root / "claims" / f"{uuid.uuid4().hex}.marker"
    marker.parent.mkdir(parents=True, exist_ok=True)
    marker.touch()
    try:
        exists_by_worker = client.run(Path.exists, marker)
    finally:
        marker.unlink()
    for worker, exists in sorted(exists_by_worker.items()):
        if not exists:
            raise UsageError(
                f"the worker at {worker} cannot see {root}: --out must be on a file system "
                "that every worker shares"
            )
