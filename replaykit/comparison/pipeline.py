"""The steps from labeled runs to a Comparison."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from replaykit.comparison import differences, statistics
from replaykit.comparison.final_score import FinalRule
from replaykit.comparison.normalization import Normalization, compute_bounds
from replaykit.comparison.readers.sources import get_natural_key
from replaykit.comparison.readers.types import LoggedRun, ReaderWarnings, format_names
from replaykit.comparison.result import Comparison
from replaykit.comparison.scoring import build_inventory, note_caveats, score_runs
from replaykit.comparison.tasks import find_shared_tasks
from replaykit.errors import UsageError, make_unknown_name_error
from replaykit.plots.options import FigureOptions
from replaykit.stats.aggregates import ESTIMATE_COLUMNS
from replaykit.stats.bootstrap import check_resampling

MAX_METHODS = 100


@dataclass(frozen=True, kw_only=True)
class ComparisonOptions:
    """The flags that say how to score and compare the runs."""

    rule: FinalRule | None
    unequal_lengths: bool
    normalize: Normalization
    decimal: str | None
    shared_tasks: bool
    unscored: str | None
    baseline: str | None
    paired: bool | None
    reps: int
    seed: int
    figure_options: FigureOptions

    def __post_init__(self) -> None:
        check_resampling(self.reps, self.seed)
        if self.unscored not in (None, *(choices := ("drop", "worst"))):
            raise make_unknown_name_error("--unscored choice", str(self.unscored), choices)
        if self.paired and self.baseline is None:
            raise UsageError("--paired needs --baseline")


def compare_runs(
    runs: Sequence[LoggedRun], options: ComparisonOptions, notes: ReaderWarnings
) -> Comparison:
    """Score and normalise `runs`, and compute every table."""
    methods = sorted({run.method for run in runs}, key=get_natural_key)
    if len(methods) > MAX_METHODS:
        raise UsageError(
            f"there are over {MAX_METHODS} methods ({format_names(methods, 3)}): if some are "
            "seeds or tasks say so with --pattern, or choose with --method"
        )
    if options.baseline is not None and options.baseline not in methods:
        raise make_unknown_name_error("baseline method", options.baseline, methods)
    runs = sorted(runs, key=lambda r: list(map(get_natural_key, (r.method, r.task, r.seed))))
    ranks_by_method = {method: options.figure_options.get_rank(method) for method in methods}
    runs.sort(key=lambda run: ranks_by_method[run.method])
    scores, rule_description = score_runs(runs, options.rule, options.unequal_lengths, notes)
    is_unscored = scores["score"].isna()
    counted = scores.copy()
    if options.unscored == "worst":
        counted["score"] = scores["score"].fillna(scores.groupby("task")["score"].transform("min"))
    tasks = find_shared_tasks(counted, options.shared_tasks, notes)
    counted = counted[counted["score"].notna() & counted["task"].isin(tasks)]
    bounds, scale_description = compute_bounds(options.normalize, counted, options.decimal, notes)
    low, high = (counted["task"].map(bounds[name]) for name in ("low", "high"))
    counted["normalised"] = (counted["score"] - low) / (high - low)
    scores.insert(4, "normalised", counted["normalised"])
    note_caveats(counted, options.normalize != "none", notes)

    withheld = set() if options.unscored else set(scores.loc[is_unscored, "method"])
    for method in withheld if len(methods) > 1 else ():
        notes.add(
            "Some runs have no score, so there is no probability of improvement and no "
            "difference from a baseline without --unscored drop or worst",
            method,
        )
    reps, seed = options.reps, options.seed
    by_method = statistics.group_scores(counted, "normalised")
    # An imputed run must lose to the worst run, and not tie with it.
    ranks = counted.assign(rank=counted["normalised"].rank(method="dense").mask(is_unscored, 0))
    by_rank = statistics.group_scores(ranks, "rank")
    scored_runs = [runs[index] for index in counted.index[~is_unscored[counted.index]]]
    tables = {
        "aggregates": statistics.build_aggregate_table(by_method, reps, seed),
        "per_task": statistics.build_per_task_table(counted),
        "improvement": statistics.build_improvement_table(by_rank, withheld, reps, seed),
        "differences": _build_differences(runs, counted, withheld, options),
        "profile": statistics.build_profile_table(by_method, reps, seed),
        "sample_efficiency": statistics.build_efficiency_table(
            scored_runs, bounds, reps, seed, notes
        ),
        "task_curves": statistics.build_task_curve_table(scored_runs, notes),
    }
    note_rows = [
        (note, subject)
        for note in sorted(notes.subjects)
        for subject in sorted(notes.subjects[note], key=get_natural_key)
    ]
    return Comparison(
        **{name: _add_unscored_counts(t, scores[is_unscored]) for name, t in tables.items()},
        inventory=build_inventory(scores),
        scores=scores,
        normalisation=bounds.reset_index(),
        notes=pd.DataFrame(note_rows, columns=["note", "subject"]),
        skipped=pd.DataFrame(sorted(notes.skipped_files.items()), columns=["file", "reason"]),
        settings={
            "final_score": rule_description,
            "scores": scale_description,
            "normalised": options.normalize != "none",
            "unscored": options.unscored,
            "baseline": options.baseline,
            "reps": reps,
            "band_reps": min(reps, statistics.MAX_BAND_REPS),
            "seed": seed,
        },
        options=options.figure_options,
    )


def _build_differences(
    runs: Sequence[LoggedRun],
    scores: pd.DataFrame,
    withheld: Collection[str],
    options: ComparisonOptions,
) -> pd.DataFrame:
    if options.baseline is None:
        return pd.DataFrame(columns=differences.COLUMNS)
    paired_methods = {run.method for run in runs} if options.paired is not False else set()
    if options.paired is None:
        paired_methods -= {run.method for run in runs if not run.has_common_random_numbers}
    if options.baseline not in paired_methods:
        paired_methods = set()
    table = differences.build_difference_table(
        scores, options.baseline, paired_methods, require_pairs=bool(options.paired)
    )
    is_withheld = table[["method", "versus"]].isin(withheld).any(axis=1)
    table.loc[is_withheld, ESTIMATE_COLUMNS] = np.nan
    return table


def _add_unscored_counts(table: pd.DataFrame, unscored_runs: pd.DataFrame) -> pd.DataFrame:
    """Add the count of runs without a score for each row's method, on its task if it has one."""
    counts = unscored_runs.groupby(["method", "task"]).size().to_dict()
    for method, count in unscored_runs.groupby("method").size().items():
        counts[method, differences.ALL_TASKS] = count
    tasks = table["task"].tolist() if "task" in table else [differences.ALL_TASKS] * len(table)
    for column, name in (("method", "n_unscored"), ("versus", "n_unscored_versus")):
        if column in table:
            keys = zip(table[column].tolist(), tasks, strict=True)
            table[name] = np.array([counts.get(key, 0) for key in keys], int)
    return table
