"""R2D2 (Kapturowski et al., 2019): recurrent Q-learning from replayed sequences."""

from collections.abc import Sequence
from typing import Any, Self

import torch

from replaykit.agents.r2d2.agent import R2D2Agent
from replaykit.agents.r2d2.hyperparameters import R2D2Hyperparameters
from replaykit.agents.r2d2.resources import R2D2ResourceEstimator
from replaykit.core.rng import Seed
from replaykit.training.agent import Agent
from replaykit.training.resources import ResourceEstimator


class R2D2(R2D2Hyperparameters):
    """The settings of an R2D2 run."""

    @classmethod
    def build_agent(
        cls, runs: Sequence[Self], seeds: Sequence[Seed], device: torch.device
    ) -> Agent[Any]:
        return R2D2Agent(runs, seeds, device)

    def create_resource_estimator(self) -> ResourceEstimator[Any]:
        return R2D2ResourceEstimator(self)


AGENTS = {"r2d2": R2D2()}

__all__ = ["R2D2", "R2D2Agent"]
