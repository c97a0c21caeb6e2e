"""replaykit's own CSV files, in which text stays text for pandas and for spreadsheets."""

import io
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain
from math import isnan, nan
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from replaykit.core.delimited import UnsupportedFileError, read_delimited, validate_column_names
from replaykit.core.files import open_atomic
from replaykit.core.numbers import MISSING_MARKERS, is_number, parse_numbers
from replaykit.errors import UsageError

_FORMULA_PREFIX = r"'*[=+\-@\t\r]"
"""A spreadsheet evaluates a cell with this prefix, unless an apostrophe precedes it."""
_TEXT_COLUMNS = ("run_id", "method", "task", "status", "code_version")
_NUMERIC_COLUMNS = ("step", "score", "final_score", "eval_return", "train_return")
_STANDARD_COLUMNS = (*_TEXT_COLUMNS, *_NUMERIC_COLUMNS, "seed", "stale")
_LABEL_LITERAL = re.compile(r"(?i)none|true|false|.*\d\s?[kMB%]")
"""Parsable as a number or as missing, but also the label of a setting, such as `10k`."""


def write_csv(table: pd.DataFrame, path: Path, digits: int = 10) -> None:
    """Write `table` atomically, with `digits` significant digits and formulas escaped."""
    escaped = _replace_text(table, f"^(?={_FORMULA_PREFIX})", "'", _list_text_values(table))
    float_format = f"%.{digits}g"
    for name in escaped.select_dtypes("float"):  # to_csv's float_format takes twice as long.
        values = escaped[name].to_numpy(float, na_value=nan).tolist()
        escaped[name] = np.array(["" if isnan(v) else float_format % v for v in values], object)
    with open_atomic(path, durable=False) as file:
        escaped.to_csv(file, index=False, lineterminator="\n")


def read_csv(path: Path, column_names: Collection[str] = ()) -> pd.DataFrame:
    """Read a file of `write_csv`, also after a spreadsheet has saved it again.

    In a text column only an empty cell is missing, since a method may be named None or NA.
    `column_names`, such as an experiment's axes, get their spelling back if the header's case
    was changed. A file that cannot be read raises UsageError, which names the cause.
    """
    data, table = path.read_bytes(), None
    with suppress(pd.errors.ParserError, pd.errors.EmptyDataError, UnicodeDecodeError):
        table = _parse_canonical(data)
        text_values = _list_text_values(table)
    if table is None or not _is_canonical(table, text_values, data, column_names):
        table = _parse_canonical(_canonicalize(data, str(path), column_names))
        text_values = _list_text_values(table)
    return _replace_text(table, f"^'(?={_FORMULA_PREFIX})", "", text_values)


def _parse_canonical(data: bytes) -> pd.DataFrame:
    dtypes: Any = dict.fromkeys(_TEXT_COLUMNS, str)
    return pd.read_csv(
        io.BytesIO(data), dtype=dtypes, keep_default_na=False, na_values=[""], low_memory=False
    )


def _is_canonical(
    table: pd.DataFrame, text_values: Mapping[str, list[str]], data: bytes, names: Collection[str]
) -> bool:
    """Return whether pandas parsed `data` correctly, as it does every file of `write_csv`."""
    header = list(table.columns)
    comma_count = int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(",")))
    return (
        isinstance(table.index, pd.RangeIndex)  # pandas moves surplus cells to the index,
        and comma_count >= (len(table) + 1) * (len(header) - 1) > 0  # pads short rows,
        and not any(re.search(r"^Unnamed: |[;\t]|\.1$", name) for name in header)  # and renames.
        and header == _restore_names(header, names)
        and not all(name in text_values.get(name, ()) for name in header)  # A repeated header.
        and not any(
            "" in values
            or _is_numeric(name, values)
            or values != list(map(_normalize_text, values))
            for name, values in text_values.items()
        )
    )


