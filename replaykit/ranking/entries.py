"""The methods that a user enters in a suite, from files, built-in names or a mapping."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from replaykit.core import registry
from replaykit.errors import UsageError, make_unknown_name_error
from replaykit.methods import method_named
from replaykit.ranking.suite import Methods, Suite
from replaykit.ranking.winners import Winner
from replaykit.replay.components import ReplayMethod
from replaykit.sweep.inventory import validate_same_classes
from replaykit.sweep.runs import Run
from replaykit.sweep.study import split_override

type MethodSource = str | Path | Mapping[str, Any]

PROTOCOL_SETTINGS = {
    *("env", "env_options", "wrappers", "steps", "episodes", "stream", "precision"),
    *("log_every", "eval_every", "eval_episodes", "eval_epsilon", "max_eval_steps"),
}
"""These define the tasks and the scores, so no method may change them."""
_REPLAY_SETTINGS = {"replay", "capacity"}


@dataclass
class Entries:
    """The arms of a ranking besides the stored baselines."""

    trained: dict[str, Mapping[str, Any]] = field(default_factory=dict)
    """Label -> changes, for the arms that have no stored runs."""
    changed_baselines: set[str] = field(default_factory=set)
    """Those of `trained` that are a baseline with other settings."""
    requested: list[str] = field(default_factory=list)
    """The labels of the user's trained methods, or else of the baselines that they equal."""
    notes: list[tuple[str, str]] = field(default_factory=list)
    """Notes for the report, each with its subject."""


def load_sources(sources: Sequence[MethodSource]) -> tuple[Methods, dict[str, Any]]:
    """The methods of `sources` by label, and the `SEARCH` spaces that their files define."""
    methods: dict[str, Mapping[str, Any]] = {}
    spaces: dict[str, Any] = {}
    for source in sources:
        if isinstance(source, Mapping):
            entries: Any = source
        elif str(source).endswith(".py"):
            namespace = vars(registry.load_file(Path(source)))
            entries, spaces = namespace.get("METHODS"), spaces | get_search_spaces(namespace)
            if not isinstance(entries, Mapping) or not entries:
                raise UsageError(f"{source} must define METHODS = {{'label': ReplayMethod(...)}}")
        else:
            entries = {str(source): str(source)}
        for label, method in entries.items():
            if str(label) in methods:
                raise UsageError(f"two methods have the label {label!r}: rename one")
            methods[str(label)] = _to_changes(str(label), method)
    if not methods:
        raise UsageError("give a file that defines METHODS, or the name of a replay method")
    return methods, spaces


def get_search_spaces(namespace: Mapping[str, Any]) -> dict[str, Any]:
    """The `SEARCH` of a file's `namespace`, if any."""
    if not isinstance(spaces := namespace.get("SEARCH", {}), Mapping):
        raise UsageError("SEARCH must be a dict such as {'label': {'setting': [1, 2, 3]}}")
    return dict(spaces)


def _to_changes(label: str, method: Any) -> Mapping[str, Any]:
    if isinstance(method, Mapping):
        return method
    if not isinstance(method, ReplayMethod | str):
        raise UsageError(
            f"the method {label!r} must be a ReplayMethod, a built-in method's name or a dict of "
            f"settings, not {method!r}. For a sampler, write ReplayMethod(sampler=...)"
        )
    return {"replay": method_named(method) if isinstance(method, str) else method}


def validate_protocol(label: str, paths: Sequence[str]) -> None:
    """Raise UsageError if one of the settings `paths` of the method `label` defines the suite."""
    for path in paths:
        if path.partition(".")[0] in PROTOCOL_SETTINGS:
            raise UsageError(f"{label} cannot change {path}, which is part of the suite's protocol")


def group_by_method(
    assignments: Mapping[str, Any], methods: Sequence[str], flag: str, placeholder: str
) -> defaultdict[str, dict[str, Any]]:
    """Method -> setting -> value, from `assignments` keyed `METHOD:NAME`.

    A key may omit the method if `methods` has only one. `flag` and `placeholder` word the error.
    """
    groups: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for key, value in assignments.items():
        method, path = split_override(key)
        if method is None and len(methods) != 1:
            example = f"METHOD:{key}={placeholder}"
            raise UsageError(f"{flag} {key} must name its method, as in '{example}'")
        groups[methods[0] if method is None else method][path] = value
    return groups


def resolve_entries(
    suite: Suite, methods: Methods, settings: Mapping[str, Any], winners: Mapping[str, Winner]
) -> Entries:
    """Apply `settings` and `winners` to the `methods` and baselines that they name."""
    overrides = group_by_method(settings, list(methods), "--set", "VALUE")
    known = {**suite.baselines, **methods}
    baseline_runs = [_create_first_run(suite, *item) for item in suite.baselines.items()]

    def find_equal_baseline(label: str, changes: Mapping[str, Any]) -> str | None:
        run = _create_first_run(suite, label, changes)
        for baseline_run in baseline_runs:
            if baseline_run.id == run.id:
                validate_same_classes(run, baseline_run)
                return baseline_run.labels["method"]
        return None

    entries = Entries()
    for original in dict.fromkeys([*methods, *winners, *overrides]):
        if original not in known:
            raise make_unknown_name_error("method", original, known)
        label, changes = original, dict(known[original])
        is_baseline = original not in methods or find_equal_baseline(label, changes)
        if winner := winners.get(original):
            label, changes = f"{original} (tuned)", changes | winner.settings
            entries.notes.append(("Tuned methods", f"{original} ({winner.describe()})"))
        label += "".join(f", {path}={value}" for path, value in overrides[original].items())
        changes |= overrides[original]
        validate_protocol(original, list(changes))
        if baseline := find_equal_baseline(label, changes):
            if label != baseline:
                entries.notes.append(("Equal to a stored baseline", f"{label} is {baseline}"))
            label = baseline
        elif label in suite.baselines or label in entries.trained:
            raise UsageError(f"{label!r} is the label of another method with other settings")
        else:
            entries.trained[label] = changes
            entries.changed_baselines |= {label} if is_baseline else set()
        if names := sorted({path.partition(".")[0] for path in changes} - _REPLAY_SETTINGS):
            subject = f"{label} ({', '.join(names)})"
            entries.notes.append(("These change the agent, and not only its replay", subject))
        if original in methods:
            entries.requested.append(label)
    # A study file often lists baselines beside its new methods, which are then the subject.
    new_labels = [label for label in entries.requested if label in entries.trained]
    entries.requested = list(dict.fromkeys(new_labels or entries.requested))
    tuning_note = "The other methods were not tuned" if winners else "No method was tuned"
    entries.notes.append((f"{tuning_note} with `replaykit tune`", ""))
    return entries


def _create_first_run(suite: Suite, label: str, changes: Mapping[str, Any]) -> Run:
    """Its id identifies the method's settings."""
    return next(replace(suite.experiment, methods={label: changes}, seeds=[0]).create_runs())
