"""A study as data: the experiments to run at each scale."""

import itertools
import math
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from replaykit.core.code import Code
from replaykit.core.files import validate_name
from replaykit.core.jobs import RunSettings
from replaykit.core.settings import MAX_SEEDS
from replaykit.errors import UsageError, make_unknown_name_error
from replaykit.sweep.runs import RESERVED_COLUMNS, Run, create_runs

if TYPE_CHECKING:
    import pandas as pd

type FinalScoreRule = Callable[[pd.DataFrame], float]
MAX_RUNS = 1_000_000
"""Of one command. The largest built-in study has 57,456."""

type Changes = Mapping[str, Any] | RunSettings
"""Settings to change, by name, or complete settings that replace the base."""
type Axis = Sequence[Any] | Mapping[Any, Changes]
"""The values of the setting that the axis is named after, or label -> changes."""


@dataclass
class Experiment:
    """Every combination of a method, a point of the grid and a seed."""

    base: RunSettings
    methods: Mapping[str, Changes] = field(default_factory=dict)
    grid: Mapping[str, Axis] = field(default_factory=dict)
    """Each axis becomes a column of runs.csv. One called `task` names the tasks."""
    seeds: Sequence[int] = range(5)
    name: str = ""
    """The subdirectory of its results. One experiment of a scale may be unnamed."""
    figures: Sequence[str] = ()
    """The figures that read it."""
    where: Callable[[Mapping[str, Any]], bool] | None = None
    """A predicate on a combination's labels, which selects the combinations to run."""
    independent: bool = False
    """Give each combination a separate random stream. By default equal seeds share one."""
    overrides: Mapping[str, Any] = field(default_factory=dict)
    """The user's `--set` changes, applied last. A key `METHOD:NAME` changes only that method."""
    final_score: FinalScoreRule | None = None
    """Maps one run's rows of curves.csv to the `final_score` column of runs.csv."""
    final_score_table: str = "curves"
    """The table whose rows `final_score` receives, such as `episodes`."""

    def __post_init__(self) -> None:
        if self.name:
            validate_name("experiment", self.name)
        if not isinstance(self.base, RunSettings):
            raise UsageError(f"an experiment starts from settings such as DQN(), not {self.base!r}")
        self.seeds = validate_seeds(self.seeds)
        self.grid = {name: _validate_axis(name, axis) for name, axis in self.grid.items()}
        if not isinstance(self.methods, Mapping):
            raise UsageError(f"methods must map names to changes, not be {self.methods!r}")
        if not (self.final_score is None or callable(self.final_score)):
            raise UsageError(f"final_score must be a function of curves, not {self.final_score!r}")
        sizes = {name: len(axis) for name, axis in self._get_axes().items()}
        if (combination_count := math.prod(sizes.values())) > MAX_RUNS:
            factors = " × ".join(f"{size:,} of {name}" for name, size in sizes.items())
            raise UsageError(
                f"grid has {combination_count:,} combinations ({factors}), over the limit of "
                f"{MAX_RUNS:,} runs"
            )
        for name, axis in self.grid.items():
            _validate_distinct_labels(name, axis)
        for name, axis in self._get_labeled_axes().items():
            for label, changes in axis.items():
                if not isinstance(changes, Mapping | RunSettings):
                    raise UsageError(
                        f"the {name} {label!r} must be a dict of settings to change, "
                        f"such as {{'replay': {changes!r}}}"
                    )

    def has_setting(self, path: str) -> bool:
        """Whether the dotted name `path` starts with a setting of the base or of a method."""
        bases = [changes for changes in self.methods.values() if isinstance(changes, RunSettings)]
        return any(_get_root(path) in settings.fields for settings in [self.base, *bases])

    def apply_overrides(self, overrides: Mapping[str, Any], seeds: Sequence[int] | None) -> Self:
        """A copy with `overrides` and `seeds`. Overriding an axis leaves it that one value."""
        grid, setting_overrides = dict(self.grid), {}
        for name, value in overrides.items():
            method, path = split_override(name)
            if method is not None:
                if method in map(str, self.methods) and self.has_setting(path):
                    self._validate_not_varied(path, ignored_axis="method")
                    setting_overrides[name] = value
            elif isinstance(grid.get(name), Sequence):
                grid[name] = [value]
            elif axis := self._get_labeled_axes().get(name):
                labels = {str(label): label for label in axis}
                if str(value) not in labels:
                    raise make_unknown_name_error(name, str(value), labels)
                grid[name] = {labels[str(value)]: axis[labels[str(value)]]}
            elif self.has_setting(name):
                self._validate_not_varied(name)
                setting_overrides[name] = value
        methods = grid.pop("method", self.methods)
        assert isinstance(methods, Mapping)
        seeds = self.seeds if seeds is None else seeds
        setting_overrides = {**self.overrides, **setting_overrides}
        return replace(self, methods=methods, grid=grid, overrides=setting_overrides, seeds=seeds)

    def count_runs(self) -> int:
        """The number of runs, without creating them."""
        if self.where is None:
            return len(self.seeds) * math.prod(map(len, self._get_axes().values()))
        return len(self.seeds) * sum(1 for _ in self._iter_combinations())

    def create_runs(self) -> Iterator[Run]:
        """Create the runs, with the seeds of each combination consecutive."""
        combinations = list(self._iter_combinations())
        if not combinations:
            raise UsageError(f"no combination of {', '.join(self.grid)} is left to run")
        originals: dict[str, str] = {}
        code_by_settings: dict[str, list[Code]] = {}
        for labels, axis_changes in combinations:
            settings = self.base
            for changes in axis_changes:
                is_complete = isinstance(changes, RunSettings)
                settings = changes if is_complete else settings.replace(**changes)
            if self.overrides:
                original = repr(settings)
                settings = self._override_settings(settings, str(labels.get("method")))
                if originals.setdefault(repr(settings), original) != original:
                    names = ", ".join(self.overrides)
                    raise UsageError(f"setting {names} would make different arms the same")
            if code := settings.list_code():
                _validate_same_code(code, code_by_settings.setdefault(repr(settings), code), labels)
            if self.independent:
                settings = settings.replace(stream=zlib.crc32(repr(labels).encode()))
            default_labels = {"method": type(settings).__name__, "task": settings.get_task_name()}
            yield from create_runs(settings, self.seeds, default_labels | labels)

    def _override_settings(self, settings: RunSettings, method: str) -> RunSettings:
        """Apply the overrides for all methods, and then those that name `method`."""
        keys = {split_override(name): value for name, value in self.overrides.items()}
        for (target, path), value in sorted(keys.items(), key=lambda item: item[0][0] is not None):
            if target == method or (target is None and _get_root(path) in settings.fields):
                try:
                    settings = settings.replace(**{path: value})
                except UsageError as error:
                    if target is not None or len(self.methods) < 2 or "." not in path:
                        raise
                    hint = f"to change one method, write --set 'METHOD:{path}=VALUE'"
                    raise UsageError(f"{error} (in the method {method}); {hint}") from None
        return settings

    def _get_axes(self) -> Mapping[str, Axis]:
        return {"method": self.methods, **self.grid} if self.methods else self.grid

    def _get_labeled_axes(self) -> dict[str, Mapping[Any, Changes]]:
        return {name: axis for name, axis in self._get_axes().items() if isinstance(axis, Mapping)}

    def _validate_not_varied(self, setting: str, ignored_axis: str = "") -> None:
        """One value for a setting that distinguishes arms would make their labels false."""
        for name, axis in self._get_labeled_axes().items():
            varied = {key for arm in axis.values() if isinstance(arm, Mapping) for key in arm}
            if name != ignored_axis and any(f"{k}.".startswith(f"{setting}.") for k in varied):
                raise UsageError(
                    f"{setting} cannot be set, since {name} decides it: set {name} to one of "
                    f"{', '.join(map(str, axis))}"
                )

    def _iter_combinations(self) -> Iterator[tuple[dict[str, Any], list[Any]]]:
        """The labels of each combination, and the changes that each axis makes."""
        axes = self._get_axes()
        points = [
            axis.items() if isinstance(axis, Mapping) else [(v, {name: v}) for v in axis]
            for name, axis in axes.items()
        ]
        for combination in itertools.product(*points):
            labels = {name: label for name, (label, _) in zip(axes, combination, strict=True)}
            if self.where is None or self.where(labels):
                yield labels, [changes for _, changes in combination]


