"""`status`: the state of the runs in an output directory."""

from collections import Counter, defaultdict
from pathlib import Path

from rich.console import Console

from replaykit.api.pack_table import build_pack_table
from replaykit.api.status_list import StatusList
from replaykit.errors import UsageError
from replaykit.sweep.status import STATES, RunStatus, get_run_statuses
from replaykit.sweep.store import Store, is_store_directory

MAX_LISTED_RUNS = 10


def status(directory: str | Path = ".", *, quiet: bool = False) -> list[RunStatus]:
    """The state of every run in an `out` directory.

    Prints the counts, each unfinished pack's progress, and the failed and stale runs by cause.
    """
    statuses = StatusList(get_run_statuses(open_store(directory)))
    console = Console(quiet=quiet, highlight=False)
    if console.is_jupyter:  # A notebook displays the returned list.
        return statuses
    counts = Counter(run.state for run in statuses)
    console.out(", ".join(f"{counts[state]} {state}" for state in STATES))
    if (pack_table := build_pack_table(statuses)).row_count:
        console.print(pack_table)
    runs_by_cause: dict[tuple[str, str], list[RunStatus]] = defaultdict(list)
    for run in statuses:
        if run.detail:
            runs_by_cause[run.state, run.detail].append(run)
    for (state, cause), runs in runs_by_cause.items():
        console.out(f"{state}: {cause}")
        for run in runs[:MAX_LISTED_RUNS]:
            console.out(f"  {run.run_id}  {run.method}, {run.task}, seed {run.seed}")
        if len(runs) > MAX_LISTED_RUNS:
            console.out(f"  and {len(runs) - MAX_LISTED_RUNS} more")
    return statuses


def open_store(directory: str | Path) -> Store:
    """The store in the `out` directory `directory`, or `directory` itself if it is one."""
    for root in filter(is_store_directory, (Path(directory, "runs"), Path(directory))):
        return Store(root)
    raise UsageError(f"{directory} holds no runs: give the directory that was passed as --out")
