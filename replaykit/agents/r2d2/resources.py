"""R2D2's memory, pack size and timing trial."""

import math

import numpy as np

from replaykit.agents.r2d2.hyperparameters import R2D2Hyperparameters
from replaykit.networks.torso import count_convolution_weights, count_features, is_image
from replaykit.training.resources import FLOAT32_BYTES, ResourceEstimator


class R2D2ResourceEstimator(ResourceEstimator[R2D2Hyperparameters]):
    """Counts the LSTM, and the recurrent states that are stored with the windows."""

    size_settings = "width or convolutions"

    def count_parameters(self) -> int:
        settings, shape = self.settings, self.settings.get_spaces().observation.shape
        feature_count = count_features(shape, settings.convolutions)
        dense_weights = settings.width * (feature_count + 10 * settings.width)
        return count_convolution_weights(shape, settings.convolutions) + dense_weights

    def estimate_network_bytes(self) -> int:
        """Six copies of the weights, and a batch's inputs and activations."""
        settings, windows = self.settings, self.settings.create_windows([self.settings])
        values_per_step = (
            3 * math.prod(settings.get_spaces().observation.shape) + 20 * settings.width
        )
        batch_steps = settings.batch_size * (windows.burn_in + windows.length)
        return FLOAT32_BYTES * (6 * self.count_parameters() + batch_steps * values_per_step)

    def estimate_memory_bytes(self) -> int:
        settings, windows = self.settings, self.settings.create_windows([self.settings])
        item_count, trace_every = settings.get_item_capacity(), settings.discrepancy_every
        state_count = item_count + settings.envs * (windows.burn_in + windows.length)
        traced_steps = item_count * windows.length // trace_every if trace_every else 0
        state_bytes = FLOAT32_BYTES * settings.width * (2 * state_count + traced_steps)
        return super().estimate_memory_bytes() + state_bytes * settings.recurrent

    def get_max_pack_size(self) -> int:
        if self._has_convolutions():
            return 1
        return int(np.clip(24_000_000 // self.estimate_network_bytes(), 1, 32))

    def get_trial_settings(self, device: str) -> R2D2Hyperparameters:
        settings = self.settings
        if not self._has_convolutions() or device != "cpu":
            return settings
        # A full-size trial would take minutes, and CPU time is linear in the number of images.
        batch_size = min(settings.batch_size, 8)
        return settings.replace(
            envs=min(settings.envs, 8),
            batch_size=batch_size,
            updates_per_step=settings.updates_per_step * settings.batch_size / batch_size,
        )

    def _has_convolutions(self) -> bool:
        settings = self.settings
        return is_image(settings.get_spaces().observation.shape) and bool(settings.convolutions)
