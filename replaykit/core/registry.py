"""The built-in studies and analyses, and the loading of a study from its file."""

import importlib
import pkgutil
import sys
import zlib
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from replaykit.errors import UsageError, make_unknown_name_error

_PACKAGE = Path(__file__).parents[1]
DATA_ROOT = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent
"""The parent of studies/, analysis/ and results/: inside an installed wheel, or the checkout."""

SCALES = ("quick", "desk", "paper")


def collect_module_tables(package: str, table: str) -> dict[str, Any]:
    """The union of the dicts named `table` in the modules of `package`."""
    entries: dict[str, Any] = {}
    for module in pkgutil.iter_modules(sys.modules[package].__path__, f"{package}."):
        entries |= getattr(importlib.import_module(module.name), table, {})
    return entries


def list_study_names() -> list[str]:
    """The names of the built-in studies, sorted."""
    return sorted(path.stem for path in (DATA_ROOT / "studies").glob("*.py"))


def load_built_in_analysis(study: str) -> Any:
    """The `ANALYSIS` of the package analysis/<study>/.

    analysis/ is imported as a namespace package with a private name. Putting its parent on
    `sys.path` instead would shadow a user's modules named `analysis` or `studies`.
    """
    directory = DATA_ROOT / "analysis"
    package = _make_module_name("analysis", directory)
    if package not in sys.modules:
        spec = ModuleSpec(package, loader=None)
        spec.submodule_search_locations = [str(directory)]
        sys.modules[package] = module_from_spec(spec)
    return importlib.import_module(f"{package}.{study}").ANALYSIS


def resolve_target(target: str) -> tuple[str, str | None]:
    """The built-in study that `target` names or is a figure of, and that figure or None."""
    studies = list_study_names()
    study = target.partition("-")[0]
    if target in studies:
        return target, None
    if study in studies and target in load_built_in_analysis(study).figures:
        return study, target
    figures = [figure for name in studies for figure in load_built_in_analysis(name).figures]
    raise make_unknown_name_error("study or figure", target, studies + figures)


def load_file(path: Path) -> ModuleType:
    """Execute the Python file `path` as a module, whose classes are pickled by value."""
    path = path.resolve()
    if not path.is_file():
        raise UsageError(f"there is no file {path}")
    name = _make_module_name("file", path)
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    if not path.is_relative_to(DATA_ROOT / "studies") and str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # A user's file may import its sibling modules.
    cloudpickle.register_pickle_by_value(module)
    # Not through importlib, whose bytecode cache misses an edit made within the same second.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def _make_module_name(kind: str, path: Path) -> str:
    return f"replaykit_{kind}_{zlib.crc32(bytes(path)):08x}"
