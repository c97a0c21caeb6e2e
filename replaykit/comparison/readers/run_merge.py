"""Joining the segments of a resumed run."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from replaykit.comparison.readers.column_names import normalize_name, split_words
from replaykit.comparison.readers.formats import get_format
from replaykit.comparison.readers.types import LoggedRun, ReaderOptions, ReaderWarnings
from replaykit.errors import UsageError


def is_restart(earlier: LoggedRun, later: LoggedRun) -> bool:
    """Return whether `later` starts where `earlier` did, and not at one of its checkpoints."""
    steps, start = earlier.steps, later.steps[0]
    threshold = steps[0] + 0.01 * (steps[-1] - steps[0])
    return bool(start <= threshold or (len(steps) > 2 and start < steps[1]))


def join_files(
    segments: Sequence[LoggedRun], options: ReaderOptions, notes: ReaderWarnings
) -> LoggedRun:
    """Join segments with equal labels, in time order if all have a time, else in step order."""
    scored = [segment for segment in segments if len(segment.values)]
    if len(scored) < 2:
        return (scored or segments)[0]
    loggers = {_identify_logger(segment): segment for segment in scored}
    if len(loggers) > 1 or not all(segment.has_curve for segment in scored):
        first, second, *_ = loggers.values() if len(loggers) > 1 else scored
        raise UsageError(
            f"{first} is in both {first.files[0]} and {second.files[0]}: "
            "select one or tell them apart with --pattern"
        )
    if all(np.isfinite(segment.start_time) for segment in scored):
        scored.sort(key=lambda segment: segment.start_time)
    elif not all(is_restart(scored[0], s) and is_restart(s, scored[0]) for s in scored):
        scored.sort(key=lambda segment: segment.steps[0])
    return join_segments(scored, options, notes)


def _identify_logger(segment: LoggedRun) -> tuple[object, ...]:
    """Return what a resumed job keeps: the format, the step column, and whether it evaluates."""
    path = segment.files[0]
    evaluation_words = re.findall(r"\b(eval|test|valid)", split_words(path))
    return get_format(Path(path)), normalize_name(segment.step_name), *evaluation_words


def join_segments(
    segments: Sequence[LoggedRun], options: ReaderOptions, notes: ReaderWarnings
) -> LoggedRun:
    """Join ordered segments. Each replaces the data from its first step on, as in TensorBoard."""
    run = segments[0]
    for segment in segments[1:]:
        steps, files = segment.steps, tuple(dict.fromkeys(run.files + segment.files))
        if not is_restart(run, segment):
            notes.add("Segments of a resumed run were joined", run)
            if steps[0] <= run.steps[-1]:
                notes.add("Where the segments overlap, the later one counts", run)
        elif options.restarts == "stop":
            raise UsageError(
                f"the steps of {run} start over in {segment.files[0]}"
                + (f", after {run.files[-1]}" if len(files) > 1 else "")
                + ": tell separate runs apart with --pattern, --seed-column or --method-column, "
                "or give --restarts replace (keep the later) or append (the counter was reset)"
            )
        elif options.restarts == "append":
            notes.add("The step counter was reset, and the later steps were offset", run)
            steps = steps + run.steps[-1]
        else:
            notes.add("The steps start over, and the later data replaced the earlier", run)
        is_earlier = run.steps < steps[0]
        values = np.concatenate([run.values[is_earlier], segment.values])
        steps = np.concatenate([run.steps[is_earlier], steps])
        run = replace(run, steps=steps, values=values, files=files)
        run.last_row_step = segment.last_row_step
    return run
