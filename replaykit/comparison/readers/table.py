"""The column table that every format is read into."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from replaykit.comparison.readers.column_names import (
    find_matches,
    normalize_label,
    require_unique,
)
from replaykit.core.delimited import TEXT_DTYPE, validate_column_names
from replaykit.core.numbers import is_number, parse_numbers
from replaykit.errors import UsageError, make_unknown_name_error


@dataclass
class ColumnTable:
    source: str
    columns: dict[str, np.ndarray]
    """Floats, or text that is parsed only if it is used."""
    line_numbers: np.ndarray | None = None
    default_decimal_separator: str | None = "."
    default_metric: str | None = None
    default_step: str | None = None
    """The columns that the format prescribes, used unless the user names others."""
    default_labels: dict[str, str] = field(default_factory=dict)
    """Labels of the whole table, for roles that no column or pattern fills."""
    start_time: float = np.nan
    """The time of the first row. If it is known, the rows are in logging order."""
    is_worker: bool = False
    """The rows are one worker's episodes, to be merged with the others in its directory."""

    @classmethod
    def from_columns(cls, source: str, columns: Mapping[Any, Any]) -> Self:
        return cls(source, {str(name): convert_column(cells) for name, cells in columns.items()})

    @classmethod
    def from_frame(cls, source: str, frame: pd.DataFrame) -> Self:
        if levels := [name for name in frame.index.names if name and name not in frame]:
            frame = frame.reset_index(levels)
        validate_column_names(map(str, frame.columns), source)
        return cls.from_columns(source, dict(frame.items()))

    @classmethod
    def from_series(
        cls, source: str, metric: str, steps: np.ndarray, values: np.ndarray, start_time: float
    ) -> Self:
        """Create the table of one metric, whose points are in logging order."""
        columns = {"step": steps, metric: values}
        return cls(
            source, columns, default_metric=metric, default_step="step", start_time=start_time
        )

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def locate_row(self, row: int) -> str:
        """Return the file and line of `row`, for an error message."""
        if self.line_numbers is None:
            return f"{self.source}, row {row + 1}"
        return f"{self.source}, line {self.line_numbers[row]}"

    def select_rows(self, rows: np.ndarray) -> Self:
        columns = {name: column[rows] for name, column in self.columns.items()}
        line_numbers = None if self.line_numbers is None else self.line_numbers[rows]
        return replace(self, columns=columns, line_numbers=line_numbers)

    def resolve_column(self, requested: str, flag: str) -> str:
        """Return the column that the user named with `flag`. `row` adds a column of row numbers."""
        if requested == "row":
            self.columns.setdefault("row", np.arange(1.0, len(self) + 1))
        matches = find_matches(requested, self.columns)
        if name := require_unique(matches, self.source, "column", flag):
            return name
        error = make_unknown_name_error(f"{flag} column", requested, self.columns)
        raise UsageError(f"{self.source}: {error}")

    def parse_columns(self, names: Iterable[str], decimal: str | None) -> dict[str, np.ndarray]:
        """Return columns as floats, parsed with one decimal separator: `decimal` if it is given."""
        columns = {name: self.columns[name] for name in names}
        if text_names := [name for name, cells in columns.items() if cells.dtype == TEXT_DTYPE]:

            def locate_cell(index: int) -> str:
                column_index, row = divmod(index, len(self))
                return f"{self.locate_row(row)}, column {text_names[column_index]}"

            values = parse_numbers(
                np.concatenate([columns[name] for name in text_names]),
                locate_cell,
                decimal or ".,",
                self.default_decimal_separator,
                "give --decimal . or --decimal ,",
            )
            columns |= zip(text_names, values.reshape(len(text_names), -1), strict=True)
        return columns

    def get_labels(self, name: str) -> np.ndarray:
        """Return a column as an object array of strings, with "" for a missing cell."""
        column = self.columns[name]
        cells = column.astype(object) if column.dtype == TEXT_DTYPE else column
        codes, uniques = pd.factorize(cells, use_na_sentinel=False)
        labels = [normalize_label(str(cell)) if cell == cell else "" for cell in uniques]
        return np.array(labels, object)[codes]

    def get_constants(self, names: Iterable[str], rows: np.ndarray) -> dict[str, str]:
        """Return the value of each of the columns `names` that is constant in `rows`."""
        ends = rows[0], rows[-1]
        columns = {name: self.columns[name] for name in names}
        return {
            name: str(cells[ends[0]])
            for name, cells in columns.items()
            if cells[ends[0]] == cells[ends[1]] and (cells[rows] == cells[ends[0]]).all()
        }

    def has_numbers(self, name: str) -> bool:
        column = self.columns[name]
        if column.dtype == TEXT_DTYPE:
            return any(map(is_number, column[column != ""][:20].tolist()))
        return not np.isnan(column).all()


def convert_column(cells: Any) -> np.ndarray:
    """Return a sequence as floats if it is numeric, and otherwise as text."""
    series = pd.Series(cells)
    if pd.api.types.is_numeric_dtype(series):
        return series.to_numpy(float, na_value=np.nan)
    filled = series.astype(object).where(series.notna(), "")
    return np.strings.strip(np.array([str(cell) for cell in filled], TEXT_DTYPE))
