"""`tune`: a search over the settings of some methods, with the same budget for each."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
from rich.console import Console

from replaykit.api.rank import format_source_names
from replaykit.api.results_target import format_directory_name
from replaykit.api.study_loader import find_study, is_study_file, load_study
from replaykit.api.training import train_experiments
from replaykit.comparison.printing import build_table
from replaykit.core import registry
from replaykit.core.tables import write_csv
from replaykit.errors import UsageError, make_unknown_name_error
from replaykit.plots.style import use_paper_style
from replaykit.ranking import entries, winners
from replaykit.ranking.leaderboard import Bounds
from replaykit.ranking.search import Search, collect_spaces, plan_search
from replaykit.ranking.sensitivity import draw_sensitivity, score_trials
from replaykit.ranking.suite import load_suite
from replaykit.report.drawing import save_drawing
from replaykit.report.printing import format_interval
from replaykit.report.results import Results
from replaykit.sweep.cost import Cost
from replaykit.sweep.execution_config import ExecutionConfig
from replaykit.sweep.study import Experiment, Study


@dataclass(frozen=True)
class Tuning:
    """Every trial's score, and the file of winners that `rank` and `run` take as `tuned`."""

    trials: pd.DataFrame
    winners: Mapping[str, winners.Winner]
    path: Path


def tune(
    *sources: entries.MethodSource | Study,
    suite: str | Path | None = None,
    scale: str | None = None,
    search: Mapping[str, Any] | None = None,
    budget: int = 40,
    trials: int = 8,
    out: str | Path = ".",
    dry_run: bool = False,
    quiet: bool = False,
    **execution: Any,
) -> Tuning | Cost | None:
    """Search the settings of methods on seeds from 1000, in `suite` or else in a study.

    With `suite`, `sources` are as for `rank`; otherwise it is one study. `search` maps
    `METHOD:NAME` to values or a Range, and adds to the `SEARCH` of a file. Each method gets
    `budget` runs on each task, divided among at most `trials` settings. Returns as `run` does.
    """
    console, config = Console(quiet=quiet, highlight=False), ExecutionConfig(**execution)
    bounds: Bounds | None = None
    if suite is None:
        study, file_spaces = _load_study_source(sources)
        scale = scale or next(iter(study.scales))
        experiments, name = study.select_experiments(scale), f"{study.name}-{scale}"
        spaces = collect_spaces(file_spaces, search or {}, [])
        next_command = ["run", *sources, "--scale", scale]
    else:
        if scale is not None:
            raise UsageError("a suite has one scale: give --suite or --scale, not both")
        loaded_suite = load_suite(suite)
        methods, file_spaces = entries.load_sources(sources)  # type: ignore[arg-type]
        spaces = collect_spaces(file_spaces, search or {}, list(methods))
        for method, space in spaces.items():
            entries.validate_protocol(method, [*methods.get(method, ()), *space])
        all_methods = {**loaded_suite.baselines, **methods}
        experiments = [replace(loaded_suite.experiment, methods=all_methods)]
        name = format_directory_name(loaded_suite.name, [format_source_names(sources)])
        bounds, next_command = loaded_suite.get_bounds(), ["rank", *sources, "--suite", suite]
    searches = [
        plan_search(_find_experiment(experiments, method), method, space, budget, trials)
        for method, space in spaces.items()
    ]

    def report_results(results: Results, has_failures: bool) -> Tuning | None:
        if has_failures:
            return None
        tuning = _select_winners(searches, results, bounds)
        _report(tuning, searches, bounds is not None, console)
        if all(isinstance(part, str | Path) for part in next_command):
            arguments = [
                *next_command,
                "--tuned",
                tuning.path,
                *["--out", out] * (Path(out) != Path()),
            ]
            console.out(f"Evaluate on fresh seeds: replaykit {shlex.join(map(str, arguments))}")
        return tuning

    return train_experiments(
        [search.experiment for search in searches],
        {"study": "tune", "changes": []},
        Path(out),
        name,
        config,
        console,
        report_results,
        is_full_study=True,
        dry_run=dry_run,
    )


def _load_study_source(sources: Sequence[Any]) -> tuple[Study, dict[str, Any]]:
    """The one study of `sources`, and its file's `SEARCH`."""
    if len(sources) != 1 or isinstance(sources[0], Mapping):
        raise UsageError("without --suite, tune takes one study")
    if isinstance(sources[0], Study) or not is_study_file(sources[0]):
        return load_study(sources[0])[0], {}
    namespace = vars(registry.load_file(Path(sources[0])))
    if not (study := find_study(namespace)):
        raise UsageError(f"{sources[0]} defines no STUDY: to tune its METHODS, give --suite")
    return study, entries.get_search_spaces(namespace)


def _find_experiment(experiments: Sequence[Experiment], method: str) -> Experiment:
    """The first of `experiments` that has `method`."""
    for experiment in experiments:
        if method in experiment.methods:
            return experiment
    known = {str(label) for experiment in experiments for label in experiment.methods}
    raise make_unknown_name_error("method", method, known)


def _select_winners(searches: Sequence[Search], results: Results, bounds: Bounds | None) -> Tuning:
    tables, best = [], {}
    for search in searches:
        seeds, name = list(search.experiment.seeds), search.experiment.name
        scores = score_trials(results, name, seeds, bounds).reindex(list(search.trials))
        if scores["estimate"].isna().all():
            raise UsageError(f"no trial of {search.method} has a score, so none can be selected")
        winner = scores["estimate"].idxmax()
        best[search.method] = winners.Winner(
            settings=search.trials[winner], trial_count=len(search.trials), seeds=seeds
        )
        scores = scores.assign(n_seeds=len(seeds), is_winner=scores.index == winner)
        table = scores.join(pd.DataFrame(search.trials.values(), scores.index))
        tables.append(table.reset_index(names="trial").assign(method=search.method))
    table = pd.concat(tables, ignore_index=True)
    columns = ["method", *table.columns.drop("method")]
    return Tuning(table[columns], best, results.directory / winners.FILE_NAME)


def _report(tuning: Tuning, searches: Sequence[Search], is_suite: bool, console: Console) -> None:
    directory, title = tuning.path.parent, "Area under the curve" if is_suite else "Final score"
    winners.save_winners(tuning.winners, tuning.path)
    write_csv(tuning.trials, directory / "trials.csv")
    with use_paper_style():
        trials = {search.method: list(search.trials.values()) for search in searches}
        drawing = draw_sensitivity(tuning.trials, trials, title)
        path = save_drawing(drawing, directory / "figures", "sensitivity", "Seeds from 1000")
    for method, rows in tuning.trials.groupby("method", sort=False):
        cells = [
            (row.trial, format_interval(row.estimate, row.ci_low, row.ci_high), "*" * row.is_winner)
            for row in rows.itertuples()
        ]
        console.print(build_table([str(method), f"{title} [95%]", "Winner"], cells))
        console.out(f"{method}: {tuning.winners[str(method)].describe()}")
    console.out(f"Figure: {path}")
