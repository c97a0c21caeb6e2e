"""Reader of delimited text, as programs write it and as spreadsheets save it."""

import csv
import io
import re
from _csv import Reader
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice, pairwise
from typing import NamedTuple

import numpy as np

from replaykit.core.numbers import MISSING_MARKERS, is_number
from replaykit.errors import UsageError

TEXT_DTYPE = np.dtypes.StringDType()
_SAMPLE_LINES, _SAMPLE_ROWS, _CHUNK_CELLS = 300, 30, 10_000
_DIGIT, _NUMBER_PREFIXES = re.compile(r"\d"), frozenset("-0123456789")
_PARTIAL_NUMBER = re.compile(r"-|-?[\d.,]+[eE][+-]?")

type Row = tuple[int, list[str]]
"""A line number, from 1, and the cells of the row that ends on it."""


class UnsupportedFileError(UsageError):
    """The file contains no usable data. The message is the reason, without the path."""


class DelimitedText(NamedTuple):
    columns: dict[str, np.ndarray]
    """Stripped cells, in file order. Headerless columns are named by number, from 1."""
    line_numbers: np.ndarray
    default_decimal_separator: str | None
    """None for semicolon-separated text, in which 1.234 may be an integer."""
    truncated_line: int | None
    """The number of a last line that was skipped as incomplete."""


@dataclass
class _Section:
    """The rows under one header. Cells are buffered flat, to spare the garbage collector."""

    header: list[str]
    title: dict[str, str]
    cells: list[str] = field(default_factory=list)
    chunks: list[np.ndarray] = field(default_factory=list)
    line_numbers: array[int] = field(default_factory=lambda: array("q"))

    def flush(self) -> None:
        self.chunks.append(np.array(list(map(str.strip, self.cells)), TEXT_DTYPE))
        self.cells.clear()

    def pop_columns(self, source: str) -> dict[str, np.ndarray]:
        self.flush()
        names = [name.strip() or f"Unnamed: {index}" for index, name in enumerate(self.header)]
        validate_column_names(names, source)
        cells, self.chunks = np.concatenate(self.chunks), []
        return dict(zip(names, cells.reshape(-1, len(names)).T, strict=True))


def read_delimited(data: bytes, source: str, is_known_name: Callable[[str], bool]) -> DelimitedText:
    """Parse UTF-8 `data`, separated by tabs, semicolons, commas or spaces.

    `is_known_name` recognizes column names, which identify the header among title lines. Tables
    under later headers are merged by column name, and a title that differs between them, such as
    `Task: maze`, becomes a column. `source` names the file in errors.
    """
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig")
    try:
        head = list(islice(lines, _SAMPLE_LINES))
        delimiter, sample = _detect_delimiter(head, is_known_name)
        header_line, header = _find_header(sample, delimiter, is_known_name, source)
        all_lines: Iterable[str] = chain(head, lines)
        if delimiter == "\t" and _is_tab_aligned(header, sample):
            all_lines = (re.sub(r"\t+", "\t", line.strip()) for line in all_lines)
            header = list(filter(None, header))
        titles = [cells for line, cells in sample if line < header_line]
        sections = [_Section(header, _parse_title(titles))]
        is_terminated = data.endswith((b"\n", b"\r"))
        unterminated_line = 0 if is_terminated else (data.count(b"\n") or data.count(b"\r")) + 1
        reader = _create_reader(all_lines, delimiter)
        while reader.line_num < header_line:
            next(reader)
        truncated_line = _fill_sections(sections, reader, unterminated_line, source)
    except UnicodeDecodeError:
        raise UsageError(f"{source} is not UTF-8 text: save it as UTF-8") from None
    except csv.Error as error:
        raise UsageError(f"{source}: {error}") from None
    columns, line_numbers = _merge_sections(sections, source)
    return DelimitedText(columns, line_numbers, None if delimiter == ";" else ".", truncated_line)


def validate_column_names(names: Iterable[str], source: str) -> None:
    """Raise UsageError if a name occurs twice."""
    for name, count in Counter(names).items():
        if count > 1:
            raise UsageError(f"{source}: two columns are named {name!r}")


