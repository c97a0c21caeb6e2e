"""The scores of a search's trials, and their figure."""

from collections.abc import Mapping, Sequence
from numbers import Real

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from replaykit.comparison.readers.types import ReaderWarnings
from replaykit.plots import escape_mathtext, panels
from replaykit.plots.colors import PALETTE
from replaykit.ranking.leaderboard import (
    SCORE_RULES,
    Bounds,
    average_over_tasks,
    compute_seed_scores,
    estimate_means,
    read_runs,
)
from replaykit.ranking.search_space import Trial
from replaykit.report.drawing import Drawing
from replaykit.report.results import Results
from replaykit.stats.scores import get_score_column

MIN_LOG_AXIS_RATIO = 20
NOTE = (
    "Each point is a trial: its mean over seeds and tasks, with a 95% t interval. The star is the "
    "winner, whose score here is optimistic."
)


def score_trials(
    results: Results, experiment: str, seeds: Sequence[int], bounds: Bounds | None
) -> pd.DataFrame:
    """Each trial's mean score over `seeds` and its interval, indexed by its label.

    With a suite's `bounds` the score is the normalized area under the curve. Otherwise it is the
    study's final score, which on several tasks is scaled from each one's worst run to its best.
    """
    if bounds:
        runs = [r for r in read_runs(results, experiment, ReaderWarnings()) if int(r.seed) in seeds]
        return estimate_means(compute_seed_scores(runs, SCORE_RULES["auc"], bounds))
    table = results.runs(experiment)
    table = table[table["seed"].isin(seeds)]
    axes = list(dict.fromkeys(["task", *results.load_metadata(experiment)["axes"]]))
    tasks = table.groupby(axes, dropna=False).ngroup()
    scores = table[get_score_column(table)]
    if tasks.nunique() > 1:
        low, high = (scores.groupby(tasks).transform(name) for name in ("min", "max"))
        scores = (scores - low) / (high - low).replace(0, 1)
    return estimate_means(average_over_tasks(table.assign(task=tasks, score=scores)))


def draw_sensitivity(
    table: pd.DataFrame, trials: Mapping[str, Sequence[Trial]], ylabel: str
) -> Drawing:
    """A panel for each method and setting. `table` has a row for each of `trials`, in order."""
    keys = [(method, name) for method, method_trials in trials.items() for name in method_trials[0]]
    figure, axes = panels(len(keys), size=(3.6, 2.8))
    for ax, (method, name) in zip(axes, keys, strict=True):
        rows = table[table["method"] == method]
        x = _configure_x_axis([trial[name] for trial in trials[method]], ax)
        ax.vlines(x, rows["ci_low"], rows["ci_high"], color=PALETTE[0], linewidth=1, alpha=0.6)
        ax.scatter(x, rows["estimate"], 18, PALETTE[0], zorder=3)
        winner = rows["is_winner"].to_numpy()
        ax.scatter(x[winner], rows["estimate"][winner], 130, PALETTE[2], marker="*", zorder=4)
        ax.set(title=escape_mathtext(method), xlabel=escape_mathtext(name), ylabel=ylabel)
    has_several = any(len(method_trials[0]) > 1 for method_trials in trials.values())
    return Drawing(figure, table, NOTE + " A method's other settings vary too." * has_several)


def _configure_x_axis(values: Sequence[object], ax: Axes) -> np.ndarray:
    """Make the axis linear, logarithmic or categorical, and return the positions of `values`."""
    if all(isinstance(value, Real) and not isinstance(value, bool) for value in values):
        x = np.array(values, float)
        ax.set_xscale("log" if 0 < MIN_LOG_AXIS_RATIO * x.min() <= x.max() else "linear")
        return x
    positions, labels = pd.factorize(pd.Series(map(str, values)))
    ax.set_xticks(range(len(labels)), map(escape_mathtext, labels))
    ax.set_xlim(-0.5, len(labels) - 0.5)
    return positions
