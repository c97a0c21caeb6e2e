"""When each run of a pack acts, logs and updates.

Compiled, since for small networks a dozen NumPy calls are a measurable part of a step.
"""

import numpy as np

from replaykit.kernels.jit import njit

UPDATE, LOG, ACT = range(3)


@njit(cache=True)
def select_operation(
    active: np.ndarray,
    scheduled_updates: np.ndarray,
    update_count: int,
    steps: np.ndarray,
    next_log_step: np.ndarray,
) -> tuple[int, np.ndarray]:
    """The pack's next operation, and the mask [runs] of the runs that it applies to."""
    needs_steps = active & (scheduled_updates < update_count + 1)
    if not needs_steps.any():
        return UPDATE, active
    needs_log = needs_steps & (steps >= next_log_step)
    return (LOG, needs_log) if needs_log.any() else (ACT, needs_steps)


@njit(cache=True)
def schedule_updates(
    scheduled_updates: np.ndarray,
    steps: np.ndarray,
    warmup_steps: np.ndarray,
    updates_per_step: np.ndarray,
    can_update: np.ndarray,
) -> None:
    """Set the updates that each run's `steps` call for, where `can_update`."""
    for run in range(len(steps)):
        if can_update[run]:
            # The epsilon keeps a rate such as 0.1 from losing an update to rounding.
            scheduled_updates[run] = (steps[run] - warmup_steps[run]) * updates_per_step[run] + 1e-6
