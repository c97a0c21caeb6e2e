"""Assignment of the labels that neither a column nor a pattern gave."""

from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path

from replaykit.comparison.readers.run_merge import join_files
from replaykit.comparison.readers.types import (
    LoggedRun,
    ReaderOptions,
    ReaderWarnings,
    format_names,
    group_runs,
)
from replaykit.errors import UsageError

UNNAMED = "unnamed"


def assemble_runs(
    segments: list[LoggedRun], options: ReaderOptions, notes: ReaderWarnings
) -> list[LoggedRun]:
    """Complete the labels of `segments`, and join those with equal labels into runs."""
    _require_one_metric(group_runs(segments, lambda run: run.origin or str(run)).values())
    _assign_tasks([segment for segment in segments if not segment.task], options, notes)
    _assign_methods([segment for segment in segments if not segment.method], options)
    arms = group_runs(segments, lambda run: (run.method, run.task)).values()
    _require_one_metric(arms)
    runs = []
    for arm in arms:
        unseeded = [segment for segment in arm if not segment.has_seed]
        if len(names := strip_common_prefix({segment.origin for segment in unseeded})) > 1:
            for segment in unseeded:
                segment.seed = names[segment.origin] + segment.seed
        by_seed = group_runs(arm, lambda run: run.seed)
        runs += [join_files(run_segments, options, notes) for run_segments in by_seed.values()]
    return runs


def strip_common_prefix(paths: set[str]) -> dict[str, str]:
    """Map each of `paths` to its remainder after the directories that all of them share."""
    levels = zip(*(Path(path).parent.parts for path in paths), strict=False)
    prefix_length = len(list(takewhile(lambda level: len(set(level)) == 1, levels)))
    return {path: "/".join(Path(path).parts[prefix_length:]) for path in paths}


def _require_one_metric(groups: Iterable[list[LoggedRun]]) -> None:
    for group in groups:
        if len(files := {segment.metric: segment.files[0] for segment in group}) > 1:
            candidates = [f"{metric} (in {file})" for metric, file in files.items()]
            raise UsageError(
                f"the metric could be {format_names(candidates)}: choose with --metric"
            )


def _assign_tasks(segments: list[LoggedRun], options: ReaderOptions, notes: ReaderWarnings) -> None:
    """Name the task after the file if a single file names its methods, else `UNNAMED`."""
    origins = {segment.origin for segment in segments}
    if not options.patterns:
        unseeded = (segment for segment in segments if not segment.has_seed)
        for group in group_runs(unseeded, lambda run: run.method).values():
            if len({segment.origin for segment in group}) > 1:
                raise _make_pattern_error("task or seed", group[0])
    if len(origins) > 1:
        notes.add("No task is named, so these runs count as one task", f"{len(segments)} runs")
    for segment in segments:
        is_task_file = len(origins) == 1 and segment.method and not options.patterns
        segment.task = (Path(segment.origin).name if is_task_file else "") or UNNAMED


def _assign_methods(segments: list[LoggedRun], options: ReaderOptions) -> None:
    """Name a method after each file that names its tasks, by the path component that differs."""
    parts = {segment.origin: Path(segment.origin).parts[::-1] for segment in segments}
    levels = [
        level for level in zip(*parts.values(), strict=False) if len(set(level)) == len(parts)
    ]
    if len(parts) > 1 and options.patterns:
        names = dict.fromkeys(parts, UNNAMED)
    elif len(parts) > 1 and (not levels or any(segment.task == UNNAMED for segment in segments)):
        raise _make_pattern_error("method", segments[0])
    else:
        names = dict(zip(parts, levels[0] if levels else [UNNAMED], strict=False))
    for segment in segments:
        segment.method = names[segment.origin]


def _make_pattern_error(role: str, example: LoggedRun) -> UsageError:
    return UsageError(
        f"{example.files[0]} and others do not name their {role}: say what the parts of the path "
        "are, as in --pattern '{method}/{task}/{seed}.csv'"
    )
