"""Training the pending runs of a sweep."""

import shutil
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rich.console import Console

from replaykit.sweep.executor import Executor
from replaykit.sweep.inventory import RunInventory
from replaykit.sweep.pack import Pack
from replaykit.sweep.pack_directory import list_pack_directories
from replaykit.sweep.planner import ResourceBudget
from replaykit.sweep.precision import save_store_precision
from replaykit.sweep.progress import SweepProgress
from replaykit.sweep.resumption import plan_sweep
from replaykit.sweep.runs import Run
from replaykit.sweep.worker import PackExitStatus, Task, record_failure

POLL_SECONDS = 0.5


class Scheduler:
    """Gives each pending run of `inventory` one attempt."""

    def __init__(self, inventory: RunInventory, console: Console) -> None:
        self.inventory, self.console = inventory, console
        self.store, self.execution = inventory.store, inventory.execution
        self._attempted_ids: set[str] = set()
        self._unrecorded_errors: dict[str, str] = {}
        """Run id -> a cause of failure that the store may not have been able to take."""

    def train_pending_runs(self) -> dict[str, str]:
        """Returns run id -> cause, for failed runs. Waits for runs that another command claimed."""
        inventory, claims = self.inventory, self.store.claims
        if not (pending := inventory.list_pending()):
            return {}
        with claims.lock_store():
            inventory.resolve_precision()  # Another shard may have just saved it.
            if inventory.auto_precision:
                save_store_precision(self.store, inventory.auto_precision)
        if notice := inventory.describe_emulation(pending):
            self.console.out(notice)
        remaining = pending
        with (
            _treat_sigterm_as_interrupt(),
            self.execution.create_executor(self.store.root, self.console.out) as executor,
        ):
            while remaining := self._claim_and_train(remaining, executor):
                if awaited := {run.id for run in remaining} & claims.list_claimed_ids():
                    self.console.out(f"Waiting for {len(awaited)} runs of another command.")
                while awaited & claims.list_claimed_ids():
                    time.sleep(POLL_SECONDS)
        with claims.lock_store():
            self._remove_superseded_packs()
        return {run.id: self._get_error(run) for run in pending if not inventory.is_done(run)}

    def _claim_and_train(self, runs: Sequence[Run], executor: Executor) -> list[Run]:
        """Train those of `runs` that no other command claims. Returns the runs not attempted."""
        with ExitStack() as stack:
            with self.store.claims.lock_store():
                claimed_elsewhere = self.store.claims.list_claimed_ids()
                pending = self.inventory.list_pending(runs)
                available = [run for run in pending if run.id not in claimed_elsewhere]
                disk_bytes = shutil.disk_usage(self.store.root).free
                budget = ResourceBudget(executor.workers, executor.memory_bytes, disk_bytes)
                budget = budget.reserve_results(available)
                packs, restarted_count = plan_sweep(self.inventory, available, budget)
                run_ids = {run.id for pack in packs for run in pack.runs}
                self._clear_previous_attempts(run_ids)
                stop_file = stack.enter_context(self.store.claims.claim_runs(run_ids))
            if restarted_count:
                self.console.out(
                    f"{restarted_count} runs start again: their pack's checkpoint is from other "
                    "code, or has runs that this command does not request."
                )
            if stale_count := sum(len(pack.resumed_from) for pack in packs):
                self.console.out(
                    f"{stale_count} runs resume from a checkpoint of other code, and are marked "
                    "stale."
                )
            while packs:
                workers = budget.compute_worker_count(packs)
                packs = self._train_packs(packs, executor, workers, stop_file)
        return [run for run in pending if run.id not in self._attempted_ids]

    def _train_packs(
        self, packs: Sequence[Pack], executor: Executor, workers: int, stop_file: Path
    ) -> list[Pack]:
        """Returns packs to retry: one for each arm of a pack that raised an exception."""
        retries: list[Pack] = []
        run_count = sum(len(pack.runs) for pack in packs)
        self.console.out(
            f"Training {run_count} of {len(self.inventory.runs)} runs; packs: {len(packs)}, "
            f"workers: {workers}."
        )

        def create_task(pack: Pack) -> Task:
            return Task(
                pack,
                self.store,
                [run.settings.get_worker_context() for run in pack.runs],
                stop_file,
                self.execution.checkpoint_seconds,
                self.execution.keep_checkpoints,
                self.execution.tensorboard,
                self.execution.eager,
            )

        def handle_exit(task: Task, future: Future[PackExitStatus]) -> None:
            progress.record_completion(task)
            run_ids = [run.id for run in task.pack.runs]
            if error := future.exception():
                has_died = isinstance(error, BrokenExecutor)
                cause = "its worker died, perhaps for lack of memory" if has_died else str(error)
                self._unrecorded_errors |= dict.fromkeys(run_ids, cause)
                with suppress(OSError):  # The cause may be that the disk is full.
                    record_failure(task, cause)
            elif future.result() == PackExitStatus.PAUSED:
                self._attempted_ids.difference_update(run_ids)
                return
            elif future.result() == PackExitStatus.RAISED:
                retries.extend(self._split_pack_by_arm(task.pack))
            self._attempted_ids.update(run_ids)

        with SweepProgress(packs, self.console) as progress:
            executor.run_tasks(map(create_task, packs), workers, progress.show, handle_exit)
        return retries

    def _split_pack_by_arm(self, pack: Pack) -> list[Pack]:
        arms: dict[int, list[Run]] = defaultdict(list)
        for run in pack.runs:
            if not self.inventory.is_done(run):
                arms[id(run.settings)].append(run)
        # The exception may come from the change of code, so such a checkpoint is never discarded.
        if len(arms) < 2 or pack.resumed_from:
            return []
        self.store.get_pack_directory(pack.id).remove()
        return [self.inventory.create_pack(runs) for runs in arms.values()]

    def _clear_previous_attempts(self, run_ids: set[str]) -> None:
        """Remove what would make `status` report queued runs as failed or running."""
        self.store.delete_failed_records(run_ids)
        for directory, members in list_pack_directories(self.store.root):
            if run_ids.intersection(members):
                directory.progress_path.unlink(missing_ok=True)

    def _remove_superseded_packs(self) -> None:
        """Remove packs whose runs all have a current result from other packs."""
        claimed, runs = self.store.claims.list_claimed_ids(), self.inventory.runs
        for directory, members in list_pack_directories(self.store.root):
            results = (self.inventory.find_result(runs[i]) if i in runs else None for i in members)
            if claimed.isdisjoint(members) and all(r and not r.stale_reason for r in results):
                directory.remove()

    def _get_error(self, run: Run) -> str:
        record = self.store.read_record(run.id) or {}
        return (
            self._unrecorded_errors.get(run.id)
            or record.get("rerun_error")
            or next(iter(record.get("notes", ())), "not run")
        )


@contextmanager
def _treat_sigterm_as_interrupt() -> Iterator[None]:
    """A batch scheduler preempts with SIGTERM, which must checkpoint as Ctrl-C does."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