class Study:
    """`Study(name, experiment)`, or `Study(name, quick=[...], desk=[...], paper=[...])`."""

    def __init__(
        self,
        name: str,
        quick: Experiment | Iterable[Experiment] = (),
        *,
        desk: Experiment | Iterable[Experiment] = (),
        paper: Experiment | Iterable[Experiment] = (),
        title: str = "",
        deviations: Sequence[str] = (),
    ) -> None:
        self.name, self.title, self.deviations = validate_name("study", name), title, deviations
        self.scales: dict[str, list[Experiment]] = {}
        for scale, value in {"quick": quick, "desk": desk, "paper": paper}.items():
            if experiments := [value] if isinstance(value, Experiment) else list(value):
                if len({experiment.name for experiment in experiments}) < len(experiments):
                    raise UsageError(f"the {scale} experiments of {name} need distinct names")
                self.scales[scale] = experiments
        if not self.scales:
            raise UsageError(f"the study {name} has no experiment")

    def get_metadata(self) -> dict[str, Any]:
        """The study's entries of experiment.json."""
        return {"study": self.name, "deviations": self.deviations}

    def select_experiments(
        self,
        scale: str,
        figure: str | None = None,
        overrides: Mapping[str, Any] | None = None,
        seeds: Sequence[int] | None = None,
    ) -> list[Experiment]:
        """The experiments of `scale`, or only of `figure`, with `overrides` and `seeds`."""
        if scale not in self.scales:
            raise make_unknown_name_error(f"scale of {self.name}", scale, self.scales)
        selected = [e for e in self.scales[scale] if figure is None or figure in e.figures]
        if not selected:
            raise UsageError(f"{figure} has no experiment at the {scale} scale")
        axes = {axis for experiment in selected for axis in experiment._get_axes()}
        for name in overrides or {}:
            method, path = split_override(name)
            targets = [e for e in selected if method is None or method in map(str, e.methods)]
            if method is not None and not targets:
                methods = {str(label) for experiment in selected for label in experiment.methods}
                raise make_unknown_name_error("method", method, methods)
            if name not in axes and not any(e.has_setting(path) for e in targets):
                fields = {field for experiment in targets for field in experiment.base.fields}
                raise make_unknown_name_error("setting", path, fields if method else fields | axes)
        return [experiment.apply_overrides(overrides or {}, seeds) for experiment in selected]


