"""Discovery and reading of the files under the given paths."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from replaykit.comparison.readers.episodes import merge_workers
from replaykit.comparison.readers.formats import get_format, read_file
from replaykit.comparison.readers.metric_files import find_run_directory, read_metric_files
from replaykit.comparison.readers.patterns import Pattern, get_origin
from replaykit.comparison.readers.run_extraction import extract_runs
from replaykit.comparison.readers.table import ColumnTable
from replaykit.comparison.readers.types import LoggedRun, ReaderOptions, ReaderWarnings
from replaykit.core.delimited import UnsupportedFileError
from replaykit.errors import UsageError

type Labels = frozenset[tuple[str, str]]
"""The roles and values that a pattern matched in a path."""

_SETTINGS_FILE = re.compile(
    r"(config|args|h?params|hyperparam(eter)?s|settings|variant|wandb-.*)\.json"
)


def find_files(paths: Iterable[Path]) -> list[Path]:
    """Return each file under `paths` once, in natural order. Hidden names are skipped."""
    files: dict[str, Path] = {}
    for path in sorted(paths):
        if not path.exists():
            raise UsageError(f"{path} does not exist")
        entries = _walk_directory(path, set()) if path.is_dir() else [(str(path.resolve()), path)]
        for real_path, file in entries:
            files.setdefault(real_path, file)
    return sorted(files.values(), key=get_natural_key)


def _walk_directory(directory: Path, visited: set[Path]) -> Iterator[tuple[str, Path]]:
    """Yield the real and the given path of each file. Symbolic links are followed once."""
    if (real_directory := directory.resolve()) in visited:
        return
    visited.add(real_directory)
    for path in sorted(directory.glob("[!.]*")):
        if path.info.is_dir():
            yield from _walk_directory(path, visited)
        else:
            is_link = path.info.is_symlink()
            yield str(path.resolve() if is_link else real_directory / path.name), path


def get_natural_key(name: object) -> tuple[list[str], str]:
    """Return a sort key that puts 2 before 10."""
    parts = re.split(r"(\d+)", str(name).casefold())
    return [part.zfill(20) if part.isdigit() else part for part in parts], str(name)


def read_files(
    paths: Sequence[Path], options: ReaderOptions, notes: ReaderWarnings
) -> list[LoggedRun]:
    """Return the run segments in `paths`. Files without any go to `notes.skipped_files`."""
    patterns = [Pattern(text) for text in options.patterns]
    segments: dict[Labels, list[LoggedRun]] = defaultdict(list)
    labeled_files: dict[Labels, str] = {}
    workers: dict[tuple[Path, Labels, str], list[ColumnTable]] = defaultdict(list)
    metric_files: dict[Path, list[Path]] = defaultdict(list)

    def add_runs(table: ColumnTable, labels: Labels, origin: Path, *sources: str) -> None:
        for segment in extract_runs(table, dict(labels), options, notes):
            segment.origin, segment.files = str(origin), sources or segment.files
            segments[labels].append(segment)

    for path in paths:
        absolute_path = Path(os.path.normpath(path.absolute()))
        if directory := find_run_directory(absolute_path):
            metric_files[directory].append(path)
            continue
        with _skip_unsupported([str(path)], notes):
            if not get_format(path) or not path.is_file():
                raise UnsupportedFileError("it is not CSV, text, JSON, NumPy or TensorBoard events")
            if _SETTINGS_FILE.fullmatch(path.name):
                raise UnsupportedFileError("it contains settings")
            labels = _match_patterns(absolute_path, origin := get_origin(absolute_path), patterns)
            labeled_files.setdefault(labels, str(path))
            for table in read_file(path, dict(labels), options, notes):
                if table.is_worker:
                    workers[absolute_path.parent, labels, str(table.default_labels)].append(table)
                else:
                    add_runs(table, labels, origin)
    for (directory, labels, _), tables in workers.items():
        with _skip_unsupported(sources := [table.source for table in tables], notes):
            add_runs(merge_workers(tables), labels, directory, *sources)
    for directory, files in metric_files.items():
        with _skip_unsupported(list(map(str, files)), notes):
            table = read_metric_files(directory, files, options, notes)
            labels = _match_patterns(Path(table.source).absolute(), directory, patterns)
            add_runs(table, labels, directory)
    return [*chain(*segments.values()), *_create_empty_runs(labeled_files, segments)]


def _create_empty_runs(
    labeled_files: Mapping[Labels, str], segments: Mapping[Labels, list[LoggedRun]]
) -> Iterator[LoggedRun]:
    """Yield a run without points for each file that gave none, unlike those of its other seeds."""

    def mask_seed(labels: Labels) -> Labels:
        return frozenset((r, re.sub(r"\d+", "0", x) if r == "seed" else x) for r, x in labels)

    examples = {mask_seed(labels): runs[0] for labels, runs in segments.items()}
    for labels, file in labeled_files.items():
        if labels not in segments and (example := examples.get(mask_seed(labels))):
            run = replace(example, seed=dict(labels)["seed"], steps=np.empty(0), values=np.empty(0))
            yield replace(run, files=(file,), status="its file has no scores")


@contextmanager
def _skip_unsupported(sources: list[str], notes: ReaderWarnings) -> Iterator[None]:
    try:
        yield
    except UnsupportedFileError as reason:
        notes.skipped_files |= dict.fromkeys(sources, str(reason))
    except MemoryError:
        raise UsageError(f"{sources[0]} does not fit in memory: split it") from None


def _match_patterns(path: Path, origin: Path, patterns: Sequence[Pattern]) -> Labels:
    for pattern in patterns:
        if (labels := pattern.match_path(path, origin)) is not None:
            return frozenset(labels.items())
    if patterns:
        raise UnsupportedFileError("it does not match --pattern")
    return frozenset()
