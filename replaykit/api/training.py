"""Training the pending runs of experiments, and exporting their tables."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console

from replaykit.api.results_target import ResultsTarget
from replaykit.errors import RunsFailed, import_optional
from replaykit.report.results import Results
from replaykit.sweep.cost import Cost, describe_experiment, estimate_sweep_cost
from replaykit.sweep.execution_config import ExecutionConfig
from replaykit.sweep.inventory import RunInventory
from replaykit.sweep.scheduler import Scheduler
from replaykit.sweep.store import Store
from replaykit.sweep.study import Experiment, validate_run_count


def train_experiments[T](
    experiments: Sequence[Experiment],
    metadata: dict[str, Any],
    output_directory: Path,
    results_name: str,
    execution: ExecutionConfig,
    console: Console,
    read_results: Callable[[Results, bool], T],
    *,
    is_full_study: bool = False,
    dry_run: bool = False,
) -> T | Cost | None:
    """Train `experiments` into results/<metadata's study>/<results_name>.

    Returns `read_results(results, has_failures)`, which is called while no other command can
    write them; or the cost of a dry run, or None for a shard. Failed runs then raise RunsFailed.
    Rows that an edit to the study made obsolete can be retired only if `is_full_study`.
    """
    validate_run_count(experiments)
    if execution.tensorboard:
        import_optional("tensorboard", "tensorboard")
    store = Store(output_directory / "runs")
    runs = [list(experiment.create_runs()) for experiment in experiments]
    directory = output_directory / "results" / metadata["study"] / results_name
    target = ResultsTarget(directory, metadata.get("scale", results_name), experiments, runs)
    inventory = RunInventory(
        [run for group in runs for run in group],
        store,
        execution,
        target.read_exported_runs(),
        target.list_retained_runs(),
    )
    if dry_run:
        for experiment, group in zip(experiments, runs, strict=True):
            console.out(describe_experiment(experiment, group))
        for deviation in metadata.get("deviations", ()):
            console.out(f"Deviation: {deviation}")
    if dry_run or metadata.get("scale") == "paper":
        console.out(cost := estimate_sweep_cost(inventory))
        if dry_run:
            return cost

    failures = Scheduler(inventory, console).train_pending_runs()
    value = None
    if execution.shard:
        console.out("Once all shards have ended, the same command without --shard writes results.")
    else:
        with store.claims.lock_store():
            target.reload()  # Another command may have added rows during training.
            inventory.exported = target.read_exported_runs()
            directory = target.write(inventory, metadata, is_full_study and not failures, console)
            value = read_results(Results(directory), bool(failures))
    if failures:
        cause = Counter(failures.values()).most_common(1)[0][0]
        raise RunsFailed(
            f"{len(failures)} of {len(inventory.runs)} runs failed: {cause}. `replaykit status "
            f"{output_directory}` lists them, and the same command tries just those again"
        )
    return value
