"""`rank`: a user's replay methods against a suite's stored baselines."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
from rich.console import Console

from replaykit.api.results_target import format_directory_name
from replaykit.api.run import format_changes
from replaykit.api.training import train_experiments
from replaykit.comparison.pipeline import ComparisonOptions, compare_runs
from replaykit.comparison.readers.types import LoggedRun, ReaderWarnings
from replaykit.comparison.result import Comparison
from replaykit.comparison.writing import validate_output_directory
from replaykit.errors import UsageError
from replaykit.plots.options import FigureOptions
from replaykit.ranking import baseline_check
from replaykit.ranking.entries import Entries, MethodSource, load_sources, resolve_entries
from replaykit.ranking.leaderboard import SCORE_RULES, build_leaderboard, read_runs
from replaykit.ranking.result import Ranking, print_ranking, write_ranking
from replaykit.ranking.step_cost import measure_step_costs
from replaykit.ranking.suite import Suite, load_suite
from replaykit.ranking.winners import load_winners, validate_fresh_seeds
from replaykit.report.results import Results
from replaykit.stats.verdicts import MIN_RUNS
from replaykit.sweep.cost import Cost
from replaykit.sweep.execution_config import ExecutionConfig
from replaykit.sweep.runs import compute_digest

BOOTSTRAP_REPS = 10_000


def rank(
    *sources: MethodSource,
    suite: str | Path = "discrete",
    seeds: Sequence[int] | None = None,
    settings: Mapping[str, Any] | None = None,
    tuned: str | Path | None = None,
    out: str | Path = ".",
    dry_run: bool = False,
    quiet: bool = False,
    **execution: Any,
) -> Ranking | Cost | None:
    """Train the methods of `sources` on `suite`, and rank them among its stored baselines.

    A source is a file that defines `METHODS`, such a mapping, or a built-in method's name. `seeds`
    is a subset of the suite's. `settings` has keys `METHOD:NAME`, and `tuned` is a file that `tune`
    wrote. The report goes to `out`/rankings. Returns as `run` does.
    """
    console, config = Console(quiet=quiet, highlight=False), ExecutionConfig(**execution)
    loaded_suite = load_suite(suite, Path(out))
    winners = load_winners(Path(tuned)) if tuned else {}
    entries = resolve_entries(loaded_suite, load_sources(sources)[0], settings or {}, winners)
    seeds = _select_seeds(loaded_suite, seeds)
    validate_fresh_seeds(winners, seeds)
    experiment = replace(loaded_suite.experiment, methods=entries.trained, seeds=seeds)
    for run in replace(experiment, seeds=[0]).create_runs() if entries.trained else ():
        run.settings.check(config.local_device)
    name = format_directory_name(loaded_suite.name, [format_source_names(sources)])
    name += f"-tuned-{compute_digest(repr(winners))[:6]}" if winners else ""
    name = format_directory_name(name, changes := format_changes(settings))
    has_all_seeds = len(seeds) == len(loaded_suite.experiment.seeds)
    seed_names = [] if has_all_seeds else [f"seeds={','.join(map(str, sorted(seeds)))}"]
    directory = Path(out, "rankings", format_directory_name(name, seed_names))
    validate_output_directory(directory, [])

    baseline_check.validate_baseline_settings(loaded_suite, Results(loaded_suite.results_directory))
    trained = None
    if entries.trained:
        if not (dry_run or config.shard):
            console.out("Checking that the stored baselines are comparable with this code.")
            check_baselines(loaded_suite, Path(out), config.workers)
        outcome = train_experiments(
            [experiment],
            {"study": "rank", "changes": changes},
            Path(out),
            name,
            config,
            console,
            lambda results, _: results,
            is_full_study=has_all_seeds,
            dry_run=dry_run,
        )
        if not isinstance(outcome, Results):
            return outcome
        trained = outcome
    elif dry_run:
        console.out("Every method is a stored baseline, so there is nothing to train.")
        return None

    ranking = _build_ranking(loaded_suite, entries, trained, seeds, config, directory)
    write_ranking(ranking, trained)
    print_ranking(ranking, console)
    return ranking


def _build_ranking(
    suite: Suite,
    entries: Entries,
    trained: Results | None,
    seeds: Sequence[int],
    execution: ExecutionConfig,
    output_directory: Path,
) -> Ranking:
    notes = ReaderWarnings()
    for note in entries.notes:
        notes.add(*note)
    # The check has accepted the baselines' code, so notes about its version are dropped.
    runs = read_runs(Results(suite.results_directory), "", ReaderWarnings())
    runs = [run for run in runs if run.method in suite.baselines]
    runs += read_runs(trained, "", notes) if trained else []
    runs = [run for run in runs if int(run.seed) in seeds]
    if unknown := {run.method for run in runs} - {*suite.baselines, *entries.trained}:
        raise UsageError(f"{min(unknown)} has runs of several code versions: pass --stale rerun")
    new_methods = entries.trained.keys() - entries.changed_baselines
    leaderboard = build_leaderboard(runs, suite.get_bounds(), new_methods)
    costs = measure_step_costs(suite, entries.trained, execution) if trained else pd.DataFrame()
    comparison = _compare(runs, suite, list(leaderboard["method"].unique()), notes)
    return Ranking(leaderboard, costs, comparison, entries.requested, output_directory)


def check_baselines(suite: Suite, output_directory: Path, workers: int | None = None) -> None:
    """Repeat the short runs of `suite`, and raise UsageError if they have moved."""
    repeated = train_experiments(
        [suite.check_experiment],
        {"study": "rank", "changes": []},
        output_directory,
        f"check-{suite.name}",
        ExecutionConfig(workers=workers, stale="rerun"),
        Console(quiet=True),
        lambda results, _: results,
        is_full_study=True,
    )
    assert isinstance(repeated, Results)
    baseline_check.validate_short_runs(suite, Results(suite.results_directory), repeated)


def format_source_names(sources: Sequence[object]) -> str:
    """The files' stems and the methods' names, for the name of an output directory."""
    names = [
        "+".join(map(str, source)) if isinstance(source, Mapping) else Path(str(source)).stem
        for source in sources
    ]
    return "+".join(names)


def _select_seeds(suite: Suite, seeds: Sequence[int] | None) -> Sequence[int]:
    available = suite.experiment.seeds
    if seeds is not None and not (set(seeds) <= set(available) and len(seeds) >= MIN_RUNS):
        raise UsageError(
            f"seeds must be at least {MIN_RUNS} of those of the baselines, {min(available)} to "
            f"{max(available)}, since runs are paired by seed"
        )
    return available if seeds is None else seeds


def _compare(
    runs: Sequence[LoggedRun], suite: Suite, order: Sequence[str], notes: ReaderWarnings
) -> Comparison:
    options = ComparisonOptions(
        rule=SCORE_RULES["auc"],
        unequal_lengths=False,
        normalize=suite.get_bounds(),
        decimal=None,
        shared_tasks=False,
        unscored="worst",
        baseline=None,  # The leaderboard has the differences, with their correction.
        paired=None,
        reps=BOOTSTRAP_REPS,
        seed=0,
        figure_options=FigureOptions(order=order),
    )
    comparison = compare_runs(runs, options, notes)
    scale = "normalised so that random play is 0 and the reference return is 1"
    versions = [f"replaykit {version('replaykit')}"]
    comparison.settings.update(scores=scale, suite=suite.name, versions=versions)
    return comparison
