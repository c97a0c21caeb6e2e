"""The interface of local and cluster executors, and the scheduling loop that they share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Self

from replaykit.sweep.worker import REPORT_SECONDS, PackExitStatus, Task


class Executor(ABC):
    workers: int
    memory_bytes: int
    """Total over all workers."""

    @abstractmethod
    def submit(self, task: Task) -> Future[PackExitStatus]: ...

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def run_tasks(
        self,
        tasks: Iterable[Task],
        max_concurrent: int,
        on_tick: Callable[[Iterable[Task]], None],
        on_end: Callable[[Task, Future[PackExitStatus]], None],
    ) -> None:
        """Run `tasks` in order, at most `max_concurrent` at a time.

        `on_tick` periodically receives the submitted tasks, and `on_end` each completed one.
        After an interrupt, this waits for the running tasks to checkpoint.
        """
        pending = iter(tasks)
        submitted: dict[Future[PackExitStatus], Task] = {}
        try:
            while True:
                while len(submitted) < max_concurrent and (task := next(pending, None)):
                    submitted[self.submit(task)] = task
                if not submitted:
                    return
                for future in wait(submitted, REPORT_SECONDS, FIRST_COMPLETED).done:
                    on_end(submitted.pop(future), future)
                on_tick(submitted.values())
        finally:
            for task in submitted.values():
                task.stop_file.touch()
            # A task without a progress file is queued or starting, and has nothing to save.
            wait([future for future, task in submitted.items() if task.progress_file.exists()])
