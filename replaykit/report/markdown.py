"""Markdown formatting that escapes user-supplied text."""

import re


def escape_markdown(words: str) -> str:
    """Escape Markdown and HTML syntax in `words`, and collapse its whitespace."""
    return re.sub(r"([\\`*_\[\]<>|$&~!#])", r"\\\1", " ".join(words.split()))


def format_table_row(cells: list[str]) -> str:
    """Format already escaped `cells` as a table row."""
    return f"| {' | '.join(cells)} |"


def format_table(header: list[str], rows: list[list[str]]) -> str:
    """Format a table of already escaped cells."""
    separator = "|---" * len(header) + "|"
    return "\n".join([format_table_row(header), separator, *map(format_table_row, rows)])
