"""Parsing the text of --seeds and --set."""

import ast
import re
from typing import Any

from replaykit.errors import UsageError

_CONSTANTS = {"true": True, "false": False, "none": None, "null": None}
_ASSIGNMENT = re.compile(r"""([^{(\['"]+?:\s*[\w.]+\s*|[^=]+)=(.*)""", re.DOTALL)
"""The first form lets a method's label contain `=`, as in `alpha=0.5:n_step=3`."""


def parse_seeds(text: str | None) -> list[int] | None:
    """The seeds in `text`: comma-separated integers and inclusive ranges, such as 0-4,7."""
    from replaykit.core.settings import MAX_SEEDS  # Imports pydantic, which --help does not need.

    if text is None:
        return None
    seeds: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,30})\s*(?:-\s*(\d{1,30})\s*)?", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not span:
            raise UsageError(f"--seeds {text!r}: give seeds such as 0-4 or 0,3,7")
        if len(seeds) + span.stop - span.start > MAX_SEEDS:
            raise UsageError(f"--seeds {text!r} exceeds the limit of {MAX_SEEDS:,} seeds")
        seeds += span
    return seeds


def parse_settings(assignments: list[str] | None, flag: str = "--set") -> dict[str, Any]:
    """[METHOD:]KEY=VALUE `assignments` as a dict. A value that is no Python literal is a string."""
    settings = {}
    for assignment in assignments or ():
        if not (match := _ASSIGNMENT.fullmatch(assignment.strip())):
            raise UsageError(f"{flag} {assignment!r}: write it as KEY=VALUE or METHOD:KEY=VALUE")
        name, text = match[1].strip(), match[2].strip()
        try:
            settings[name] = ast.literal_eval(text)
        except ValueError, SyntaxError:
            settings[name] = _CONSTANTS.get(text.lower(), text)
    return settings
