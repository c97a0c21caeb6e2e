"""`run` and `reproduce`: train a study's pending runs, then report on it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.console import Console

from replaykit.api.results_target import format_directory_name
from replaykit.api.stale_experiments import find_stale_versions
from replaykit.api.study_loader import load_study
from replaykit.api.training import train_experiments
from replaykit.core.code import Code
from replaykit.ranking.leaderboard_output import SUITE_ANALYSIS, is_suite_results
from replaykit.ranking.winners import format_overrides, load_winners, validate_fresh_seeds
from replaykit.report.analysis import Analysis, Report
from replaykit.report.default import create_default_analysis
from replaykit.report.printing import print_report
from replaykit.report.replay_figure import add_replay_figures, list_replay_figures
from replaykit.report.results import STALE_VERSIONS_KEY, Results
from replaykit.sweep.cost import Cost
from replaykit.sweep.execution_config import ExecutionConfig
from replaykit.sweep.study import Experiment, Study


def run(
    target: str | Path | Study,
    *,
    scale: str | None = None,
    seeds: Sequence[int] | None = None,
    settings: Mapping[str, Any] | None = None,
    tuned: str | Path | None = None,
    analysis: Analysis | None = None,
    out: str | Path = ".",
    dry_run: bool = False,
    quiet: bool = False,
    **execution: Any,
) -> Report | Cost | None:
    """Train the pending runs of a study or figure, then write its CSVs, figures and verdicts.

    `target` is a built-in study or figure, a study file, or a Study. `scale` defaults to its
    smallest. Raw runs go to `out`/runs, and the rest to `out`/results/<study>/<scale>, or with
    `settings` to <scale>-<settings>. Other `seeds` add to the results that are there.
    `tuned` is a file that `tune` wrote, whose settings are applied too. `execution` takes the
    fields of `ExecutionConfig`, such as `workers`. Returns the report, or the cost of a dry run. A
    shard returns None.
    """
    study, study_analysis, figure = load_study(target)
    scale = scale or next(iter(study.scales))
    winners = load_winners(Path(tuned)) if tuned else {}
    settings = format_overrides(winners) | dict(settings or {})
    experiments = study.select_experiments(scale, figure, settings, seeds)
    for experiment in experiments:
        validate_fresh_seeds(winners, experiment.seeds)
    changes = format_changes(settings)
    results_name = format_directory_name(scale, changes)
    metadata = study.get_metadata() | {"scale": scale, "changes": changes}
    if figure and not dry_run:
        others = [e for e in study.scales[scale] if figure not in e.figures]
        directory = Path(out, "results", study.name, results_name)
        if stale := find_stale_versions(others, settings or {}, directory):
            metadata[STALE_VERSIONS_KEY] = stale
    is_full_study = len(experiments) == len(study.scales[scale]) and all(
        set(experiment.seeds).issuperset(original.seeds)
        for experiment, original in zip(experiments, study.scales[scale], strict=True)
    )
    return run_experiments(
        experiments,
        metadata,
        Path(out),
        results_name,
        ExecutionConfig(**execution),
        is_full_study=is_full_study,
        analysis=analysis or study_analysis,
        figure=figure,
        dry_run=dry_run,
        quiet=quiet,
    )


reproduce = run


def format_changes(settings: Mapping[str, Any] | None) -> list[str]:
    """The `changes` of experiment.json."""
    return [f"{name}={_wrap_callables(value)}" for name, value in (settings or {}).items()]


def _wrap_callables(value: Any) -> Any:
    """A function's repr has its address, which would name another directory in each process."""
    if type(value) in (tuple, list):
        return type(value)(map(_wrap_callables, value))
    return Code(value) if callable(value) and not isinstance(value, Code) else value


def run_experiments(
    experiments: Sequence[Experiment],
    metadata: dict[str, Any],
    output_directory: Path,
    results_name: str,
    execution: ExecutionConfig,
    *,
    is_full_study: bool = False,
    analysis: Analysis | None = None,
    figure: str | None = None,
    dry_run: bool = False,
    quiet: bool = False,
) -> Report | Cost | None:
    """Run `experiments`, and report on them. See `train_experiments`."""
    console = Console(quiet=quiet, highlight=False)

    def report_results(results: Results, has_failures: bool) -> Report:
        report = _write_report(results, analysis, figure, experiments)
        if has_failures or not console.is_jupyter:  # A notebook displays the returned report.
            print_report(report, console)
        return report

    return train_experiments(
        experiments,
        metadata,
        output_directory,
        results_name,
        execution,
        console,
        report_results,
        is_full_study=is_full_study,
        dry_run=dry_run,
    )


def _write_report(
    results: Results,
    analysis: Analysis | None,
    figure: str | None,
    experiments: Sequence[Experiment],
) -> Report:
    """Write every figure, or else `figure` and the replay figures of its `experiments`."""
    if is_suite_results(results):
        return SUITE_ANALYSIS.write(results, results.directory)
    analysis, directory = analysis or create_default_analysis(results), results.directory
    if not figure:
        return add_replay_figures(analysis, results).write(results, directory)
    report = analysis.write(results, directory, figure)
    replay_figures = list_replay_figures(results, [experiment.name for experiment in experiments])
    paths = Analysis(replay_figures, all_code_versions=True).write(results, directory).figures
    return replace(report, figures={**report.figures, **paths})
