"""Selection of the column that counts a metric's steps, by its name and by its values."""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache

import numpy as np

from replaykit.comparison.readers.column_names import (
    find_conventional,
    find_matches,
    require_unique,
    split_words,
)
from replaykit.comparison.readers.table import ColumnTable
from replaykit.comparison.readers.types import ReaderOptions
from replaykit.errors import UsageError

_COUNTER_NOUN = re.compile(r"\b(env)?((time)?steps?|frames?|interacts|interactions)\b")
_OTHER_QUANTITY = re.compile(
    r"^n steps?$|\b(per|since|this|batch|resumed?|restored?|remaining|left|s|ms|secs?|seconds|rate"
    r"|replayed|trained|grad|gradient|updates?|optimizer|optim|ep|episode|len|length|size|skip"
    r"|stack|mean|avg|std|min|max|limit|warmup|target|time$|loss|reward|return|score)\b"
)
"""Words that make a name a rate, a setting or a partial count, and not the cumulative steps."""
_SAMPLE_ROWS = 1_000


def find_step_names(names: Collection[str]) -> list[str]:
    """Return the `names` that may count steps: conventional names and qualified counters."""
    conventional = find_conventional(names, "step") + find_conventional(names, "iteration")
    return [name for name in names if name in conventional or _is_qualified_counter(name)]


def select_step_column(
    table: ColumnTable,
    names: Collection[str],
    metric: str,
    label_names: Sequence[str],
    options: ReaderOptions,
) -> str | None:
    """Return the one of the columns `names` that has the steps of the column `metric`.

    Names such as `global_step` precede qualified names such as `frames_total`, which precede
    iteration counters, unless only the latter are monotonic within a run.
    """
    # Where the format prescribes the steps, --step is meant for other files.
    if options.step and (not table.default_step or find_matches(options.step, names)):
        return table.resolve_column(options.step, "--step")
    if table.default_step:
        return table.default_step
    plain, iterations = find_conventional(names, "step"), find_conventional(names, "iteration")
    qualified = [name for name in names if name not in plain and _is_qualified_counter(name)]
    candidates = plain or iterations
    if qualified or len(plain + iterations) > 1:
        sample = _sample_first_run(table, metric, label_names)
        changes = {
            name: _compute_changes(sample, name, options) for name in plain + qualified + iterations
        }
        counters = {name for name, change in changes.items() if _is_monotonic(change)}
        # An iteration counter numbers the samples at a step, unless the step column is erratic.
        is_erratic = all(changes[name].any() for name in plain)
        overriding = [n for n in iterations if not plain or (is_erratic and changes[n].all())]
        ranks = ([n for n in rank if n in counters] for rank in (plain, qualified, overriding))
        candidates = next(filter(None, ranks), candidates)
    if len(candidates) > 1:
        first, *others = sorted(candidates, key=len)
        if all(np.array_equal(table.get_labels(first), table.get_labels(n)) for n in others):
            return first
        # A qualified counter in the metric's section may count only the evaluation's own steps.
        for section in [metric] if first in qualified else [metric, metric.rpartition("/")[0]]:
            siblings = [name for name in candidates if name.rpartition("/")[0] == section]
            candidates = siblings or candidates
    return require_unique(candidates, table.source, "step", "--step")


@lru_cache(4096)
def _is_qualified_counter(name: str) -> bool:
    words = split_words(name)
    return bool(_COUNTER_NOUN.search(words)) and not _OTHER_QUANTITY.search(words)


def _sample_first_run(table: ColumnTable, metric: str, label_names: Sequence[str]) -> ColumnTable:
    """Return the first rows of the first run in which `metric` has a value."""
    cells = table.columns[metric]
    rows = np.flatnonzero(~np.isnan(cells) if cells.dtype == float else cells != "")
    rows = (rows if len(rows) else np.arange(len(table)))[: 100 * _SAMPLE_ROWS]
    for name in label_names:
        labels = table.columns[name][rows]
        rows = rows[labels == labels[:1]]
    return table.select_rows(rows[:_SAMPLE_ROWS])


def _compute_changes(table: ColumnTable, name: str, options: ReaderOptions) -> np.ndarray:
    """Return a column's differences between consecutive values: none if it is not numeric."""
    try:
        values = table.parse_columns([name], options.decimal)[name]
    except UsageError:
        return np.empty(0)
    return np.diff(values[~np.isnan(values)])


def _is_monotonic(changes: np.ndarray) -> bool:
    """Either direction counts, for files in reverse order. A few reversals are resumes."""
    reversal_count = min((changes > 0).sum(), (changes < 0).sum())
    return bool(changes.any() and reversal_count <= np.count_nonzero(changes) // 10)
