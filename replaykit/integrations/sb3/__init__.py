"""Stable-Baselines3's DQN, SAC and TD3, with the additional argument `replay_method`."""

from replaykit.errors import import_optional

import_optional("stable_baselines3", "sb3")

from replaykit.integrations.sb3.algorithms import DQN, SAC, TD3  # noqa: E402

__all__ = ["DQN", "SAC", "TD3"]
