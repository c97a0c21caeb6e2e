"""The buffers behind the fixtures, one for each kind of item and of sampler state."""

import numpy as np

from replaykit.methods import method_named
from replaykit.replay import Field, ReplayBuffer, Sequences, Trajectories

EPISODE_LENGTH = 7


def create_buffers():
    stack, extras = Field((2, 3), np.uint8), {"state": Field((2,))}
    return {
        "uniform": ReplayBuffer(20, stack, n_step=3, frame_stack=2, extras=extras),
        "per": ReplayBuffer(20, stack, method=method_named("per"), extras=extras, total_steps=99),
        "sequences": ReplayBuffer(20, stack, windows=Sequences(4, burn_in=2), extras=extras),
        "trajectories": ReplayBuffer(
            20, stack, windows=Trajectories(3, release_every=4), extras=extras
        ),
    }


def run_steps(buffer, steps):
    """Add `steps`, sampling and updating after each. Returns the last batch and its weights."""
    for step in steps:
        index = step % EPISODE_LENGTH
        frames = np.repeat([[step if index else 0], [step + 1], [step + 2]], 3, axis=1)
        is_last = index == EPISODE_LENGTH - 1
        buffer.add(frames[:2], step % 3, step / 2, frames[1:], is_last, state=[step, -step])
        if len(buffer):
            batch = buffer.sample(4)
            weights = buffer.loss_weights(batch)
            buffer.update(batch, td_error=1.0 + batch.slots)
    names = ("slots", "observation", "action", "reward", "state")
    arrays = {name: getattr(batch, name) for name in names if hasattr(batch, name)}
    return {name: array.tolist() for name, array in (arrays | {"weights": weights}).items()}
