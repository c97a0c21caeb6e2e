"""DreamerV3 and Plan2Explore. `dreamer` and `plan2explore` are tiny, so that a CPU trains them."""

from typing import Any

from replaykit.agents.dreamer.agent import Dreamer
from replaykit.agents.dreamer.held_out import HeldOut
from replaykit.agents.dreamer.model_learner import ModelLearner
from replaykit.agents.dreamer.plan2explore import Plan2Explore
from replaykit.agents.dreamer.sizes import SIZES, Size

_TINY_MODEL: dict[str, Any] = {
    "size": "tiny",
    "batch_size": 8,
    "batch_length": 16,
    "warmup_steps": 1_000,
    "model_rate": 5e-3,
    "observation_scale": 10,
}
_TINY_ACTOR_CRITIC: dict[str, Any] = {
    "gamma": 0.97,
    "imagine_every": 4,
    "actor_critic_rate": 1e-3,
}

TINY_MODEL = ModelLearner(**_TINY_MODEL)
TINY_DREAMER = Dreamer(**_TINY_MODEL, **_TINY_ACTOR_CRITIC, entropy_scale=1e-2)
TINY_PLAN2EXPLORE = Plan2Explore(
    **_TINY_MODEL,
    **_TINY_ACTOR_CRITIC,
    horizon=8,
    members=5,
    member_hidden=(64,),
    ensemble_rate=1e-3,
    normalise_disagreement=True,
)

AGENTS = {
    "dreamer": TINY_DREAMER,
    **{f"dreamer-{name.lower()}": Dreamer(size=SIZES[name]) for name in SIZES if name != "tiny"},
    "plan2explore": TINY_PLAN2EXPLORE,
    "world-model": TINY_MODEL,
}

__all__ = [
    "SIZES",
    "TINY_DREAMER",
    "TINY_MODEL",
    "TINY_PLAN2EXPLORE",
    "Dreamer",
    "HeldOut",
    "ModelLearner",
    "Plan2Explore",
    "Size",
]
