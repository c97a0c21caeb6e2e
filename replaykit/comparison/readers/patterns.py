"""Patterns such as `{method}/{task}/{seed}.txt`, which extract labels from a path or a name."""

import re
from pathlib import Path

from replaykit.comparison.readers.column_names import normalize_label
from replaykit.comparison.readers.types import ROLES
from replaykit.errors import UsageError, make_unknown_name_error

_TOKEN = re.compile(r"\{(\w*)(?::((?:[^{}]|\{[\d,]+\})+))?\}|(\*\*/|\*)|(.)")
_WILDCARDS = {"**/": "(?:[^/]*/)*", "*": "[^/]*?"}
_FIXED_FILE_NAMES = re.compile(
    r".*tfevents.*|(.*\.)?monitor\.csv|progress\.(csv|txt|json)|evaluations\.npz"
)


class Pattern:
    """A field matches lazily, unless it has a regular expression, as in `{task:[^_]+}`."""

    def __init__(self, text: str, field_character: str = "[^/]") -> None:
        self._matches_file_name = text.rpartition("/")[2] == "*"
        self._roles: list[str] = []
        parts = []
        for role, regex, wildcard, literal in _TOKEN.findall(text.removeprefix("./").rstrip("/")):
            if wildcard:
                parts.append(_WILDCARDS[wildcard].replace("[^/]", field_character))
            elif literal:
                parts.append(re.escape(literal))
            elif role in ROLES:
                parts.append(f"(?P<field{len(self._roles)}>{regex or field_character + '+?'})")
                self._roles.append(role)
            else:
                raise make_unknown_name_error("pattern field", role, ROLES)
        try:
            self._regex = re.compile("".join(parts))
        except re.error as error:
            raise UsageError(f"the pattern {text!r} has a bad expression: {error.msg}") from None

    def match_name(self, name: str) -> dict[str, str] | None:
        """Return the labels in `name`, or None. A role with several fields joins their values."""
        if not (match := self._regex.fullmatch(name)):
            return None
        values: dict[str, dict[str, None]] = {}
        for index, role in enumerate(self._roles):
            values.setdefault(role, {})[match[f"field{index}"]] = None
        return {role: normalize_label(" ".join(parts)) for role, parts in values.items()}

    def match_path(self, path: Path, origin: Path) -> dict[str, str] | None:
        """Return the labels in the shortest matching suffix of `origin`, or else of `path`."""
        for candidate in [path] if self._matches_file_name else [origin, path]:
            parts = candidate.as_posix().split("/")
            for start in reversed(range(len(parts))):
                if (labels := self.match_name("/".join(parts[start:]))) is not None:
                    return labels
        return None


def get_origin(path: Path) -> Path:
    """Return what identifies a log: its directory if the file name is fixed, else its stem."""
    name = path.name.removesuffix(".gz")
    return path.parent if _FIXED_FILE_NAMES.fullmatch(name) else path.with_name(Path(name).stem)
