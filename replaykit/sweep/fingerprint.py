"""Fingerprints of the code that a run depends on, which detect stale runs.

Only what can change a result counts. Comments, docstrings and formatting do not, nor modules
that the run never imports, nor the parts of a study file that its classes never name.
"""

import ast
import inspect
import json
import linecache
import sys
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import Any

from replaykit.core.settings import Settings, serialize_settings
from replaykit.errors import UsageError
from replaykit.sweep.imports import (
    Import,
    find_imported_files,
    find_library_file,
    find_package_version,
    is_installed,
    list_imports,
)
from replaykit.sweep.runs import compute_digest
from replaykit.sweep.syntax import (
    get_alias_name,
    parse_source,
    select_definition,
    select_side_effect_imports,
)

type Fingerprint = dict[str, str]
"""Source -> digest. A source is a module of replaykit, `package:<name>` for an installed
package, `<path>::` for another file, `<path>::<name>` for one definition in it, or `<fact>::`."""

PACKAGE_PREFIX = "package:"

_IGNORED_MODULES = tuple(
    f"replaykit.{name}."
    for name in (
        *("api", "cli", "comparison", "plots", "report", "sweep"),
        *("errors", "core.files", "core.registry", "core.tables"),
    )
)
"""Prefixes of the modules that cannot affect a run's result."""
_TRACKED_PACKAGES = {"torch", "gymnasium", "mujoco", "ale_py", "dm_control", "crafter"}
"""Of the packages that replaykit imports, those whose version counts."""
_UNTRACKED_PACKAGES = {"numpy", "numba", "scipy", "pandas", "matplotlib", "pydantic"}
"""Any other package that a user's code imports may be a simulator, so its version counts."""
_UNREADABLE = f"unreadable-{uuid.uuid4().hex}"
"""Code without source cannot be compared, so it matches only within this process."""


class Sources:
    """Reads each file once. Create a new instance to see later edits."""

    def __init__(self) -> None:
        linecache.checkcache()
        self._trees: dict[str, ast.Module | None] = {}
        self._dependencies: dict[str, list[str]] = {}
        self._digests: dict[str, str | None] = {}
        self._fingerprints: dict[tuple[Any, ...], Fingerprint] = {}

    def compute_fingerprint(self, dependencies: Iterable[Any]) -> Fingerprint:
        """The fingerprint of `RunSettings.get_code_dependencies()` and all that they import."""
        key = tuple(dependencies)
        if key not in self._fingerprints:
            stack = [source for item in key for source in _list_sources(item)]
            sources: set[str] = set()
            while stack:
                source = stack.pop()
                if source not in sources and not f"{source}.".startswith(_IGNORED_MODULES):
                    sources.add(source)
                    stack += self._list_dependencies(source)
            self._fingerprints[key] = {
                source: self._compute_digest(source) or _UNREADABLE
                for source in sorted(sources)
                if not source.startswith(PACKAGE_PREFIX) or self._compute_digest(source)
            } | {
                f"{name}::": compute_digest(text)
                for item in key
                for name, text in _list_facts(item)
            }
        return self._fingerprints[key]

    def list_changed(self, recorded: Mapping[str, str]) -> list[str]:
        """The sources of the fingerprint `recorded` that differ now. No code is imported or run.

        A user's file or a package that this machine does not have is not reported.
        """
        return [
            source
            for source, digest in recorded.items()
            if (current := self._compute_digest(source)) != digest
            and (current or source.startswith("replaykit."))
        ]

    def _compute_digest(self, source: str) -> str | None:
        if source not in self._digests:
            digest = None
            path = Path(source.partition("::")[0])
            if source.startswith(PACKAGE_PREFIX):
                package = source.removeprefix(PACKAGE_PREFIX)
                digest = (version := find_package_version(package)) and f"{package} {version}"
            elif _is_compiled(source):
                digest = compute_digest(path.read_bytes().hex()) if path.is_file() else None
            elif self._parse(source) is not None:
                digest = compute_digest("\n".join(map(ast.unparse, self._select(source))))
            self._digests[source] = digest
        return self._digests[source]

    def _parse(self, source: str) -> ast.Module | None:
        if source.startswith(PACKAGE_PREFIX) or _is_compiled(source):
            return None
        path = source.partition("::")[0] if "::" in source else str(find_library_file(source) or "")
        if path not in self._trees:
            text = "".join(linecache.getlines(path))  # linecache also has a notebook's cells.
            is_empty_file = Path(path).is_file() and not Path(path).read_bytes()
            self._trees[path] = parse_source(text) if text or is_empty_file else None
        return self._trees[path]

    def _select(self, source: str) -> list[ast.stmt]:
        if (tree := self._parse(source)) is None:
            return []
        name = source.partition("::")[2]
        return select_definition(tree, name) if name else tree.body

    def _list_dependencies(self, source: str) -> list[str]:
        if source not in self._dependencies:
            resolve = (
                self._resolve_user_imports if "::" in source else self._resolve_library_imports
            )
            self._dependencies[source] = list(resolve(source))
        return self._dependencies[source]

    def _resolve_library_imports(self, source: str) -> Iterator[str]:
        if source == f"{PACKAGE_PREFIX}dm_control":
            yield f"{PACKAGE_PREFIX}mujoco"
        for statement in list_imports(self._select(source), ["import_optional"]):
            package = statement.module.partition(".")[0]
            if package == "replaykit":
                yield from self._resolve_library_name(statement)
            elif package in _TRACKED_PACKAGES:
                yield PACKAGE_PREFIX + package

    def _resolve_user_imports(self, source: str) -> Iterator[str]:
        if (tree := self._parse(source)) is None:
            return
        importer = Path(source.partition("::")[0])
        statements = set(list_imports(self._select(source), ["import_module", "__import__"]))
        for statement in statements.union(list_imports(select_side_effect_imports(tree), ())):
            if statement.module.partition(".")[0] == "replaykit" and not statement.level:
                if statement in statements:
                    yield from self._resolve_library_name(statement)
                continue
            files = find_imported_files(statement, importer)
            yield from (f"{path}::" for path in files if not is_installed(path))
            if statement in statements and any(map(is_installed, files)):
                yield from _list_packages(statement.module)

    def _resolve_library_name(self, statement: Import) -> Iterator[str]:
        """The module that defines an imported name, rather than a package that re-exports it."""
        module, name = statement.module, statement.name
        if name and find_library_file(f"{module}.{name}"):
            yield f"{module}.{name}"
        elif module != "replaykit" and (path := find_library_file(module)):
            for node in self._select(module) if path.name == "__init__.py" else ():
                if isinstance(node, ast.ImportFrom) and node.module:
                    for alias in node.names:
                        if get_alias_name(alias) == name:
                            yield from self._resolve_library_name(Import(node.module, alias.name))
                            return
            yield module


