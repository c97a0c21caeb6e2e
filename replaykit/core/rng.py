"""Random numbers for a pack. A run's samples do not depend on the other runs."""

import zlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from replaykit.core.checkpoint import Stateful

type Seed = int | tuple[int, ...]


class BatchedRNG(Stateful):
    """One generator per run, salted by `purpose`, so that each consumer has a separate stream."""

    checkpoint_exclude = ("_compiled",)

    def __init__(self, seeds: Sequence[Seed], purpose: str) -> None:
        salt = zlib.crc32(purpose.encode())
        self.generators = [np.random.default_rng([salt, *np.ravel(seed)]) for seed in seeds]

    def __len__(self) -> int:
        return len(self.generators)

    def uniform(self, *shape: int, active: np.ndarray | None = None) -> np.ndarray:
        """float64 in [0, 1), of shape [runs, *shape]. Runs not `active` get zeros, unsampled."""
        fill, addresses = self._compiled
        samples = np.zeros((len(addresses), *shape))
        fill(samples, addresses, active, None)
        return samples

    def sample_integers(self, limits: np.ndarray, count: int) -> np.ndarray:
        """int64 [runs, count], uniform in [0, limit) for `limits` [runs, 1]."""
        fill, addresses = self._compiled
        if limits.shape != (len(addresses), 1):
            raise ValueError(f"got limits of shape {limits.shape} for {len(addresses)} runs")
        samples = np.empty((len(addresses), count), np.int64)
        fill(samples, addresses, None, limits)
        return samples

    def normal(self, *shape: int, active: np.ndarray | None = None) -> np.ndarray:
        """Standard normal float32, of shape [runs, *shape]. Runs not `active` get zeros."""
        samples = np.zeros((len(self), *shape), np.float32)
        for run in range(len(self)) if active is None else active.nonzero()[0].tolist():
            self.generators[run].standard_normal(dtype=np.float32, out=samples[run])
        return samples

    @cached_property
    def _compiled(self) -> tuple[Any, np.ndarray]:
        # Imported here, so that commands that sample nothing do not load Numba.
        from replaykit.kernels.rng_kernels import fill_uniform, get_generator_addresses

        return fill_uniform, get_generator_addresses(self.generators)

    def __getstate__(self) -> dict[str, Any]:
        """Omits the cached addresses, which are invalid for a copy's generators."""
        return self.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).pop("_compiled", None)
        super().load_state_dict(state)
