"""Estimates of a run's memory and cost, and hints for the scheduler. They change no result."""

from typing import ClassVar

from replaykit.core.settings import MAX_PARAMETERS
from replaykit.errors import UsageError
from replaykit.replay.pack import estimate_replay_bytes
from replaykit.training.hyperparameters import Hyperparameters

FLOAT32_BYTES = 4
_NETWORK_BYTES_PER_ENV_STEP = 200_000
"""Updating a network of this size takes about as long as one step of a small environment."""
_ENV_BYTES = 4_000_000


class ResourceEstimator[S: Hyperparameters]:
    """The defaults count the replay and the environments. Each agent adds its networks."""

    size_settings: ClassVar[str] = "the network size"
    """The settings that determine `count_parameters`, for error messages."""

    def __init__(self, settings: S) -> None:
        self.settings = settings

    def count_parameters(self) -> int:
        """One run's trainable parameters, approximately, without allocating them."""
        return 0

    def validate_parameter_count(self) -> None:
        """Raise a UsageError if one run would exceed `MAX_PARAMETERS`."""
        if (parameter_count := self.count_parameters()) > MAX_PARAMETERS:
            raise UsageError(
                f"{type(self.settings).__name__} would have {parameter_count:,} parameters, above "
                f"the limit of {MAX_PARAMETERS:,}: reduce {self.size_settings}"
            )

    def estimate_network_bytes(self) -> int:
        """One run's parameters, with their target copy, gradient and Adam's two moments."""
        return 5 * FLOAT32_BYTES * self.count_parameters()

    def estimate_memory_bytes(self) -> int:
        """One run's peak memory."""
        settings = self.settings
        replay_bytes = estimate_replay_bytes(
            settings.get_layout(),
            settings.create_windows([settings]),
            settings.replay,
            settings.get_item_capacity(),
            settings.envs,
            settings.steps,
        )
        replay_bytes += settings.estimate_prior_data_bytes()
        return replay_bytes + self.estimate_network_bytes() + settings.envs * _ENV_BYTES

    def estimate_policy_bytes(self) -> int:
        """An upper bound on the saved policy, which has no gradients or optimizer state."""
        return self.estimate_network_bytes() // 4

    def estimate_cost(self) -> float:
        """The run's duration, in steps of a small environment."""
        update_cost = self.estimate_network_bytes() / _NETWORK_BYTES_PER_ENV_STEP
        return self.settings.steps * (1 + self.settings.updates_per_step * update_cost)

    def get_max_pack_size(self) -> int:
        """The largest useful pack. Above 1, every parameter needs a leading axis of runs."""
        return 1

    def get_trial_settings(self, device: str) -> S:
        """Settings with the same total duration on `device`, and updates short enough to time."""
        return self.settings
