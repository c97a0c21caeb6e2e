"""The global generators of torch, NumPy and Python, as part of a pack's state.

Built-in code samples from a `BatchedRNG`. Users' code may call `torch.distributions`, `nn.Linear`
or `np.random`, and must still be reproducible and resume exactly.
"""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from replaykit.core.rng import BatchedRNG, Seed


class GlobalRNG:
    """Seeds and checkpoints the generators of the process, which runs one pack at a time."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._torch_generators = [torch.default_generator]
        if device.type == "cuda":
            torch.cuda.init()
            self._torch_generators.append(torch.cuda.default_generators[device.index or 0])

    def seed(self, seeds: Sequence[Seed]) -> None:
        """Seed every generator from the `seeds` of a pack's runs."""
        run_generators = BatchedRNG(seeds, "global generators").generators
        seed = sum(int(generator.integers(2**32)) for generator in run_generators) % 2**32
        random.seed(seed)
        # Offsets, because all three are Mersenne Twisters and could produce the same stream.
        np.random.seed(seed ^ 1)  # noqa: NPY002
        for generator in self._torch_generators:
            generator.manual_seed(seed ^ 2)

    @contextmanager
    def fork(self, seeds: Sequence[Seed]) -> Iterator[None]:
        """Seed every generator from `seeds` within the block, and restore its state after."""
        state = self.state_dict()
        self.seed(seeds)
        try:
            yield
        finally:
            self.load_state_dict(state)

    def state_dict(self) -> dict[str, Any]:
        return {
            "python": random.getstate(),
            "numpy": np.random.get_state(),  # noqa: NPY002
            "torch": [generator.get_state() for generator in self._torch_generators],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        random.setstate(state["python"])
        np.random.set_state(state["numpy"])  # noqa: NPY002
        # Not strict: a checkpoint may be resumed on another type of device.
        for generator, generator_state in zip(self._torch_generators, state["torch"], strict=False):
            generator.set_state(generator_state)
