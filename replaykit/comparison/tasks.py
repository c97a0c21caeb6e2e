"""Matching of task names between methods, and selection of the tasks to compare on."""

import re
from collections.abc import Collection, Sequence
from functools import cache

import pandas as pd

from replaykit.comparison.readers.types import LoggedRun, ReaderWarnings, format_names, group_runs
from replaykit.errors import UsageError, make_unknown_name_error
from replaykit.stats.atari import get_game_name


@cache
def get_task_key(task: str) -> str:
    """Return what all spellings of `task` have in common: for Atari, the game."""
    try:
        task = get_game_name(task)
    except UsageError:
        task = task.casefold()
    return re.sub(r"[\s_]|-(?!\d)", "", task)


def _get_variant(task: str) -> tuple[str, ...]:
    """Return the parts of an Atari id that change the protocol, such as NoFrameskip and v4."""
    parts = re.findall(r"[-_]ram|noframeskip|deterministic|-v\d+$", task.strip().lower())
    return tuple(part.strip("-_") for part in parts if part.strip("-_") not in get_task_key(task))


def find_tasks(name: str, tasks: Collection[str]) -> list[str]:
    """Return `name` if it is among `tasks`, else those that are spellings or variants of it."""
    if name in tasks:
        return [name]
    matches = [task for task in tasks if get_task_key(task) == get_task_key(name)]
    return [task for task in matches if _get_variant(task) == _get_variant(name)] or matches


def merge_tasks(runs: Sequence[LoggedRun], merges: Sequence[str], notes: ReaderWarnings) -> None:
    """Apply the values of --merge-tasks, each `NAME=OTHER[=OTHER...]`."""
    for merge in merges:
        tasks, names = {run.task for run in runs}, [name.strip() for name in merge.split("=")]
        if len(names) < 2:
            raise UsageError(f"--merge-tasks {merge!r}: give NAME=OTHER")
        for name in names[1:]:
            if name not in tasks:
                raise make_unknown_name_error("task", name, tasks)
        notes.add("Tasks were merged by --merge-tasks", " = ".join(names))
        for run in runs:
            run.task = names[0] if run.task in names else run.task


def unify_task_names(runs: Sequence[LoggedRun], notes: ReaderWarnings) -> None:
    """Give a task's spellings one name. Variants, and names used by one method, stay separate."""
    for game_runs in group_runs(runs, lambda run: get_task_key(run.task)).values():
        variants = {task: _get_variant(task) for task in {run.task for run in game_runs}}
        # A bare name such as Pong means the only variant that is named, unless that is RAM.
        if len(named := set(variants.values()) - {()}) == 1 and "ram" not in min(named):
            variants = dict.fromkeys(variants, ())
        for variant in set(variants.values()):
            group = [run for run in game_runs if variants[run.task] == variant]
            if len(spellings := sorted({run.task for run in group})) == 1:
                continue
            if len({(r.method, r.task) for r in group}) > len({r.method for r in group}):
                notes.add("Similar names count as separate tasks", " and ".join(spellings))
                continue
            notes.add("Spellings were taken as one task", " = ".join(spellings))
            for run in group:
                run.task = spellings[0]


def select_tasks(runs: list[LoggedRun], requested: Sequence[str]) -> list[LoggedRun]:
    """Return the `runs` on the `requested` tasks, or all if none is requested."""
    tasks, selected = {run.task for run in runs}, set()
    for name in requested:
        if not (matches := find_tasks(name, tasks)):
            raise make_unknown_name_error("task", name, tasks)
        selected.update(matches)
    return [run for run in runs if run.task in selected] if requested else runs


def find_shared_tasks(scores: pd.DataFrame, drop_others: bool, notes: ReaderWarnings) -> list[str]:
    """Return the tasks on which every method has a score. Others need `drop_others`."""
    counts = scores.groupby(["task", "method"])["score"].count().unstack(fill_value=0)
    for task in counts.index[~counts.any(axis=1)]:
        notes.add("No run has a score on these tasks, which were left out", task)
    counts = counts[counts.any(axis=1)]
    is_shared = counts.all(axis=1)
    if not is_shared.all() and not (drop_others and is_shared.any()):
        method = counts.astype(bool).sum().idxmin()
        missing_tasks = list(counts.index[counts[method] == 0])
        raise UsageError(_describe_missing_tasks(scores, method, missing_tasks, is_shared.any()))
    for task in counts.index[~is_shared]:
        notes.add("Not every method has a score on these tasks, which were left out", task)
    return list(counts.index[is_shared])


def _describe_missing_tasks(
    scores: pd.DataFrame, method: str, missing_tasks: list[str], has_shared_tasks: bool
) -> str:
    runs = scores[scores["method"] == method]
    if len(unscored := runs[runs["task"].isin(missing_tasks)]):
        tasks, reasons = unscored["task"].unique(), unscored["unscored_reason"].unique()
        return (
            f"none of the {len(unscored)} runs of {method!r} on {format_names(tasks, 5)} has a "
            f"score ({format_names(reasons)}): give --unscored worst, "
            "or choose with --method and --task"
        )
    remedy = "give --shared-tasks" if has_shared_tasks else "check --pattern or --method-column"
    for task in missing_tasks:
        if variants := find_tasks(task, list(runs["task"].unique())):
            remedy = f"if {variants[0]} is the same task give --merge-tasks '{task}={variants[0]}'"
    return (
        f"the methods' tasks differ, and {method!r} has no score on "
        f"{format_names(missing_tasks, 5)}: {remedy}, or choose with --task and --method"
    )
