"""Checks that runs measure one quantity, in one unit of steps, with one set of settings."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence

from replaykit.comparison.readers.column_names import (
    find_conventional,
    find_matches,
    is_setting_name,
    normalize_name,
    split_words,
)
from replaykit.comparison.readers.types import (
    LoggedRun,
    ReaderWarnings,
    format_names,
    group_runs,
)
from replaykit.core.numbers import parse_number
from replaykit.errors import UsageError, make_unknown_name_error

_GENERIC_METRICS = {"value", "y", "2"}
"""Names that do not say what was measured, and so conflict with none."""
_NON_SETTING_WORDS = re.compile(
    r"\b(host|hostname|machine|node|gpu|device|user|pid|id|name|job|path|dir|file|notes?|comments?"
    r"|remarks?|status|state|date|time|seconds|seed|score|return|reward|success|solved|loss|best"
    r"|final|std|done|terminated|truncated|ep(isode)? len(gth)?)\b"
)
"""Words in the names of bookkeeping and outcome columns."""


def parse_step_scales(assignments: Sequence[str]) -> dict[str, float]:
    """Parse the values of --step-scale, each `NAME=FACTOR`."""
    scales = {}
    for assignment in assignments:
        name, _, text = assignment.rpartition("=")
        factor = parse_number(text)
        if not name or factor is None or not 0 < factor < float("inf"):
            raise UsageError(f"--step-scale {assignment!r}: give NAME=FACTOR, as in frames=0.25")
        scales[name] = factor
    return scales


def unify_step_units(runs: Sequence[LoggedRun], scales: Mapping[str, float]) -> None:
    """Multiply steps by `scales`, and raise UsageError if a task's other steps differ in unit."""
    curves = [run for run in runs if run.has_curve]
    step_names = {run.step_name for run in curves}
    factors: dict[str, float] = {}
    for name, factor in scales.items():
        if not (matches := find_matches(name, step_names)):
            raise make_unknown_name_error("--step-scale column", name, step_names)
        factors |= dict.fromkeys(matches, factor)
    for task, group in group_runs(curves, lambda run: run.task).items():
        examples = {run.step_name: run for run in group if run.step_name not in factors}
        units = {unit: run for name, run in examples.items() if (unit := _get_step_unit(name))}
        if len(units) > 1:
            first, second, *_ = sorted(units.values(), key=lambda r: r is units.get("step"))
            raise UsageError(
                f"on {task}, {first.method!r} counts {first.step_name} and {second.method!r} "
                f"counts {second.step_name}: choose a common column with --step, or convert "
                f"with --step-scale '{first.step_name}=FACTOR'"
            )
    for run in curves:
        if (factor := factors.get(run.step_name, 1)) != 1:
            run.steps, run.step_name = run.steps * factor, f"{run.step_name} × {factor:g}"


def _get_step_unit(step_name: str) -> str | None:
    """Return what a column counts, or None if its name does not say."""
    name = normalize_name(step_name.rpartition("/")[2])
    if find_conventional([step_name], "iteration") or name == "row":
        return name.removesuffix("s").removesuffix("ation")
    if match := re.search(r"frame|step|interact", name):
        qualifier = "".join(re.findall(r"kilo|thousand|mega|million|grad|optim", name))
        return qualifier + match[0].replace("interact", "step")
    return None


def require_same_metric(
    runs: Sequence[LoggedRun], is_user_choice: bool, notes: ReaderWarnings
) -> None:
    """Raise UsageError if a task's methods differ in metric, unless the user named each."""
    scored = (run for run in runs if len(run.values))
    for task, group in group_runs(scored, lambda run: run.task).items():
        examples = {normalize_name(run.metric).removesuffix("s"): run for run in group}
        named = [run for name, run in examples.items() if name not in _GENERIC_METRICS]
        if len(named) > 1 and not is_user_choice:
            first, second, *_ = named
            raise UsageError(
                f"on {task}, {first.method!r} logs {first.metric} and {second.method!r} logs "
                f"{second.metric}: choose a common one with --metric, or give --metric for each "
                "if they measure the same"
            )
        if len(examples) > 1:
            names = sorted(run.metric for run in examples.values())
            notes.add("Methods differ in their metric's name", " and ".join(names))


def require_same_settings(runs: Sequence[LoggedRun]) -> None:
    """Raise UsageError if one method's runs on a task differ in a column that is a setting."""
    scored = (run for run in runs if len(run.values))
    for (method, task), arm in group_runs(scored, lambda run: (run.method, run.task)).items():
        for name in dict.fromkeys(name for run in arm for name in run.settings):
            cells = [run.settings.get(name) for run in arm]
            counts = Counter(_normalize_cell(cell) for cell in cells if cell is not None)
            if len(counts) > 1 and _is_setting(name, counts, arm):
                raise UsageError(
                    f"the runs of {method!r} on {task} differ in {name} "
                    f"({format_names(sorted(counts), 4)}): separate them with --method-column, "
                    f"once for the method and once for {name}, or pool them as seeds with "
                    f"--ignore-column '{name}'"
                )


def _normalize_cell(cell: str) -> str:
    number = parse_number(cell)
    number = parse_number(cell, ",") if number is None else number
    return cell if number is None else f"{number:.12g}"


def _is_setting(name: str, counts: Counter[str], arm: Sequence[LoggedRun]) -> bool:
    """Tell a setting from an outcome or an identifier, by its name or by its values."""
    if is_setting_name(name):
        return True
    if _NON_SETTING_WORDS.search(split_words(name)) or counts.total() < len(arm) or "nan" in counts:
        return False
    if find_conventional([name], "seed", "sample") or counts.keys() == {run.seed for run in arm}:
        return False
    if any(len(run.values) == 1 for run in arm):  # In a run's only row, any outcome is constant.
        return min(counts.values()) > 1
    return max(counts.values()) > 1 or all(map(_is_chosen_value, counts))


def _is_chosen_value(cell: str) -> bool:
    """Return whether `cell` is a word or a round number, unlike a measurement or an identifier."""
    if (number := parse_number(cell)) is None:
        return not re.search(r"\d", cell)
    return number == float(f"{number:.2g}") or math.frexp(number)[0] == 0.5
