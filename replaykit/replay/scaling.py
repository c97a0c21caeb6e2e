"""Sizes and schedules that were published for runs of 1M steps, and shrink with shorter runs."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import WrapValidator

from replaykit.core.settings import StepCount

REFERENCE_STEPS = 1_000_000


class PerMillionSteps(int):
    """A setting's value in a run of at least 1M steps. A shorter run scales it proportionally.

    It compares and serializes as its integer, so run ids at 1M steps do not depend on the marker.
    """

    def scale(self, total_steps: int) -> int:
        """The plain value for a run of `total_steps` steps, where 0 means an unknown length."""
        fraction = min(total_steps or REFERENCE_STEPS, REFERENCE_STEPS) / REFERENCE_STEPS
        return max(1, round(self * fraction))


class PerMillionItems(PerMillionSteps):
    """A number of recent items, in a replay that reaches 1M. It scales with a smaller replay.

    Otherwise it could span the whole replay, and its method would equal uniform replay.
    """


def _preserve_marker(value: Any, validate: Callable[[Any], int]) -> int:
    count = validate(value)
    return value if isinstance(value, PerMillionSteps) else count


type ScalableCount = Annotated[StepCount, WrapValidator(_preserve_marker)]
"""A positive integer setting that may also be a `PerMillionSteps`."""
