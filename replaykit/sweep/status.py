"""The state of each run in a store, determined without running any code from it."""

from typing import NamedTuple

from replaykit.sweep.claims import is_locked
from replaykit.sweep.fingerprint import Fingerprint, Sources, describe_change
from replaykit.sweep.pack_directory import list_pack_directories
from replaykit.sweep.pack_progress import read_snapshot
from replaykit.sweep.store import Store, is_complete

STATES = ("finished", "diverged", "running", "queued", "paused", "failed", "stale")
UNFINISHED_STATES = ("running", "queued", "paused")


class RunStatus(NamedTuple):
    """The fields from `pack_id` on are set only for an unfinished run that has been started."""

    run_id: str
    state: str
    method: str = ""
    task: str = ""
    seed: int | None = None
    detail: str = ""
    pack_id: str | None = None
    steps: int | None = None
    total_steps: int | None = None
    recent_return: float | None = None
    """The mean return of its last ten training episodes."""
    seconds_left: float | None = None
    """An estimate for its pack."""


def get_run_statuses(store: Store) -> list[RunStatus]:
    """One status for each run that has a record, a pack directory or a claim."""
    statuses = _get_unfinished_statuses(store)
    sources = Sources()
    fingerprint: Fingerprint | None = None
    changed: list[str] = []
    for record in store.iter_records():
        state, detail = record["status"], "; ".join(record["notes"])
        if is_complete(record):
            if record["code"] != fingerprint:  # Most runs share their code.
                fingerprint, changed = record["code"], sources.list_changed(record["code"])
            if changed and (rerun := statuses.get(record["id"])) and rerun.state != "paused":
                if not rerun.method:
                    labels = {name: record[name] for name in ("method", "task", "seed")}
                    statuses[rerun.run_id] = rerun._replace(**labels)
                continue
            if changed:
                state, detail = "stale", describe_change(changed[0])
                if error := record.get("rerun_error"):
                    detail += f", and the rerun failed: {error}"
            elif "resumed_from" in record:
                state, detail = "stale", "resumed from a checkpoint of other code"
        method, task, seed = record.get("method", ""), record.get("task", ""), record.get("seed")
        statuses[record["id"]] = RunStatus(record["id"], state, method, task, seed, detail)
    return list(statuses.values())


def _get_unfinished_statuses(store: Store) -> dict[str, RunStatus]:
    """The runs that a live command has claimed or a pack directory lists, by id."""
    claimed_ids = store.claims.list_claimed_ids()
    statuses = {run_id: RunStatus(run_id, "queued") for run_id in claimed_ids}
    priorities: dict[str, tuple[bool, bool]] = {}
    for directory, run_ids in list_pack_directories(store.root):
        # A command outlives a cluster's lost worker, whose lock the operating system releases.
        is_running = (
            not claimed_ids.isdisjoint(run_ids)
            and directory.progress_path.exists()
            and is_locked(directory.lock_path)
        )
        snapshot = read_snapshot(directory, is_running=is_running)
        priority = is_running, directory.checkpoint_path.exists()
        for run_id in run_ids:
            if priority >= priorities.get(run_id, priority):  # An older pack may list it too.
                priorities[run_id] = priority
                state = "running" if is_running else "queued" if run_id in claimed_ids else "paused"
                fields = snapshot.get(run_id, {})
                statuses[run_id] = RunStatus(run_id, state, pack_id=directory.pack_id, **fields)
    return dict(sorted(statuses.items()))
