"""Experience replay on NumPy and Numba. This package does not import torch."""

from replaykit.replay.batch import Batch, Need
from replaykit.replay.buffer import ReplayBuffer
from replaykit.replay.components import (
    Eviction,
    ExternalData,
    LossWeight,
    ReplayMethod,
    Sampler,
    Transform,
    Uniform,
)
from replaykit.replay.layout import Field, Layout
from replaykit.replay.learner import LearnerNetworks, LearnerSpec
from replaykit.replay.pack import PackReplay
from replaykit.replay.prioritised import Importance, Prioritised, Proportional
from replaykit.replay.scaling import PerMillionSteps
from replaykit.replay.sequences import Sequences, sequence_priority
from replaykit.replay.trajectories import Trajectories
from replaykit.replay.view import ReplayView
from replaykit.replay.windows import Transitions, Windows

__all__ = [
    "Batch",
    "Eviction",
    "ExternalData",
    "Field",
    "Importance",
    "Layout",
    "LearnerNetworks",
    "LearnerSpec",
    "LossWeight",
    "Need",
    "PackReplay",
    "PerMillionSteps",
    "Prioritised",
    "Proportional",
    "ReplayBuffer",
    "ReplayMethod",
    "ReplayView",
    "Sampler",
    "Sequences",
    "Trajectories",
    "Transform",
    "Transitions",
    "Uniform",
    "Windows",
    "sequence_priority",
]
