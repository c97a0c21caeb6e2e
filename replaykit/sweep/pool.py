"""Worker processes on this machine, one thread each."""

import warnings
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Future
from contextlib import suppress
from pathlib import Path

import psutil
from loky import ProcessPoolExecutor, cpu_count

from replaykit.sweep.executor import Executor
from replaykit.sweep.planner import UNLIMITED
from replaykit.sweep.worker import PackExitStatus, StopRequests, Task, run_pack

WORKER_ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"),
    # Otherwise glibc unmaps each large tensor when it is freed, causing repeated page faults.
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
}


def create_process_pool(processes: int = 1) -> ProcessPoolExecutor:
    """A pool of `processes` workers. One worker's death breaks it, so training uses pools of one.

    loky, unlike multiprocessing, accepts classes from notebooks and needs no __main__ guard.
    """
    # loky restarts a worker whose memory has grown between packs, which is harmless.
    warnings.filterwarnings("ignore", "A worker (was restarted|stopped) while", module="loky")
    return ProcessPoolExecutor(processes, initializer=StopRequests.listen, env=WORKER_ENVIRONMENT)


def _read_memory_limits() -> Iterator[int]:
    """The limits in bytes of this process's cgroups (Slurm, Docker), which psutil ignores."""
    yield UNLIMITED
    with suppress(FileNotFoundError):  # Only Linux has cgroups.
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            name = "memory.limit_in_bytes" if controller else "memory.max"
            cgroup = Path("/sys/fs/cgroup", controller, group.lstrip("/"))
            for path in (directory / name for directory in (cgroup, *cgroup.parents)):
                if path.exists() and (text := path.read_text().strip()).isdecimal():
                    yield int(text)


class LocalPool(Executor):
    """Starts a worker process when a task is submitted and none is idle."""

    def __init__(self, workers: int | None) -> None:
        self.workers = workers or cpu_count()
        self.memory_bytes = min(psutil.virtual_memory().available, *_read_memory_limits())
        self._futures: dict[ProcessPoolExecutor, Future[PackExitStatus]] = {}

    def submit(self, task: Task) -> Future[PackExitStatus]:
        for worker in [worker for worker, future in self._futures.items() if future.done()]:
            with suppress(BrokenExecutor):
                self._futures[worker] = worker.submit(run_pack, task)
                return self._futures[worker]
            del self._futures[worker]
        worker = create_process_pool()
        self._futures[worker] = worker.submit(run_pack, task)
        return self._futures[worker]

    def close(self) -> None:
        for worker in self._futures:
            worker.shutdown(kill_workers=True)
