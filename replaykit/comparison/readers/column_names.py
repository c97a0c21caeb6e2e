"""Conventional column names, and the selection of a column by name."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

from replaykit.comparison.readers.types import format_names
from replaykit.core.delimited import UnsupportedFileError
from replaykit.errors import UsageError, make_unknown_name_error

# Patterns over normalized names, in order of precedence.
_NAME_PATTERNS = {
    "method": [r"(method|algorithm|algo|alg|agent)(name)?"],
    "task": [r"(task|env|environment|game)(name|id)?"],
    "seed": [r"(random)?seed", r"(run|trial|repeat|repetition)(id|name)?"],
    "step": [r"(total|num|global)?(env|environment|agent)?((time)?steps?|frames?|interacts)|xs"],
    "iteration": [r"_step|iter(ation)?s?|epochs?|episodes?|updates?|checkpoint"],
    "metric": [
        r"(mean|average|avg|final|eval|evaluation|test|train|training|total|ep|episode|episodic)*"
        r"(score|return|ret|reward|rew|success(rate)?)s?(mean|avg)?"
    ],
    "value": [r"values?|ys?"],
    "tag": [r"tag|metric|key"],
    "ignored": [r"|unnamed\d*|index|level0|(wall|relative|total)?time(stamps?)?|runtime|date"],
    "sample": [r"(eval)?episode|worker|actor|rank|envindex"],  # Numbers the samples at one step.
    "summary": [r"mean|median|average|total|iqm|std(dev)?|stdev"],
}
_HEADER_ROLES = ("method", "task", "seed", "step", "iteration", "metric", "value", "tag")
_SETTING_WORDS = re.compile(
    r"\b(lr|learning rate|step ?size|gamma|discount|tau|alpha|beta|lambda|eps|epsilon|n step|decay"
    r"|(batch|buffer) size|capacity|hidden|layers|optimizer|momentum|dropout|coef|scale|clip"
    r"|(replay|train|update) ratio|utd|variant|version|split|mode|phase)\b"
    r"(?!.*\b(loss|fraction|mean|std|time)$)"
)


@lru_cache(4096)
def normalize_name(name: str) -> str:
    """Remove case, spaces and punctuation. W&B's `_step` stays distinct from `step`."""
    name = name.strip().casefold()
    return name if name == "_step" else re.sub(r"[\W_]+", "", name)


def normalize_label(label: str) -> str:
    """Compose accents, and turn 3.0 into 3, since tools convert integer labels to floats."""
    return re.sub(r"^(-?\d+)[.,]00?$", r"\1", unicodedata.normalize("NFC", label))


def find_conventional(names: Collection[str], *roles: str) -> list[str]:
    """Return the `names` that conventionally have the first of `roles` that any name has."""
    for role in roles:
        for pattern in _NAME_PATTERNS[role]:
            if matches := [name for name in names if _matches_pattern(name, role, pattern)]:
                return matches
    return []


@lru_cache(16_384)
def _matches_pattern(name: str, role: str, pattern: str) -> bool:
    if role in ("step", "iteration", "metric", "value"):
        name = name.rpartition("/")[2]  # Loggers prefix these with a section.
    return bool(re.fullmatch(pattern, normalize_name(name)))


@lru_cache(4096)
def is_conventional(name: str) -> bool:
    """Return whether `name` is a conventional name of a label, a step or a metric."""
    return bool(find_conventional([name], *_HEADER_ROLES))


@lru_cache(4096)
def split_words(name: str) -> str:
    """Return the words of a snake_case or camelCase `name`, in lower case with spaces between."""
    return " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)).lower()


def is_setting_name(name: str) -> bool:
    """Return whether `name` is that of a common hyperparameter or data split."""
    return bool(_SETTING_WORDS.search(split_words(name)))


def find_matches(requested: str, names: Collection[str]) -> list[str]:
    """Return `requested` itself, else the `names` that match its `*` or its normalized form."""
    if requested in names:
        return [requested]
    if "*" in requested:
        return [name for name in names if fnmatchcase(name, requested)]
    return [name for name in names if normalize_name(name) == normalize_name(requested)]


def find_metrics(requested: Sequence[str], names: Collection[str]) -> list[str]:
    """Return the matches of the first `requested` metric that has any, or conventional names."""
    if not requested:
        return find_conventional(names, "metric", "value")
    return next(filter(None, (find_matches(metric, names) for metric in requested)), [])


def require_unique(matches: Sequence[str], source: str, role: str, flag: str) -> str | None:
    """Return the only one of `matches`, or None. Several are an error that names `flag`."""
    if len(matches) > 1:
        candidates = format_names(matches)
        raise UsageError(f"{source}: the {role} could be {candidates}: choose with {flag}")
    return matches[0] if matches else None


def select_metric(
    requested: Sequence[str], names: Collection[str], source: str, hint: str = ""
) -> str:
    """Return the requested metric, else the one conventional name, else the only name."""
    matches = find_metrics(requested, names)
    if requested and not matches:
        raise UnsupportedFileError(str(make_unknown_name_error("metric", requested[0], names)))
    if metric := require_unique(matches or list(names), source, "metric", f"--metric{hint}"):
        return metric
    raise UnsupportedFileError("it has no column of scores")