def concatenate_columns(tables: Sequence[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Stack `tables` by column name. A column that a table lacks is NaN there, or empty text.

    The first column of a table gives its length, to which a scalar in another one is broadcast.
    """
    sizes, columns = [len(next(iter(table.values()), ())) for table in tables], {}
    for name in dict.fromkeys(chain(*tables)):
        is_text = any(table[name].dtype == TEXT_DTYPE for table in tables if name in table)
        missing = np.array("", TEXT_DTYPE) if is_text else np.array(np.nan)
        segments = [
            np.broadcast_to(table.get(name, missing), size).astype(missing.dtype)
            for table, size in zip(tables, sizes, strict=True)
        ]
        columns[name] = np.concatenate(segments)
    return columns


def _create_reader(lines: Iterable[str], delimiter: str) -> Reader:
    lines = map(str.strip, lines) if delimiter == " " else lines
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _detect_delimiter(
    lines: list[str], is_known_name: Callable[[str], bool]
) -> tuple[str, list[Row]]:
    """Return the delimiter that splits most rows, preferably into known names, and the rows."""
    text, candidates = "".join(lines[: 2 * _SAMPLE_ROWS]), []
    for delimiter in [*(delimiter for delimiter in "\t;," if delimiter in text), " "]:
        reader = _create_reader(lines, delimiter)
        rows = ((reader.line_num, cells) for cells in reader if "".join(cells).strip())
        sample = list(islice(rows, _SAMPLE_ROWS))
        if not (uncommented := [cells for _, cells in sample if not cells[0].startswith("#")]):
            raise UnsupportedFileError("it is empty")
        # Titles and rules, which have no digit, may outnumber the rows of short tables.
        is_split = [len(cells) > 1 for cells in uncommented if _DIGIT.search("".join(cells))]
        if delimiter == " " or 2 * sum(is_split) >= len(is_split):
            candidates.append((delimiter, sample))
            names = (cell for _, cells in sample[:10] if len(cells) > 1 for cell in cells)
            if delimiter != " " and any(map(is_known_name, names)):
                return delimiter, sample
    return candidates[0]


def _find_header(
    sample: list[Row], delimiter: str, is_known_name: Callable[[str], bool], source: str
) -> Row:
    """Return the first header, or numbered names on the line before a headerless table."""

    def count_names(row: Row) -> tuple[int, int]:
        names = [cell for cell in row[1] if cell.strip() and not is_number(cell)]
        return sum(map(is_known_name, names)), len(names)

    widths = Counter(len(cells) for _, cells in sample if not cells[0].startswith("#"))
    width = max(widths, key=lambda width: (widths[width], width))
    is_data = (len(cells) >= width and _has_numbers(cells) for _, cells in sample)
    data_index = next((index for index, flag in enumerate(is_data) if flag), len(sample))
    preamble = [(line, _strip_comment(cells)) for line, cells in sample[:data_index]]
    if data_index == 1 and len(preamble[0][1]) == width and count_names(preamble[0])[0] > 1:
        return preamble[0]
    # A row with numbers may still be the header, as in `step,0,1,2`, or a title above it.
    rows = preamble + sample[data_index : data_index + 5]
    best = max((row for row in rows if len(row[1]) >= min(width, 2)), key=count_names, default=None)
    if best and count_names(best)[0]:
        for row, (_, cells) in pairwise([*rows, best]):
            if row is best or (len(set(row[1]) & set(best[1]) - {""}) > 1 and _has_numbers(cells)):
                return row
            if len(row[1]) == len(best[1]) and all(map(is_number, row[1])):
                raise UsageError(
                    f"{source}, line {row[0]}: data above the header on line {best[0]}"
                )
    # Prose also splits at spaces, but mostly into words.
    if data_index == len(sample) or (
        delimiter == " " and 2 * count_names(sample[data_index])[1] > len(sample[data_index][1])
    ):
        raise UnsupportedFileError("it is not a table of numbers")
    if preamble and len(preamble[-1][1]) >= width - 1:
        return preamble[-1]
    return sample[data_index][0] - 1, [str(index + 1) for index in range(width)]


def _is_tab_aligned(header: list[str], sample: list[Row]) -> bool:
    """Return whether consecutive tabs are padding. In a TSV they delimit empty cells."""
    rows = [cells for _, cells in sample if len(cells) > 1 and _has_numbers(cells)]
    headers = [header, *(cells for _, cells in sample if _is_header(cells, set(header) - {""}))]
    is_padded = "" in header[1:-1] or not set(map(len, rows)) <= set(map(len, headers))
    name_counts = {sum(map(bool, cells)) for cells in headers}
    return is_padded and all(sum(map(bool, cells)) in name_counts for cells in rows)


def _fill_sections(
    sections: list[_Section], reader: Reader, unterminated_line: int, source: str
) -> int | None:
    """Append each row to the latest section of its width. Return a skipped last line's number."""
    section = sections[0]
    by_width = {len(section.header): section}
    names = {name.strip() for name in section.header if name.strip() and not is_number(name)}
    titles: list[Row] = []
    numeric_index = 0

    def append_row(line: int, cells: list[str]) -> None:
        width = len(cells) if len(cells) in by_width else len(section.header)
        if len(cells) < width or "".join(cells[width:]).strip():
            raise UsageError(
                f"{source}, line {line}: {len(cells)} cells, but the header has {width}"
            )
        by_width[width].cells += cells[:width]
        by_width[width].line_numbers.append(line)

    for cells in reader:
        line, header = reader.line_num, section.header
        # Fast path: a row of the current width with a number where the previous row had one.
        if (
            len(cells) == len(header)
            and cells[numeric_index][:1] in _NUMBER_PREFIXES
            and not (titles or line == unterminated_line or cells == header)
        ):
            section.cells += cells
            section.line_numbers.append(line)
        elif not "".join(cells).strip():
            continue
        elif (names and cells == header) or _is_header(_strip_comment(cells), names):
            title = _parse_title([cells for _, cells in titles]) or section.title
            section = _Section(_strip_comment(cells), title)
            sections.append(section)
            by_width[len(section.header)], titles, numeric_index = section, [], 0
        elif cells[0].startswith("#") and (len(cells) != len(header) or _is_comment(cells)):
            continue
        elif line == unterminated_line and (
            len(cells) < min(by_width) or _PARTIAL_NUMBER.fullmatch(cells[-1])
        ):
            for row in titles:
                append_row(*row)
            return line
        elif _is_title(cells, len(cells) in by_width):
            titles.append((line, cells))
        else:
            for row in [*titles, (line, cells)]:  # No header followed, so those were data.
                append_row(*row)
            indices = (i for i, x in enumerate(cells[: len(header)]) if x[:1] in _NUMBER_PREFIXES)
            titles, numeric_index = [], next(indices, 0)
        if len(section.cells) > _CHUNK_CELLS:
            section.flush()
    for row in titles:
        append_row(*row)
    return None


def _merge_sections(
    sections: list[_Section], source: str
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Return the union of the sections' columns, and the line numbers, in file order."""
    sections = [section for section in sections if section.line_numbers] or sections[:1]
    tables = [section.pop_columns(source) for section in sections]
    line_numbers = np.concatenate([section.line_numbers for section in sections])
    if len(sections) == 1:
        return tables[0], line_numbers
    for name in dict.fromkeys(chain(*(section.title for section in sections))):
        if len({section.title[name] for section in sections if name in section.title}) > 1:
            for table, section in zip(tables, sections, strict=True):
                table.setdefault(name, np.array(section.title.get(name, ""), TEXT_DTYPE))
    order = line_numbers.argsort()
    return {name: x[order] for name, x in concatenate_columns(tables).items()}, line_numbers[order]


def _parse_title(rows: list[list[str]]) -> dict[str, str]:
    """Return the `name: value` pairs of title lines. Other text has the name `title`."""
    lines = [" ".join(cells).strip(" =-*") for cells in rows if not cells[0].startswith("#")]
    pairs = [line.partition(":") if ":" in line else ("title", "", line) for line in lines if line]
    return {name.strip(): value.strip() for name, _, value in pairs}


def _has_numbers(cells: list[str]) -> bool:
    return not cells[0].startswith("#") and any(map(is_number, cells))


def _is_header(cells: list[str], column_names: set[str]) -> bool:
    shared_names = column_names.intersection(map(str.strip, cells))
    has_missing_value = any(cell.strip().lower() in MISSING_MARKERS for cell in cells[1:])
    return bool(shared_names) and not has_missing_value and not any(map(is_number, cells))


def _is_title(cells: list[str], fits_header: bool) -> bool:
    is_single_cell = not "".join(cells[1:]).strip()
    return cells[0].endswith(":") or (
        (is_single_cell or not fits_header) and not _has_numbers(cells)
    )


def _is_comment(cells: list[str]) -> bool:
    """Return whether a row that starts with # is a comment, and not a cell such as #N/A."""
    return cells[0][1:2] == "{" or not (cells[0][1:2].strip() or any(map(is_number, cells)))


def _strip_comment(cells: list[str]) -> list[str]:
    """Remove the # with which numpy.savetxt starts a header."""
    return cells[1:] if cells[0] == "#" and cells[1:] else [cells[0].removeprefix("#"), *cells[1:]]
