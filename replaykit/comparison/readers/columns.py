"""Assignment of a table's columns to labels, steps and scores."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from replaykit.comparison.readers.column_names import (
    find_conventional,
    find_matches,
    normalize_name,
    require_unique,
    select_metric,
)
from replaykit.comparison.readers.patterns import Pattern
from replaykit.comparison.readers.step_column import find_step_names, select_step_column
from replaykit.comparison.readers.table import ColumnTable
from replaykit.comparison.readers.types import ROLES, ReaderOptions, ReaderWarnings, format_names
from replaykit.core.delimited import UnsupportedFileError

_RUN_NAME = re.compile(r"(?:seed|run|trial)(\d+)")
"""The normalized name of a column or key that has one run."""


class ScoreColumn(NamedTuple):
    name: str
    metric: str
    labels: Mapping[str, str]
    """The labels that the name gives, in a wide table."""


class ColumnMapping(NamedTuple):
    table: ColumnTable
    """Without the rows of other metrics."""
    labels: dict[str, list[str]]
    """The columns of each role that has any."""
    step: str | None
    scores: list[ScoreColumn]
    others: list[str]


def map_columns(table: ColumnTable, options: ReaderOptions, notes: ReaderWarnings) -> ColumnMapping:
    """Select the label columns, then the metric, and then the metric's steps."""
    ignored = find_conventional(table.columns, "ignored")
    excluded = [n for name in options.ignored_columns for n in find_matches(name, table.columns)]
    names = [name for name in table.columns if name not in excluded]
    unassigned = [name for name in names if name != table.default_metric]
    labels = {role: _select_label_columns(table, unassigned, role, options) for role in ROLES}
    label_names = [name for role in ROLES for name in labels[role]]
    names = [name for name in names if name not in label_names]

    tag_names, value_names = find_conventional(names, "tag"), find_matches("value", names)
    if len(tag_names) == len(value_names) == 1 and not options.wide:
        tags = table.get_labels(tag_names[0])
        metric = select_metric(options.metrics, sorted(set(tags)), table.source)
        table, scores = table.select_rows(tags == metric), [ScoreColumn(value_names[0], metric, {})]
        names.remove(tag_names[0])
    else:
        steps = [table.default_step] if table.default_step else find_step_names(names)
        steps += find_matches(options.step, names) if options.step else []
        candidates = [name for name in names if name not in steps and name not in ignored]
        scores = _select_wide_columns(table, candidates, options, notes)
        scores = scores or [_select_score_column(table, names, candidates, options)]
    score_names = {column.name for column in scores}
    names = [name for name in names if name not in score_names]
    step = select_step_column(table, names, scores[0].name, label_names, options)

    if step == "_step":
        notes.add("Steps are `_step`, which counts logging calls (--step sets them)", table.source)
    for name in labels["task"] + labels["seed"]:
        cells = table.get_labels(name)
        if summaries := sorted(find_conventional(set(cells), "summary")):
            notes.add("Summary rows were left out", f"{table.source} ({format_names(summaries)})")
            table = table.select_rows(~np.isin(cells, summaries))
    others = [name for name in names if name != step and name not in ignored]
    return ColumnMapping(table, {r: labels[r] for r in ROLES if labels[r]}, step, scores, others)


def _select_label_columns(
    table: ColumnTable, names: list[str], role: str, options: ReaderOptions
) -> list[str]:
    flag = f"--{role}-column"
    if requested := options.label_columns.get(role):
        return [table.resolve_column(name, flag) for name in requested]
    claimed = {normalize_name(n) for columns in options.label_columns.values() for n in columns}
    matches = find_conventional([n for n in names if normalize_name(n) not in claimed], role)
    require_unique(matches, table.source, role, flag)
    return matches


def _select_score_column(
    table: ColumnTable, names: list[str], candidates: list[str], options: ReaderOptions
) -> ScoreColumn:
    if options.metrics:
        name = select_metric(options.metrics, names, table.source)
    else:
        likely = find_conventional(candidates, "metric", "value")
        likely = likely or list(filter(table.has_numbers, candidates))
        hint = ", or read them all with --wide"
        name = table.default_metric or select_metric((), likely, table.source, hint)
    return ScoreColumn(name, name, {})


def _select_wide_columns(
    table: ColumnTable, candidates: list[str], options: ReaderOptions, notes: ReaderWarnings
) -> list[ScoreColumn]:
    """Return the columns that are each a run, a method or a task. A long table has none."""
    titles, metric = {name: name for name in candidates}, "value"
    # A chart's export has the columns `<run> - <metric>`, each with its __MIN and __MAX.
    charted = [n for n in candidates if " - " in n and not n.endswith(("__MIN", "__MAX"))]
    if is_chart := any(f"{name}__MIN" in titles for name in charted):
        metrics = {name.rpartition(" - ")[2] for name in charted} - {"_step"}
        metric = select_metric(options.metrics, sorted(metrics), table.source)
        titles = {n: n.rpartition(" - ")[0] for n in charted if n.endswith(f" - {metric}")}
        for name in titles:
            minimum = f"{name}__MIN"
            if minimum in candidates and any(table.get_labels(name) != table.get_labels(minimum)):
                notes.add("A mean of several runs or points counts as one run", name)

    if options.wide and any(map(table.has_numbers, titles)):
        pattern = Pattern(options.wide, field_character=".")
        labels = {name: pattern.match_name(title) for name, title in titles.items()}
        if not any(labels.values()):
            names = format_names(titles.values())
            raise UnsupportedFileError(f"--wide {options.wide!r} matches none of {names}")
        for name in (name for name in labels if not labels[name]):
            notes.add("Columns that do not match --wide were left out", name)
        return [ScoreColumn(name, metric, match) for name, match in labels.items() if match]
    if is_chart:
        return [ScoreColumn(name, metric, {"method": title}) for name, title in titles.items()]
    seeds = {n: match[1] for n in candidates if (match := _RUN_NAME.fullmatch(normalize_name(n)))}
    others = set(candidates).difference(seeds, find_conventional(candidates, "summary"))
    if not seeds or options.metrics or any(map(table.has_numbers, others)):
        return []
    return [ScoreColumn(name, metric, {"seed": seed}) for name, seed in seeds.items()]
