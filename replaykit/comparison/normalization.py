"""Each task's bounds, with which a score becomes (score − low) / (high − low)."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from replaykit.comparison.readers.column_names import find_conventional, normalize_name
from replaykit.comparison.readers.formats import get_format, parse_text, read_bytes, read_json
from replaykit.comparison.readers.types import ReaderWarnings
from replaykit.comparison.tasks import find_tasks
from replaykit.core.delimited import UnsupportedFileError
from replaykit.errors import UsageError, make_unknown_name_error
from replaykit.stats import Scores, mean_interval
from replaykit.stats.atari import get_game_name, load_published_scores

type Normalization = str | Path | Mapping[str, tuple[float, float]]
_BOUND_NAMES = [("low", "min", "random", "floor"), ("high", "max", "human", "expert", "ceiling")]


def compute_bounds(
    normalize: Normalization, scores: pd.DataFrame, decimal: str | None, notes: ReaderWarnings
) -> tuple[pd.DataFrame, str]:
    """Return `low` and `high`, indexed by the tasks of `scores`, and a description of them."""
    tasks = list(scores["task"].unique())
    remedy = "give --normalize a table in which each task's high is above its low"
    if normalize == "none":
        pairs, description = [(0.0, 1.0)] * len(tasks), "not normalised"
    elif normalize == "atari":
        games = list(map(get_game_name, tasks))
        pairs = load_published_scores().loc[games, ["random", "human"]].to_numpy()
        description = "normalised so that random play is 0 and human play is 1"
    elif normalize == "minmax":
        pairs = scores.groupby("task", sort=False)["score"].agg(["min", "max"]).to_numpy()
        description = "normalised so that each task's worst run is 0 and its best run is 1"
        remedy = "all its runs have one score, so leave it out with --task"
        notes.add("Normalised scores depend on the methods compared, and bounds count as exact")
    elif isinstance(normalize, str) and normalize.startswith("method:"):
        method = normalize.removeprefix("method:").strip()
        pairs = [(0.0, mean) for mean in _compute_reference_means(scores, method, tasks)]
        description = f"divided by the mean of {method}"
        notes.add("The baseline's means count as exact: intervals omit their error", method)
    else:
        if isinstance(normalize, Mapping):
            source, table = "the given bounds", normalize
        else:
            source, table = str(normalize), _read_bounds(Path(normalize), decimal, notes)
        pairs = [_get_task_bounds(table, task, source) for task in tasks]
        description = f"normalised by {source}"

    bounds = pd.DataFrame(pairs, pd.Index(tasks, name="task"), ["low", "high"], float)
    for task, low, high in bounds.itertuples():
        if not 0 < high - low < np.inf:
            raise UsageError(f"{task} cannot be normalised from {low:g} to {high:g}: {remedy}")
    return bounds, description


def _compute_reference_means(scores: pd.DataFrame, method: str, tasks: list[str]) -> list[float]:
    """Return the mean of `method` on each task. Only a clearly positive mean is a valid divisor."""
    if method not in set(scores["method"]):
        raise make_unknown_name_error("baseline method", method, set(scores["method"]))
    by_task, means = Scores.from_frame(scores[scores["method"] == method], "score"), []
    for task in tasks:
        mean, low, high = mean_interval(Scores({task: by_task[task]}))
        if mean <= 0 or (low <= 0 and by_task[task].min() <= 0):
            cause = "is not positive" if mean <= 0 else f"could be 0 [{low:.3g}, {high:.3g}]"
            raise UsageError(
                f"{task} cannot be normalised by {method!r}, whose mean {mean:.3g} {cause}: "
                "give --normalize minmax, or a file of bounds"
            )
        means.append(mean)
    return means


def _get_task_bounds(table: Mapping[str, Any], task: str, source: str) -> tuple[float, float]:
    if not (names := find_tasks(task, table)):
        raise UsageError(f"{source}: {make_unknown_name_error('task', task, table)}")
    if len(names) > 1:
        raise UsageError(f"{source}: {task} could be {' or '.join(names)}")
    try:
        low, high = np.array(table[names[0]], float).tolist()
    except TypeError, ValueError:
        raise UsageError(f"{source}: {names[0]} needs two numbers, [low, high]") from None
    return low, high


def _read_bounds(path: Path, decimal: str | None, notes: ReaderWarnings) -> Mapping[str, Any]:
    if not path.is_file() or get_format(path) not in ("text", "json"):
        raise UsageError(
            f"--normalize {str(path)!r}: give none, atari, minmax, method:NAME, "
            "or a CSV or JSON file"
        )
    try:
        if get_format(path) == "json":
            if isinstance(document := read_json(path, notes), dict):
                return document
            raise UnsupportedFileError("it must map each task to [low, high]")
        table = parse_text(read_bytes(path), str(path), notes)
    except UnsupportedFileError as reason:
        raise UsageError(f"{path}: {reason}") from None
    stems = {name: normalize_name(name).removesuffix("score") for name in table.columns}
    bound_columns = [[name for name in stems if stems[name] in names] for names in _BOUND_NAMES]
    task_columns = find_conventional(table.columns, "task")
    if any(len(matches) != 1 for matches in (task_columns, *bound_columns)):
        raise UsageError(f"{path} needs the columns task, low and high")
    low, high = table.parse_columns([matches[0] for matches in bound_columns], decimal).values()
    bounds: dict[str, tuple[float, float]] = {}
    for row, task in enumerate(table.get_labels(task_columns[0])):
        if task in bounds:
            raise UsageError(f"{table.locate_row(row)}: {task} is listed twice")
        bounds[task] = low[row], high[row]
    return bounds
