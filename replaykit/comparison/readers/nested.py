"""Reader of nested mappings and arrays, whose levels are methods, tasks, runs or steps."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from replaykit.comparison.readers.column_names import (
    find_conventional,
    find_metrics,
    is_conventional,
    normalize_name,
)
from replaykit.comparison.readers.records import (
    is_record_list,
    is_sequence,
    parse_scores,
    read_records,
)
from replaykit.comparison.readers.step_column import find_step_names
from replaykit.comparison.readers.table import ColumnTable
from replaykit.comparison.readers.types import ReaderOptions, ReaderWarnings
from replaykit.core.delimited import TEXT_DTYPE, UnsupportedFileError, concatenate_columns
from replaykit.errors import UsageError

type Leaf = tuple[tuple[Any, ...], dict[str, np.ndarray]]
"""The keys and indices that lead to some scores, and their columns."""

_AXIS_COLUMNS = {"run": "seed", "step": "checkpoint"}
_RUN_KEY = re.compile(r"(?i)\d+|(seed|run|trial)([\W_]?\d+|[\W_][a-z])")
_SECTION_KEY = re.compile(r"(?i)eval(uation)?|train(ing)?|test|rollout")


def read_structure(
    data: Any,
    source: str,
    path_roles: Collection[str],
    options: ReaderOptions,
    notes: ReaderWarnings,
) -> list[ColumnTable]:
    """Return the tables in parsed JSON or NumPy data. The file's path fills `path_roles`."""
    if isinstance(data, Mapping) and (
        _is_record(data, options)
        or any(is_conventional(str(k)) and not isinstance(x, Mapping) for k, x in data.items())
    ):
        data = [data]
    if is_record_list(data):
        return read_records(data, source, options)

    leaves = list(_find_leaves(data, (), source, options, notes))
    forms = {
        "".join(_classify_level(key, depth) for depth, key in enumerate(path)) for path, _ in leaves
    }
    if len(forms) > 1:  # Only some keys of a level look like runs.
        forms = {"".join("ik"[isinstance(key, str)] for key in path) for path, _ in leaves}
    if len(forms) != 1 or not (isinstance(data, Mapping) or (is_sequence(data) and len(data))):
        raise UnsupportedFileError("it is not an array or a mapping of scores")
    axes = _resolve_axes(forms.pop(), source, path_roles, options)
    if not options.axes and axes not in ((), ("task", "run")):
        notes.add(f"Levels were read as {', '.join(axes)} (--axes sets them)", source)
    return [_concatenate_leaves(leaves, axes, source)]


def _is_record(node: Mapping[Any, Any], options: ReaderOptions) -> bool:
    """Return whether the keys of `node` name metrics and steps, and not methods, tasks or runs."""
    keys = list(map(str, node))
    sections = [metric.partition("/")[0] for metric in options.metrics]
    if find_metrics([*options.metrics, *(name for name in sections if "*" not in name)], keys):
        return True
    if find_conventional(keys, "metric", "value", "step"):
        return True
    # Each section, or each metric with its `values`, may have its own steps.
    children = [list(map(str, x)) if isinstance(x, Mapping) else [] for x in node.values()]
    if any(
        _SECTION_KEY.fullmatch(k) and find_step_names(x)
        for k, x in zip(keys, children, strict=True)
    ):
        return True
    has_series = bool(children) and all(find_conventional(names, "value") for names in children)
    return has_series and not (options.axes or any(map(_RUN_KEY.fullmatch, keys)))


def _is_named_level(node: Mapping[Any, Any], depth: int, options: ReaderOptions) -> bool:
    """Return whether --axes names this level, which makes even the key `reward` a label."""
    is_curve = options.metrics or find_step_names(list(map(str, node)))
    return depth < len(options.axes) and not is_curve


