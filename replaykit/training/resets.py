"""Periodic re-initialization of networks and optimizers (Nikishin et al., 2022)."""

import math

from replaykit.training.hyperparameters import Hyperparameters
from replaykit.training.loop import TrainingLoop


def count_reset_intervals(run: Hyperparameters, reset_interval: int, update: int) -> int:
    """The intervals that were complete before the step that schedules update number `update`.

    An evaluation at a multiple of `reset_interval` therefore precedes the reset.
    """
    step = run.warmup_steps + (update - 1e-6) / run.updates_per_step
    return (math.ceil(step / run.envs) - 1) * run.envs // reset_interval


class ResettingLoop(TrainingLoop):
    """Resets the agent before the first update of each `reset_interval` steps.

    Resets follow the update count, which the runs of a pack share even when their step counts
    differ. So all are reset together, as the step count of their shared optimizer requires.
    """

    def update(self) -> None:
        agent, settings = self.agent, self.agent.settings
        previous_count, next_count = (
            count_reset_intervals(settings, settings.reset_interval, update)
            for update in (agent.updates, agent.updates + 1)
        )
        if agent.updates and next_count > previous_count:
            agent.reset_count += 1
            agent.reset_networks()
        super().update()
