"""Keeping runs stored by the first release apart from new ones, and loading their policies.

That release passed ale-py's v0 and v4 ids through without the Atari protocol, guessed the
channel axis of every image, flattened images in a Dict, and accepted integer Box actions.
"""

from typing import Any

import gymnasium as gym

from replaykit.envs.atari import is_pre_v5_spec
from replaykit.envs.make import VERSION_1_OPTION


def get_env_id_salt(env_id: str) -> str:
    """Text for the run id if the observations of `env_id` have changed, and "" otherwise."""
    spec = gym.registry.get(env_id.rpartition(":")[2])
    return "atari protocol" if spec and is_pre_v5_spec(spec) else ""


def upgrade_version_1_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """A version 1 record's serialized agent `settings`, set to rebuild its environment."""
    return settings | {"env_options": settings["env_options"] | {VERSION_1_OPTION: True}}
