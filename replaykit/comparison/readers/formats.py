"""Dispatch of a file to its reader, with limits on its size."""

import gzip
import io
import json
import re
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from replaykit.comparison.readers.column_names import is_conventional
from replaykit.comparison.readers.episodes import convert_monitor
from replaykit.comparison.readers.events import read_events
from replaykit.comparison.readers.nested import read_structure
from replaykit.comparison.readers.table import ColumnTable
from replaykit.comparison.readers.types import ReaderOptions, ReaderWarnings
from replaykit.core.delimited import UnsupportedFileError, read_delimited
from replaykit.errors import UsageError

MAX_FILE_BYTES = 2**30
"""Before and after decompression. Event files are streamed, and have no limit."""
MAX_COMPRESSED_VALUES = 25_000_000
"""Parsed text takes tens of bytes per value, so a small gzip file could exhaust memory."""

_TRUNCATED_LINE_NOTE = "The last line is truncated, and was skipped"
_NON_SPACE = re.compile(r"\S")
_FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".txt", ".dat"), "text"),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "json"),
    **dict.fromkeys((".npy", ".npz"), "arrays"),
}


def get_format(path: Path) -> str | None:
    """Return `text`, `json`, `arrays` or `events`, from the file name."""
    if "tfevents" in path.name:
        return "events"
    return _FORMATS.get("." + path.name.lower().removesuffix(".gz").rpartition(".")[2])


def read_file(
    path: Path, path_roles: Collection[str], options: ReaderOptions, notes: ReaderWarnings
) -> list[ColumnTable]:
    """Return the tables in a file, whose path fills `path_roles`."""
    match get_format(path):
        case "events":
            return [read_events(path, options, notes)]
        case "json":
            return read_structure(read_json(path, notes), str(path), path_roles, options, notes)
        case "arrays":
            arrays = _read_arrays(path)
            if isinstance(arrays, dict) and {"timesteps", "results"} <= arrays.keys():
                return [_average_evaluations(arrays, str(path))]
            return read_structure(arrays, str(path), path_roles, options, notes)
    table = parse_text(data := read_bytes(path), str(path), notes)
    return [convert_monitor(table, data, options.decimal, notes)]


def parse_text(data: bytes, source: str, notes: ReaderWarnings) -> ColumnTable:
    """Parse delimited text. Two headerless columns are the step and the score."""
    text = read_delimited(data, source, is_conventional)
    table = ColumnTable(source, text.columns, text.line_numbers, text.default_decimal_separator)
    if text.truncated_line:
        notes.add(_TRUNCATED_LINE_NOTE, f"{source}, line {text.truncated_line}")
    elif not data.endswith((b"\n", b"\r")):
        notes.add("The last line has no line ending, and was read as complete", source)
    if not len(table):
        raise UnsupportedFileError("it has a header and no rows")
    if list(table.columns) == ["1", "2"]:
        table.default_step, table.default_metric = table.columns
    return table


def read_json(path: Path, notes: ReaderWarnings) -> Any:
    """Return a file's JSON document, or the list of its documents if it has several."""
    # Loggers also write JSON Lines to files named .json, so the suffix does not decide.
    decoder, documents, end = json.JSONDecoder(), [], 0
    try:
        text = read_bytes(path).decode("utf-8-sig")
        while start := _NON_SPACE.search(text, end):
            document, end = decoder.raw_decode(text, start.start())
            documents.append(document)
    except json.JSONDecodeError as error:
        remainder = text[end:].lstrip()
        # In JSON Lines, the decoder may run past the end of the damaged line.
        line = text.count("\n", 0, -len(remainder)) + 1 if documents else error.lineno
        if not documents or re.search(r"[\r\n]", remainder):
            raise UsageError(f"{path}, line {line}: not JSON: {error.msg}") from None
        notes.add(_TRUNCATED_LINE_NOTE, f"{path}, line {line}")
        return documents
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply") from None
    if not documents:
        raise UnsupportedFileError("it is empty")
    return documents if len(documents) > 1 else documents[0]


def read_bytes(path: Path) -> bytes:
    """Return a file's contents, decompressed if its suffix is .gz."""
    _check_size(path, path.stat().st_size)
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    contents, value_count, is_text = io.BytesIO(), 0, get_format(path) != "arrays"
    try:
        with gzip.open(path) as file:
            while block := file.read(2**22):
                contents.write(block)
                _check_size(path, contents.tell())
                value_count += _count_values(block) if is_text else 0
                if value_count > MAX_COMPRESSED_VALUES:
                    raise UsageError(
                        f"{path} expands to more than {MAX_COMPRESSED_VALUES:,} values: "
                        "split it, or decompress it if this machine has the memory"
                    )
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UsageError(f"{path} cannot be decompressed: {error}") from None
    return contents.getvalue()


def _count_values(text: bytes) -> int:
    """Return about how many values `text` has, whether delimiters or whitespace separate them."""
    return max(len(text) - len(text.translate(None, b",;\t\n{")), len(text.split()))


def _read_arrays(path: Path) -> Any:
    data = read_bytes(path)
    try:
        if not zipfile.is_zipfile(io.BytesIO(data)):
            return _parse_array(data)
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            _check_size(path, sum(member.file_size for member in archive.infolist()))
            arrays = {name: _parse_array(archive.read(name)) for name in archive.namelist()}
        return {n.removesuffix(".npy"): x if x.ndim else x.item() for n, x in arrays.items()}
    except UsageError:
        raise
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(f"{path} is damaged: {error}") from None


def _parse_array(data: bytes) -> np.ndarray:
    if b"'|O'" in data.partition(b"\n")[0]:  # The object dtype, in the header of the NPY format.
        raise UnsupportedFileError("it contains pickled objects, which are never loaded")
    return np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)


def _average_evaluations(arrays: dict[str, np.ndarray], source: str) -> ColumnTable:
    """Average arrays of shape [checkpoints, episodes] over their episodes."""
    steps = arrays["timesteps"]
    columns = {
        name: values.reshape(len(steps), -1).mean(axis=1, dtype=float)
        for name, values in arrays.items()
        if np.size(values) and np.shape(values)[:1] == steps.shape
    }
    return ColumnTable(source, columns, default_metric="results", default_step="timesteps")


def _check_size(path: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise UsageError(f"{path} contains more than {MAX_FILE_BYTES / 2**30:g} GiB: split it")
