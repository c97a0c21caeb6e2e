"""Logs with one row per episode, whose steps are the running sum of the episode lengths."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from replaykit.comparison.readers.column_names import find_conventional
from replaykit.comparison.readers.table import ColumnTable
from replaykit.comparison.readers.types import ROLES, ReaderWarnings
from replaykit.core.delimited import concatenate_columns
from replaykit.errors import UsageError
from replaykit.stats.crafter import ACHIEVEMENT_PREFIX, crafter_score

CRAFTER_METRIC = "crafter_score"
# Fields of a monitor's JSON comment, whose quotes a spreadsheet may have doubled.
_START_TIME = re.compile(rb't_start"+: *(\d+\.?\d*(?:e\+?\d+)?)')
_TASK = re.compile(rb'env_id"+: *"+(?!None")([^"]+)')


def convert_monitor(
    table: ColumnTable, data: bytes, decimal: str | None, notes: ReaderWarnings
) -> ColumnTable:
    """Return one worker's episodes if the file `data` has a monitor's header, and else `table`.

    The columns are the reward `r`, the length `l` and the time `t`, which becomes absolute.
    """
    names = {name.lower(): name for name in table.columns}
    if not _START_TIME.search(data, endpos=1000) or not names.keys() >= set("rlt"):
        return table
    names = {new: old for new, old in names.items() if new in set("rlt") or table.has_numbers(old)}
    columns = dict(zip(names, table.parse_columns(names.values(), decimal).values(), strict=True))
    times, start_times = columns["t"], list(map(float, _START_TIME.findall(data)))
    if len(gaps := np.flatnonzero(np.isnan(columns["l"] + times))):
        raise UsageError(f"{table.locate_row(gaps[0])}: the episode has no length or no time")
    # A resumed job appends to the file with a restarted clock, and may write no header.
    is_restart = np.diff(times, prepend=times[0]) < 0
    if is_restart.any():
        notes.add("Segments of a resumed run were joined", table.source)
    if len(start_times) != is_restart.sum() + 1:
        start_times = np.cumsum([start_times[0], *times[:-1][is_restart[1:]]]).tolist()
    columns["t"] = np.maximum.accumulate(np.take(start_times, is_restart.cumsum()) + times)
    labels = {"task": task[1].decode()} if (task := _TASK.search(data, endpos=1000)) else {}
    return ColumnTable(table.source, columns, default_labels=labels, is_worker=True)


def merge_workers(tables: Sequence[ColumnTable]) -> ColumnTable:
    """Return the episodes of one run's workers in the order they ended."""
    table = replace(tables[0], columns=concatenate_columns([table.columns for table in tables]))
    table = table.select_rows(table.columns["t"].argsort(kind="stable"))
    table.columns["step"] = table.columns["l"].cumsum()
    return replace(table, default_metric="r", default_step="step", start_time=table.columns["t"][0])


def add_crafter_score(table: ColumnTable) -> ColumnTable:
    """Add the score over all episodes so far, if `table` has one run's Crafter achievements."""
    achievements = [name for name in table.columns if name.startswith(ACHIEVEMENT_PREFIX)]
    labels = (name for role in ROLES for name in find_conventional(table.columns, role))
    if not achievements or any(len(set(table.get_labels(name))) > 1 for name in labels):
        return table
    counts = np.stack(list(table.parse_columns(achievements, ".").values()), axis=1)
    is_episode = ~np.isnan(counts).any(axis=1)
    table, is_unlocked = table.select_rows(is_episode), counts[is_episode] >= 1
    success_rates = 100 * is_unlocked.cumsum(axis=0) / np.arange(1, len(table) + 1)[:, None]
    table.columns[CRAFTER_METRIC] = crafter_score(success_rates)
    table.default_metric = CRAFTER_METRIC
    if "length" in table.columns and not find_conventional(table.columns, "step", "iteration"):
        table.columns["step"] = table.parse_columns(["length"], ".")["length"].cumsum()
    return table
