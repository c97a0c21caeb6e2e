"""Uniform replay, and proportional prioritized replay (Schaul et al., 2016)."""

from replaykit.replay.components import ReplayMethod
from replaykit.replay.prioritised import Importance, Proportional

METHODS = {
    "uniform": ReplayMethod(),
    "per": ReplayMethod(
        sampler=Proportional(alpha=0.6), weights=(Importance(beta=0.4, final_beta=1.0),)
    ),
}
