"""The base class of every agent's settings: how a sweep starts, sizes and validates its runs."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Self

import gymnasium as gym
import torch

from replaykit.core.jobs import Job
from replaykit.core.rng import Seed
from replaykit.envs.dependencies import list_env_dependencies
from replaykit.envs.make import find_spec
from replaykit.errors import UsageError
from replaykit.training.agent import Agent
from replaykit.training.global_rng import GlobalRNG
from replaykit.training.hyperparameters import SPACES_CACHE, Hyperparameters
from replaykit.training.loop import TrainingLoop
from replaykit.training.probes import Probe
from replaykit.training.resources import ResourceEstimator
from replaykit.training.timing import estimate_pack_seconds


class AgentSettings(Hyperparameters):
    """A run of the training loop. A subclass adds its hyperparameters and defines `build_agent`."""

    probes: tuple[Probe, ...] = ()

    per_run_fields = Hyperparameters.per_run_fields | {"probes"}

    @classmethod
    def build_agent(
        cls, runs: Sequence[Self], seeds: Sequence[Seed], device: torch.device
    ) -> Agent[Any]:
        """The agent that trains the pack of `runs`, with one of `seeds` each, on `device`."""
        raise NotImplementedError

    def create_resource_estimator(self) -> ResourceEstimator[Any]:
        """The estimator of this run's memory, cost and maximum pack size."""
        return ResourceEstimator(self)

    @classmethod
    def start(cls, runs: Sequence[Self], seeds: Sequence[Seed], device: str = "cpu") -> Job:
        runs = [run.resolve_defaults() for run in runs]
        global_rng = GlobalRNG(torch.device(device))
        global_rng.seed(seeds)  # Before `build_agent`, since torch.nn layers initialize from it.
        agent = cls.build_agent(runs, seeds, global_rng.device)
        agent.validate_run_axis()
        return runs[0].get_loop_class()(agent, [run.probes for run in runs], global_rng)

    def get_loop_class(self) -> type[TrainingLoop]:
        return TrainingLoop

    def check(self, device: str) -> None:
        _validate_device(device)
        super().check(device)
        self.create_resource_estimator().validate_parameter_count()

    def get_max_pack_size(self) -> int:
        return self.create_resource_estimator().get_max_pack_size()

    def estimate_memory_bytes(self) -> int:
        return self.create_resource_estimator().estimate_memory_bytes()

    def estimate_result_bytes(self) -> int:
        policy_bytes = self.create_resource_estimator().estimate_policy_bytes()
        return super().estimate_result_bytes() + policy_bytes

    def estimate_cost(self) -> float:
        return self.create_resource_estimator().estimate_cost()

    @classmethod
    def estimate_seconds(cls, runs: Sequence[Self], device: str) -> float:
        trial_runs = [run.create_resource_estimator().get_trial_settings(device) for run in runs]
        return estimate_pack_seconds(trial_runs, device)

    def get_code_dependencies(self) -> list[Any]:
        return [*super().get_code_dependencies(), *list_env_dependencies(find_spec(self.env))]

    def get_precision(self, device: str) -> str:
        return "float32"

    def get_worker_context(self) -> Any:
        """The environment's registration, which a user's file may have made in this process."""
        return find_spec(self.env)

    def initialize_worker(self, context: Any) -> None:
        with suppress(UsageError):  # Let a library register its ids first, or it would warn.
            find_spec(self.env)
        gym.registry[context.id] = context
        SPACES_CACHE.clear()  # A cluster worker can outlive an edit to the environment.
        torch.set_num_threads(1)
        # Adam's moments for inactive units decay into denormals, which are very slow to multiply.
        torch.set_flush_denormal(True)


def _validate_device(name: str) -> None:
    device_type, _, index = name.partition(":")
    if name != "cpu" and (device_type != "cuda" or not (index or "0").isdecimal()):
        raise UsageError(f"unknown device {name!r}: choose cpu, cuda or cuda:N")
    if device_type == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise UsageError(f"there is no device {name}: torch sees {torch.cuda.device_count()} GPUs")
