"""Resolving import statements to files and installed versions, without importing anything."""

import ast
import importlib.metadata
import importlib.util
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import NamedTuple

from replaykit.core.registry import DATA_ROOT

_LIBRARY_ROOT = Path(__file__).parents[2]
_INSTALL_ROOTS = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]


class Import(NamedTuple):
    """`from <level dots><module> import <name>`, or `import <module>` if `name` is empty."""

    module: str
    name: str = ""
    level: int = 0


def list_imports(statements: Iterable[ast.stmt], loaders: Iterable[str]) -> Iterator[Import]:
    """The imports in `statements`, with calls of the functions `loaders` on a literal name."""
    for node in (node for statement in statements for node in ast.walk(statement)):
        match node:
            case ast.Import(names=aliases):
                yield from (Import(alias.name) for alias in aliases)
            case ast.ImportFrom(module=module, names=aliases, level=level):
                yield from (Import(module or "", alias.name, level) for alias in aliases)
            case ast.Call(
                func=ast.Name(id=function) | ast.Attribute(attr=function),
                args=[ast.Constant(value=str(module)), *_],
            ) if function in loaders:
                yield Import(module)


def find_library_file(module: str) -> Path | None:
    """The file of a module or package of replaykit."""
    path = _LIBRARY_ROOT.joinpath(*module.split("."))
    return next(filter(Path.is_file, (path / "__init__.py", path.with_suffix(".py"))), None)


def find_imported_files(statement: Import, importer: Path) -> list[Path]:
    """The files that `statement` in the file `importer` runs: each package's, then the module's."""
    names = [name for name in (*statement.module.split("."), statement.name) if name]
    if statement.level:
        package = importer.resolve().parents[statement.level - 1]
        files = _find_submodule_files([package], names)
        return files or list(package.glob("__init__.py"))
    with suppress(ValueError):  # Raised for a module that was created without a spec.
        if spec := importlib.util.find_spec(names[0]):
            files = [Path(spec.origin)] if spec.origin and spec.has_location else []
            locations = map(Path, spec.submodule_search_locations or ())
            return files + _find_submodule_files(list(locations), names[1:])
    return _find_submodule_files([importer.parent], names)


def _find_submodule_files(directories: list[Path], names: list[str]) -> list[Path]:
    files: list[Path] = []
    for name in names:
        suffixes = ("/__init__.py", *EXTENSION_SUFFIXES, ".py")
        paths = (directory / (name + suffix) for directory in directories for suffix in suffixes)
        if path := next(filter(Path.is_file, paths), None):
            files.append(path)
        directories = [directory / name for directory in directories]
    return files


def is_installed(path: Path) -> bool:
    """Whether `path` is part of the standard library or of an installed package."""
    if path.is_relative_to(DATA_ROOT / "studies"):  # A wheel must agree with a checkout.
        return False
    has_package_directory = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return has_package_directory or any(map(path.is_relative_to, _INSTALL_ROOTS))


def find_package_version(package: str) -> str | None:
    """The version of the distribution that provides the top-level module `package`.

    A build tag such as `+cpu` is dropped, so that nodes with and without a GPU agree.
    """
    with suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.version(package).partition("+")[0]
    # This reads every distribution's metadata, so it is only for names that differ.
    distributions = importlib.metadata.packages_distributions().get(package)
    return importlib.metadata.version(distributions[0]).partition("+")[0] if distributions else None
