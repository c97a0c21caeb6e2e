"""The rule that reduces a run's curve to its final score."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from replaykit.comparison.readers.types import LoggedRun
from replaykit.core.numbers import parse_number
from replaykit.errors import UsageError

_ARGUMENT_COUNTS = {"last": (0, 1), "at": (1,), "window": (2,), "auc": (0,), "best": (0,)}


@dataclass(frozen=True)
class FinalRule:
    kind: str = "last"
    low: float = 1
    """The point count of `last`, the step of `at`, or the first step of `window`."""
    high: float = 1

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse the value of --final."""
        kind, *arguments = (part.strip() for part in text.split(":"))
        values = [value for part in arguments if (value := parse_number(part)) is not None]
        rule = cls(kind.lower(), *values[:1], *values[-1:])
        if (
            len(arguments) not in _ARGUMENT_COUNTS.get(rule.kind, ())
            or np.isfinite(values).sum() < len(arguments)
            or rule.low > rule.high
            or (rule.kind == "last" and (rule.low < 1 or rule.low % 1))
        ):
            raise UsageError(
                f"--final {text!r}: give last, last:K, at:STEP, window:A:B, auc or best"
            )
        return rule

    def compute_score(self, run: LoggedRun, start: float = -np.inf, end: float = np.inf) -> float:
        """Return the score of `run` within the steps `start` to `end`: NaN if it has no point."""
        if not run.has_curve:
            return float(run.values[0]) if len(run.values) else np.nan
        steps, values = run.steps, run.values
        if self.kind == "at":
            return float(np.interp(self.low, steps, values, left=np.nan, right=np.nan))
        if self.kind == "window":
            start, end = max(start, self.low), min(end, self.high)
        start, end = max(start, steps[0]), min(end, steps[-1])
        if start > end:
            return np.nan
        is_inside = (start <= steps) & (steps <= end)
        match self.kind:
            case "auc" if start < end:
                grid = np.concatenate([[start], steps[is_inside], [end]])
                return float(np.trapezoid(np.interp(grid, steps, values), grid) / (end - start))
            case "auc" | "last" if self.low == 1:
                return float(np.interp(end, steps, values))
            case "last":
                return float(values[is_inside][-int(self.low) :].mean())
            case "window":
                return float(values[is_inside].mean()) if is_inside.any() else np.nan
        return float(values[is_inside].max())

    def __str__(self) -> str:
        low, high = format_step(self.low), format_step(self.high)
        return {
            "last": "the last point" if self.low == 1 else f"the mean of the last {low} points",
            "at": f"the value at step {low}, interpolated between its neighbours",
            "window": f"the mean over steps {low} to {high}",
            "auc": "the area under the curve, divided by its range of steps",
            "best": "the best point, which is optimistic",
        }[self.kind]


def format_step(step: float) -> str:
    return f"{step:,.12g}"