def _find_leaves(
    node: Any, path: tuple[Any, ...], source: str, options: ReaderOptions, notes: ReaderWarnings
) -> Iterator[Leaf]:
    if isinstance(node, Mapping):
        if checkpoints := _find_checkpoints(node):
            for key in node.keys() - checkpoints.keys():
                notes.add("Entries beside a run's checkpoints were left out", key)
            yield path, read_records([*checkpoints.values()], source, options, True)[0].columns
        elif _is_record(node, options) and not _is_named_level(node, len(path), options):
            yield path, read_records([node], source, options)[0].columns
        else:
            for key, child in node.items():
                yield from _find_leaves(child, (*path, str(key)), source, options, notes)
    elif is_record_list(node):
        for index, table in enumerate(read_records(node, source, options)):
            yield (*path, index), table.columns
    elif is_sequence(node) and len(node) and is_sequence(node[0]):
        for index, child in enumerate(node):
            yield from _find_leaves(child, (*path, index), source, options, notes)
    else:
        scores = parse_scores(node, ", ".join([source, *map(str, path)]))
        indices = [np.arange(scores.size)] if scores.ndim else []
        # Bare numbers do not say what they measure, but --metric score selects them.
        yield (*path, *indices), {"score" if options.metrics else "value": scores.ravel()}


def _find_checkpoints(node: Mapping[Any, Any]) -> dict[Any, Mapping[str, Any]]:
    """Return the children under keys such as `step_3`. A key's number is the default step."""
    checkpoints = {}
    for key, child in node.items():
        match = isinstance(child, Mapping) and re.fullmatch(r"(\D+)(\d+)", normalize_name(str(key)))
        if match and find_step_names([match[1]]):
            step_names = find_step_names(list(map(str, child)))
            default_step = child[step_names[0]] if step_names else int(match[2])
            has_step = find_conventional(step_names, "step")
            name = "step" if step_names else match[1]
            checkpoints[key] = child if has_step else {name: default_step, **child}
    return checkpoints


def _classify_level(key: Any, depth: int) -> str:
    """Return `i` for an index or a run's key, and else `k`. Top-level numbers are names."""
    is_name = isinstance(key, str) and (
        not _RUN_KEY.fullmatch(key) or (key.isdigit() and not depth)
    )
    return "k" if is_name else "i"


def _resolve_axes(
    form: str, source: str, path_roles: Collection[str], options: ReaderOptions
) -> Sequence[str]:
    """Return the axis of each level of `form`, a string of `_classify_level` letters."""
    if len(options.axes) == len(form):
        return options.axes
    outer = "method" if "task" in path_roles else "task"
    defaults: dict[str, tuple[str, ...]] = {"": (), "k": (outer,), "ki": (outer, "run")}
    defaults |= {"kki": ("method", "task", "run"), "kkki": ("suite", "task", "method", "run")}
    # Without a task in the path, a matrix could be either runs × tasks or runs × steps.
    if "seed" in path_roles:
        defaults |= {"i": ("step",)}
    elif "task" in path_roles:
        defaults |= {"i": ("run",), "ii": ("run", "step")}
    if form not in defaults or (options.axes and "k" not in form):
        raise UsageError(
            f"{source}: name each level of its scores with --axes ({len(form)} of suite, method, "
            "task, run and step), as in --axes run,task"
        )
    return defaults[form]


def _concatenate_leaves(leaves: list[Leaf], axes: Sequence[str], source: str) -> ColumnTable:
    """Return the union of the leaves' columns, and a column for each axis."""
    tables, has_seeds = [], any(find_conventional(columns, "seed") for _, columns in leaves)
    for path, columns in leaves:
        table = dict(columns)
        for axis, key in zip(axes, path, strict=True):
            if axis != "run" or not has_seeds:  # The records' own seeds replace their indices.
                is_name = isinstance(key, str)
                level = np.array(key, TEXT_DTYPE) if is_name else np.add(key, float(axis == "step"))
                table[_AXIS_COLUMNS.get(axis, axis)] = level
        tables += [table] if columns else []
    columns = concatenate_columns(tables)
    if len(set((suites := columns.pop("suite", np.empty(0))).tolist())) > 1:
        columns["task"] = suites.astype(TEXT_DTYPE) + "/" + columns.get("task", "")
    return ColumnTable(source, columns)
