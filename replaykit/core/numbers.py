"""Parsing of numbers in locale-dependent notation: 1,234.5 or 1.234,5 or 85% or 400k."""

import re
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile

import numpy as np

from replaykit.errors import UsageError

MISSING_MARKERS = {"", "nan", "na", "n/a", "#n/a", "<na>", "null", "none", "-", "–", "—"}
_LITERALS = {"true": 1.0, "false": 0.0, "inf": np.inf, "-inf": -np.inf}
_LITERALS |= dict.fromkeys(MISSING_MARKERS, np.nan)
_SUFFIX_EXPONENTS = {"": "", "%": "e-2", "k": "e3", "K": "e3", "M": "e6", "B": "e9"}
_NUMBER_PATTERNS = {
    decimal: re.compile(
        rf"([+-]?)([1-9]\d{{0,2}}(?:[{grouping}\s'’_]\d{{3}})+|\d*)(?:[{decimal}](\d*))?"
        r"(?:([eE][+-]?\d+)|\s?([%kKMB]))?"
    )
    for decimal, grouping in (".,", ",.")
}


def parse_number(cell: str, decimal_separator: str = ".") -> float | None:
    """Return the value of `cell`: NaN for a missing-value marker, None for other text."""
    cell = cell.strip().replace("−", "-")
    if cell.lower() in _LITERALS:
        return _LITERALS[cell.lower()]
    match = _NUMBER_PATTERNS[decimal_separator].fullmatch(cell)
    if not match or not (match[2] or match[3]):
        return None
    sign, integer, fraction, exponent, suffix = match.groups("")
    integer = re.sub(r"\D", "", integer)
    return float(f"{sign}{integer}.{fraction}{exponent or _SUFFIX_EXPONENTS[suffix]}")


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number with either decimal separator, and is not missing."""
    if cell.removeprefix("-").replace(".", "", 1).isdecimal():  # Most cells, ten times as fast.
        return True
    return cell.strip().lower() not in MISSING_MARKERS and any(
        parse_number(cell, separator) is not None for separator in ".,"
    )


def parse_numbers(
    cells: np.ndarray,
    locate: Callable[[int], str],
    decimal_separators: str,
    default_separator: str | None,
    remedy: str,
) -> np.ndarray:
    """Parse text `cells` with the one of `decimal_separators` that fits all of them.

    `default_separator` applies if both are allowed and no cell has a comma. Errors start with
    `locate(index)`, and end with `remedy` if the two separators give different values.
    """
    if (
        default_separator
        and len(decimal_separators) > 1
        and (np.strings.find(cells, ",") < 0).all()
    ):
        decimal_separators = default_separator
    prefixes = [_parse_prefix(cells, separator) for separator in decimal_separators]
    parsed = [values for values in prefixes if len(values) == len(cells)]
    if not parsed:
        index = max(map(len, prefixes))
        cause = "has another decimal separator" if is_number(cells[index]) else "is not a number"
        raise UsageError(f"{locate(index)}: {cells[index]!r} {cause}")
    first, second = parsed[0], parsed[-1]
    if len(parsed) > 1 and len(ambiguous := np.flatnonzero((first != second) & ~np.isnan(first))):
        index = ambiguous[0]
        raise UsageError(
            f"{locate(index)}: {cells[index]!r} could be {first[index]:g} or {second[index]:g}: "
            f"{remedy}"
        )
    return first


def _parse_prefix(cells: np.ndarray, decimal_separator: str) -> np.ndarray:
    """Return the values of the cells before the first one that is not a number."""
    canonical = cells
    if decimal_separator == ",":  # A point then groups digits, so NumPy must not parse it.
        canonical = np.strings.replace(np.strings.replace(cells, ".", "'"), ",", ".")
    with suppress(ValueError):
        return np.where(canonical == "", "nan", canonical).astype(float)
    values = (parse_number(cell, decimal_separator) for cell in cells.tolist())
    return np.array(list(takewhile(lambda value: value is not None, values)), float)
