"""What a replay method may know about the task whose steps it holds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class TaskSpec:
    """One run's task, as `replay.task`. The defaults describe a buffer that has no environment."""

    make_env: Callable[[], Any] | None = None
    """Returns a Gymnasium environment or vector environment whose steps are the stored ones.

    It may be in use by a training loop, so a component must not step, reset or close it.
    """
    reward_clip: float | None = None
    """Rewards were clipped to ±reward_clip before they were stored."""
    has_unit_actions: bool = False
    """If true, stored actions are an agent's: flat in [−1, 1] for a Box, and else from 0."""
