"""Resolving a name, a file or an object to a study and its analysis."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from replaykit.core import registry
from replaykit.errors import UsageError
from replaykit.ranking.suite import list_suite_names, load_suite
from replaykit.report.analysis import Analysis
from replaykit.sweep.study import Study


def is_study_file(target: object) -> bool:
    """Whether `target` refers to a study file, rather than to a built-in study."""
    return isinstance(target, Path) or str(target).endswith(".py")


def find_study(namespace: Mapping[str, Any]) -> Study | None:
    """The `STUDY` of a file's `namespace`, or else its only Study."""
    studies = [value for value in namespace.values() if isinstance(value, Study)]
    study = namespace.get("STUDY", studies[0] if len(studies) == 1 else None)
    return study if isinstance(study, Study) else None


def load_study(target: str | Path | Study) -> tuple[Study, Analysis | None, str | None]:
    """The study, its analysis if it has one, and the figure if `target` names one."""
    if isinstance(target, Study):
        return target, None, None
    if is_study_file(target):
        namespace = vars(registry.load_file(Path(target)))
        if not (study := find_study(namespace)):
            raise UsageError(f"{target} must define STUDY = Study(...)")
        return study, namespace.get("ANALYSIS"), None
    if target in list_suite_names():
        return load_suite(target), None, None
    name, figure = registry.resolve_target(str(target))
    study = load_study(registry.DATA_ROOT / "studies" / f"{name}.py")[0]
    return study, registry.load_built_in_analysis(name), figure
