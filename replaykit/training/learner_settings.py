"""The settings by which DQN, SAC and TD3 vary their networks."""

from collections.abc import Sequence
from typing import Any

from replaykit.core.settings import StepCount, Widths
from replaykit.errors import UsageError
from replaykit.networks.mlp import Activation
from replaykit.training.architecture import Architecture
from replaykit.training.custom_module import ModuleFactory
from replaykit.training.loop import TrainingLoop
from replaykit.training.resets import ResettingLoop
from replaykit.training.settings import AgentSettings


class LearnerSettings(AgentSettings):
    """The agent must define `reset_networks`."""

    hidden: Widths = (64, 64)
    activation: Activation = "relu"
    """After each hidden dense layer. Convolutions use ReLU."""
    layer_norm: bool = False
    """Normalize each hidden dense layer of the Q-network or critics, before its activation."""
    reset_interval: StepCount | None = None
    """Steps between re-initializations of all networks and optimizers. The replay is kept."""
    network: ModuleFactory = None
    """Replaces the dense layers: `network(input_size, output_size)` is a module for one run."""
    torso: ModuleFactory = None
    """Replaces the convolutions: `torso(observation_shape)` maps a batch to [batch, features]."""

    supports_dict_observations = True

    def get_architectures(self) -> Sequence[Architecture]:
        """The agent's networks. The last one computes Q."""
        raise NotImplementedError

    def has_custom_modules(self) -> bool:
        return any(item.head_factory or item.torso_factory for item in self.get_architectures())

    def get_max_pack_size(self) -> int:
        can_be_packed = all(item.can_be_packed() for item in self.get_architectures())
        return super().get_max_pack_size() if can_be_packed else 1

    def check(self, device: str) -> None:
        super().check(device)
        factories = [architecture.head_factory for architecture in self.get_architectures()]
        if (self.layer_norm and factories[-1]) or (self.activation != "relu" and all(factories)):
            raise UsageError(
                f"layer_norm={self.layer_norm} and activation={self.activation!r} configure the "
                f"built-in layers, which {factories[-1]!r} replaces: leave them at their defaults"
            )

    def get_loop_class(self) -> type[TrainingLoop]:
        return ResettingLoop if self.reset_interval else TrainingLoop

    def get_pack_key(self) -> tuple[Any, ...]:
        """The runs of a pack must be reset at the same updates."""
        schedule = (self.warmup_steps, self.updates_per_step) if self.reset_interval else None
        return *super().get_pack_key(), schedule
