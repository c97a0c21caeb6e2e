"""The trials of a search over one method's settings. They do not depend on any result."""

import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from replaykit.core.settings import serialize_settings
from replaykit.errors import UsageError

type Trial = dict[str, Any]
"""A setting's dotted name -> its value."""
type Dimension = Range | list[Any]

_RANGE_TEXT = re.compile(r"([-+\d._e]+?)\s*\.\.\s*([-+\d._e]+)\s*(:\s*log)?")


@dataclass(frozen=True)
class Range:
    """Numbers from `low` to `high`, spaced evenly or, with `log`, by equal factors."""

    low: float
    high: float
    log: bool = False

    def __post_init__(self) -> None:
        are_numbers = isinstance(self.low, Real) and isinstance(self.high, Real)
        if not (are_numbers and (0 if self.log else -math.inf) < self.low < self.high < math.inf):
            raise UsageError(f"{self} needs finite numbers with {'0 < ' * self.log}low < high")

    def interpolate(self, fraction: float) -> float:
        """The value at `fraction` of the range, to three significant digits of its width."""
        if fraction in (0, 1):
            return self.high if fraction else self.low
        width = self.high - self.low
        if self.log:
            value = self.low * (self.high / self.low) ** fraction
            width = min(width, value)
        else:
            value = self.low + fraction * width
        return round(value, 2 - math.floor(math.log10(width)))


def parse_dimension(name: str, values: Any) -> Dimension:
    """A Range, a sequence of values, or the text `LOW..HIGH`, `LOW..HIGH:log` or `A,B,C`."""
    if isinstance(values, str):
        if match := _RANGE_TEXT.fullmatch(values):
            try:
                low, high = float(match[1]), float(match[2])
            except ValueError:
                raise UsageError(f"{name}={values}: write a range as LOW..HIGH") from None
            return Range(low, high, bool(match[3]))
        values = [part.strip() for part in values.split(",")]
    if isinstance(values, Range):
        return values
    values = values.tolist() if isinstance(values, np.ndarray) else values
    if not isinstance(values, Sequence) or len(values) < 2:
        raise UsageError(f"{name}={values!r}: give at least two values to try, or a range")
    if serialize_settings(list(values)) != _to_lists(values):
        raise UsageError(f"{name}={values!r}: only numbers, text and lists of them can be tuned")
    return list(values)


def _to_lists(value: Any) -> Any:
    is_list = isinstance(value, Sequence) and not isinstance(value, str)
    return [_to_lists(item) for item in value] if is_list else value


def create_trials(
    space: Mapping[str, Dimension], max_count: int, validate: Callable[[Trial], object]
) -> list[Trial]:
    """At most `max_count` distinct trials: a grid if one fits, and otherwise a Latin hypercube.

    `validate` raises UsageError for a trial with an invalid value. A range's values are
    rounded if it rejects a fraction, as a setting that takes integers does.
    """
    for name, values in space.items():
        if isinstance(values, list) and len(values) > max_count:
            raise UsageError(f"{name} has {len(values)} values, but trials={max_count}: raise it")
    dimensions = list(space.values())
    lists = [dimension for dimension in dimensions if isinstance(dimension, list)]
    grid_size, range_count = math.prod(map(len, lists)), len(dimensions) - len(lists)
    if grid_size <= max_count and not range_count:
        points: Any = itertools.product(*lists)
    else:
        if len(dimensions) == 1:
            fractions = np.linspace(0, 1, max_count)[:, None]
        else:
            from scipy.stats import qmc  # Too slow to import with every file that has a Range.

            sampler = qmc.LatinHypercube(len(dimensions), optimization="random-cd", rng=0)
            fractions = sampler.random(max_count)
        points = [map(_select_value, dimensions, row, strict=True) for row in fractions.tolist()]
    trials = [_round_integers(dict(zip(space, p, strict=True)), space, validate) for p in points]
    return list({repr(trial): trial for trial in trials}.values())


def _select_value(dimension: Dimension, fraction: float) -> Any:
    if isinstance(dimension, Range):
        return dimension.interpolate(fraction)
    return dimension[min(int(fraction * len(dimension)), len(dimension) - 1)]


def _round_integers(
    trial: Trial, space: Mapping[str, Dimension], validate: Callable[[Trial], object]
) -> Trial:
    for name, bounds in space.items():
        if isinstance(bounds, Range):
            try:
                validate({name: bounds.low + (bounds.high - bounds.low) / math.pi})
            except UsageError:  # That number is within the range, and is not an integer.
                trial[name] = round(trial[name])
    validate(trial)
    return trial