def split_override(name: str) -> tuple[str | None, str]:
    """The method and the setting's path in `METHOD:PATH`, or None and `name` without a colon."""
    method, colon, path = name.rpartition(":")
    return (method.strip(), path.strip()) if colon else (None, name)


def validate_run_count(experiments: Sequence[Experiment]) -> None:
    """Raise UsageError if `experiments` together have more than MAX_RUNS runs."""
    if (run_count := sum(experiment.count_runs() for experiment in experiments)) > MAX_RUNS:
        seed_count = max(len(experiment.seeds) for experiment in experiments)
        raise UsageError(
            f"{seed_count:,} seeds make {run_count:,} runs, over the limit of {MAX_RUNS:,} for one "
            "command: give fewer seeds, or a smaller grid"
        )


def validate_seeds(seeds: Any) -> list[int]:
    """`seeds` as a list of at most MAX_SEEDS distinct non-negative integers."""
    is_sequence = isinstance(seeds, Sequence) or (isinstance(seeds, np.ndarray) and seeds.ndim)
    if is_sequence and len(seeds[MAX_SEEDS : MAX_SEEDS + 1]):  # len() of a range may overflow.
        raise UsageError(f"seeds has more values than the limit of {MAX_SEEDS:,}")
    array = np.asarray(seeds)
    is_integer_list = array.ndim == 1 and array.dtype.kind in "iu" and array.size
    if not is_integer_list or array.min() < 0 or len(set(array)) < len(array):
        raise UsageError(f"seeds must be a list of distinct integers from 0, not {seeds!r}")
    return array.tolist()


def _validate_axis(name: str, axis: Any) -> Axis:
    if name in (*RESERVED_COLUMNS, "score"):
        raise UsageError(f"the grid's axis {name!r} is also a column of runs.csv: rename it")
    axis = axis.tolist() if isinstance(axis, np.ndarray) else axis
    if isinstance(axis, str) or not isinstance(axis, Sequence | Mapping) or not axis:
        raise UsageError(f"the grid's {name!r} must be a list of values, not {axis!r}")
    return axis


def _validate_distinct_labels(name: str, axis: Axis) -> None:
    labels: dict[str | float, Any] = {}
    for label in axis:
        cell: str | float = str(label)
        with suppress(ValueError):
            cell = float(cell)  # runs.csv is read with numbers parsed, so "1.10" becomes 1.1.
        if cell in labels:
            raise UsageError(
                f"the grid's {name!r} has {labels[cell]!r} and {label!r}, which are equal in "
                "runs.csv: give them distinct labels"
            )
        labels[cell] = label


def _validate_same_code(code: list[Code], other: list[Code], labels: Mapping[str, Any]) -> None:
    """Two arms with equal settings, but distinct functions, were meant to differ."""
    for first, second in zip(code, other, strict=True):
        if first.original is not second.original and not isinstance(first.original, partial):
            raise UsageError(
                f"the arm {labels} and an earlier one both have `{first}`, so they are the same "
                "run. Bind a loop variable as in `lambda env, k=k: ...`, and give different "
                "classes different names"
            )


def _get_root(path: str) -> str:
    return path.partition(".")[0]