def _canonicalize(data: bytes, source: str, column_names: Collection[str]) -> bytes:
    """Return delimited text in the notation of `write_csv`."""
    try:
        text = read_delimited(data, source, lambda name: _to_snake_case(name) in _STANDARD_COLUMNS)
    except UnsupportedFileError as reason:
        raise UsageError(f"{source} cannot be read: {reason}") from None
    if text.truncated_line:
        raise UsageError(f"{source}, line {text.truncated_line}: the last row is incomplete")
    names = _restore_names(list(text.columns), column_names)
    validate_column_names(names, source)
    columns = dict(zip(names, text.columns.values(), strict=True))
    cells = {
        name: list(map(_normalize_text, column.tolist()))
        for name, column in columns.items()
        if not name.lower().startswith("unnamed")
    }
    row_count = len(text.line_numbers)
    numeric = [name for name in cells if _is_numeric(name, set(cells[name]))]
    if numeric and row_count:
        values = parse_numbers(  # In one call, since a file has one decimal separator.
            np.concatenate([columns[name] for name in numeric]),
            lambda index: (
                f"{source}, line {text.line_numbers[index % row_count]}, "
                f"column {numeric[index // row_count]}"
            ),
            ".,",
            text.default_decimal_separator,
            "save the file with commas between cells and without thousands separators",
        )
        for name, column in zip(numeric, values.reshape(-1, row_count).tolist(), strict=True):
            cells[name] = ["" if isnan(v) else repr(v).removesuffix(".0") for v in column]
    return pd.DataFrame(cells).to_csv(index=False).encode()


def _is_numeric(name: str, values: Iterable[str]) -> bool:
    """Return whether a column with these distinct cells is numeric. #DIV/0! counts as a number."""
    if name in _TEXT_COLUMNS:
        return False
    if name in _NUMERIC_COLUMNS:  # Results validates these, and names the run.
        return all(value.lower() in MISSING_MARKERS or is_number(value) for value in values)
    numbers = (value for value in values if value.lower() not in MISSING_MARKERS - {"none"})
    first = next(numbers, None)
    return first is not None and all(
        (is_number(value) and not _LABEL_LITERAL.fullmatch(value)) or re.match(r"#[A-Z]", value)
        for value in chain([first], numbers)
    )


def _restore_names(header: list[str], column_names: Collection[str]) -> list[str]:
    """Undo changes of case and spacing. All names were changed if `run_id` was."""
    spellings = {_to_snake_case(name): name for name in (*_STANDARD_COLUMNS, *column_names)}
    header = [name.strip() for name in header]
    if "run_id" not in header and "run_id" in map(_to_snake_case, header):
        return [spellings.get(key, key) for key in map(_to_snake_case, header)]
    absent = {key: name for key, name in spellings.items() if name not in header}
    return [absent.get(_to_snake_case(name), name) for name in header]


def _normalize_text(cell: str) -> str:
    return unicodedata.normalize("NFC", cell.strip())


def _to_snake_case(name: str) -> str:
    return "_".join(name.lower().split())


def _list_text_values(table: pd.DataFrame) -> dict[str, list[str]]:
    """Return the distinct strings of each text column. An empty run_id is listed as ''."""
    text_values = {}
    for name, dtype in table.dtypes.items():
        if dtype.kind not in "biuf":
            values = table[name].unique().tolist()
            text_values[name] = [value for value in values if isinstance(value, str)]
            if name == table.columns[0] == "run_id" and len(text_values[name]) < len(values):
                text_values[name].append("")
    return text_values


def _replace_text(
    table: pd.DataFrame, pattern: str, replacement: str, text_values: Mapping[str, list[str]]
) -> pd.DataFrame:
    """Return `table` with `pattern` replaced in its header and its text cells."""
    substitute = partial(re.compile(pattern).sub, replacement)
    table = table.copy(deep=False)
    for name, values in text_values.items():
        if edits := {value: new for value in values if (new := substitute(value)) != value}:
            table[name] = table[name].map(lambda cell, edits=edits: edits.get(cell, cell))
    return table.rename(columns=lambda name: substitute(name) if isinstance(name, str) else name)
