"""The user's choice of width, labels, colors and order, for `plot` and `compare` alike."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Real

from matplotlib.colors import is_color_like, to_hex

from replaykit.errors import UsageError, make_unknown_name_error

type Assignments = Mapping[str, str] | Sequence[str] | None
"""A mapping, or `NAME=VALUE` strings."""

MIN_WIDTH, MAX_WIDTH = 2, 20
# A name is part of a longer text only between these separators, as in `PER on Hopper (2 failed)`.
_SEPARATOR = r"[,:;] | [·>] | on |\s\("
_NAME_START, _NAME_END = r"(?:^|(?<=[,:;] )|(?<= [·>] )|(?<= on ))", rf"(?={_SEPARATOR}|\.?$)"
_RUN_COUNTS = re.compile(r"\s\([\d,]+ (diverged|failed|missing|stale)\b[^()]*\)$")


class FigureOptions:
    """Options that `panels` and the plot functions read inside `activate`."""

    def __init__(
        self,
        width: float | None = None,
        labels: Assignments = None,
        colors: Assignments = None,
        order: Sequence[str] | None = None,
        caption_file: bool = False,
    ) -> None:
        if width is not None and not (isinstance(width, Real) and MIN_WIDTH <= width <= MAX_WIDTH):
            raise UsageError(f"--width {width!r} must be from {MIN_WIDTH} to {MAX_WIDTH} inches")
        self.width, self.caption_file = width, caption_file
        self.order = list(dict.fromkeys(map(str, _as_list(order))))
        self.colors = _parse_colors(colors)
        self.labels: dict[str, str] = {}
        """Set by `resolve_names`, since a name may itself contain `=`."""
        self._label_candidates = _split_assignments(labels, "--label")
        self.series_names: set[str] = set()
        """The names that were given a color while these options were active."""

    @property
    def has_names(self) -> bool:
        """Whether any option refers to a method, task or axis by name."""
        return bool(self._label_candidates or self.colors or self.order)

    @contextmanager
    def activate(self) -> Iterator[None]:
        token = _ACTIVE_OPTIONS.set(self)
        try:
            yield
        finally:
            _ACTIVE_OPTIONS.reset(token)

    def get_color(self, name: str, default: str) -> str:
        """Return the color that the user chose for the series `name`, or else `default`."""
        self.series_names.add(name := _RUN_COUNTS.sub("", name))
        return self.colors.get(name, default)

    def get_rank(self, name: object) -> int:
        """Return the index in `order` of `name`, else of a part of it, else `len(order)`."""
        if (name := _RUN_COUNTS.sub("", str(name))) in self.order:
            return self.order.index(name)
        indices = (i for i, entry in enumerate(self.order) if _is_part_of(entry, name))
        return next(indices, len(self.order))

    def relabel(self, text: str, escape: Callable[[str], str] = str) -> str:
        """Replace each name in `text` by its label. `text` was passed through `escape`."""
        if not self.labels:
            return text
        labels = {escape(name): escape(label) for name, label in self.labels.items()}
        return _compile_names(labels).sub(lambda match: labels[match[0]], text)

    def resolve_names(self, methods: Collection[str], texts: Collection[str]) -> None:
        """Set `labels`, and raise UsageError if an option names something that is not shown.

        `texts` are the task names and the figures' titles, axis labels and legend entries.
        """
        for name in self.colors:
            if name not in (colored_names := self.series_names or methods):
                raise make_unknown_name_error("--color name", name, colored_names)
        series = {*methods, *self.series_names}
        for entry in self.order:
            if not any(_is_part_of(entry, name) for name in series):
                raise make_unknown_name_error("--order name", entry, series)
        known = {*series, *texts} - {""}
        for candidates in self._label_candidates:
            names = [name for name in candidates if any(map(_compile_names([name]).search, known))]
            if not names:
                raise make_unknown_name_error("--label name", list(candidates)[-1], known)
            self.labels[names[-1]] = candidates[names[-1]]
        names_by_label: dict[str, str] = {}
        for name in sorted(series):
            if (other := names_by_label.setdefault(label := self.relabel(name), name)) != name:
                raise UsageError(f"--label gives {other!r} and {name!r} the same label {label!r}")


_ACTIVE_OPTIONS: ContextVar[FigureOptions | None] = ContextVar("figure_options", default=None)


def get_figure_options() -> FigureOptions:
    """Return the active options, or the defaults."""
    return _ACTIVE_OPTIONS.get() or FigureOptions()


def _as_list(values: Iterable[str] | None) -> list[str]:
    return [values] if isinstance(values, str) else [] if values is None else list(values)


def _is_part_of(entry: str, name: str) -> bool:
    """Whether `entry` is `name` or parts of it, as `n_step=3` is of `SAC, n_step=3`."""
    return set(entry.split(", ")) <= set(name.split(", "))


def _compile_names(names: Iterable[str]) -> re.Pattern[str]:
    alternatives = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return re.compile(f"{_NAME_START}(?:{alternatives}){_NAME_END}")


def _split_assignments(assignments: Assignments, flag: str) -> list[dict[str, str]]:
    """Return each assignment's possible readings as name -> value, shortest name first."""
    if isinstance(assignments, Mapping):
        return [{str(name): str(value)} for name, value in assignments.items()]
    readings = []
    for text in map(str, _as_list(assignments)):
        indices = [i for i in range(1, len(text) - 1) if text[i] == "="]
        if not indices:
            raise UsageError(f"{flag} {text!r}: write it as NAME={flag[2:].upper()}")
        readings.append({text[:i]: text[i + 1 :] for i in indices})
    return readings


def _parse_colors(assignments: Assignments) -> dict[str, str]:
    if not isinstance(assignments, Mapping):
        assignments = dict(split.popitem() for split in _split_assignments(assignments, "--color"))
    for name, color in assignments.items():
        if not is_color_like(color) or str(color).lower() == "none":
            raise UsageError(
                f"--color of {name!r}: {color!r} is not a color. Give a Matplotlib name such as "
                "black or tab:blue, or a code such as '#0072b2'"
            )
    return {str(name): to_hex(color) for name, color in assignments.items()}