def describe_change(source: str) -> str:
    """Why a run is stale, given a source of its fingerprint that differs."""
    if source.startswith(PACKAGE_PREFIX):
        return f"the version of {source.removeprefix(PACKAGE_PREFIX)} has changed"
    return f"{source.strip(':')} has changed"


def _is_compiled(source: str) -> bool:
    return "::" in source and source.partition("::")[0].endswith(tuple(EXTENSION_SUFFIXES))


def _list_facts(item: Any) -> Iterator[tuple[str, str]]:
    """(name, text) of what source code does not show: computed defaults and closure variables."""
    if isinstance(item, tuple):
        yield item
        return
    if isinstance(item, type) and issubclass(item, Settings):
        defaults = {}
        for name in item.fields:
            with suppress(UsageError):  # Such a default is refused if a run uses it.
                defaults[name] = serialize_settings(getattr(item, name, None))
        yield f"a default of {item.__name__}", json.dumps(defaults, sort_keys=True)
    for function in filter(inspect.isfunction, [item, *getattr(item, "__dict__", {}).values()]):
        for name, value in inspect.getclosurevars(function).nonlocals.items():
            if isinstance(value, int | float | str):
                yield f"{name} in {function.__qualname__}", f"{name}={value!r}"


def _list_sources(item: Any) -> Iterator[str]:
    """The sources of a module name, a function, or a class and its bases."""
    for part in () if isinstance(item, tuple) else getattr(item, "__mro__", [item]):
        module = part if isinstance(part, str) else getattr(part, "__module__", None) or ""
        if module.startswith("replaykit."):
            yield module
        elif (path := _find_defining_file(part, module)) and not is_installed(path):
            yield f"{path}::{'' if isinstance(part, str) else getattr(part, '__name__', '')}"
        elif path:
            yield from _list_packages(module)


def _list_packages(module: str) -> Iterator[str]:
    """The sources of an installed module: its package, and a simulator that it is named after."""
    package, *submodules = module.split(".")
    if package not in sys.stdlib_module_names | _UNTRACKED_PACKAGES:
        yield PACKAGE_PREFIX + package
    yield from (PACKAGE_PREFIX + name for name in submodules if name in ("mujoco", "box2d"))


def _find_defining_file(item: Any, module: str) -> Path | None:
    if path := getattr(sys.modules.get(module), "__file__", None):
        return Path(path)
    # A notebook's module has no file, but each function records its cell.
    functions = [item, *vars(item).values()] if module == "__main__" else []
    files = [f.__code__.co_filename for f in functions if inspect.isfunction(f)]
    return Path(files[0]) if files else None
