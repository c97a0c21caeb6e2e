"""A fixed table of steps, from which n-step transitions are gathered."""

from collections.abc import Iterable

import numpy as np

from replaykit.datasets.episodes import Episode
from replaykit.errors import UsageError
from replaykit.replay.batch import Batch


class TransitionTable:
    """Holds each frame once: observation i is `frames[frame_indices[i] :][:frame_stack]`."""

    def __init__(self, episodes: Iterable[Episode], frame_stack: int) -> None:
        self.frame_stack = frame_stack
        parts, frame_count = [], 0
        for frames, actions, rewards, terminals in episodes:
            if frame_stack > 1:
                if (frames[1:, :-1] != frames[:-1, 1:]).any():
                    raise UsageError("its stacks of frames do not advance by one frame per step")
                frames = np.concatenate([frames[0, :-1], frames[:, -1]], dtype=frames.dtype)
            steps = np.arange(len(rewards))
            stops = np.append(terminals.nonzero()[0], steps[-1])
            lengths = stops[stops.searchsorted(steps)] - steps + 1
            parts.append((frames, frame_count + steps, actions, rewards, terminals, lengths))
            frame_count += len(frames)
        if not parts:
            raise UsageError("it has no steps")
        arrays = [np.concatenate(part, dtype=part[0].dtype) for part in zip(*parts, strict=True)]
        self.frames, self.frame_indices, self.actions, self.rewards, self.terminals = arrays[:-1]
        self.max_lengths = arrays[-1]
        """The steps from each one to its next termination or its episode's end, inclusive."""
        self.nbytes = sum(array.nbytes for array in arrays)

    def __len__(self) -> int:
        return len(self.rewards)

    def gather(
        self, indices: np.ndarray, n_step: int, gamma: float, reward_clip: float | None
    ) -> Batch:
        """The transitions that start at `indices` [B], as `Transitions` defines them."""
        lengths = np.minimum(self.max_lengths[indices], n_step)
        offsets = np.arange(n_step)
        rewards = self.rewards.take(indices[:, None] + offsets, mode="clip")
        if reward_clip:
            rewards = rewards.clip(-reward_clip, reward_clip)
        returns = (rewards * (offsets < lengths[:, None]) * gamma**offsets).sum(axis=1)
        discounts = gamma**lengths * ~self.terminals[indices + lengths - 1]
        first_frames = self.frame_indices[indices]
        return Batch(
            observation=self._read_observations(first_frames),
            action=self.actions.take(indices, axis=0),
            reward=returns.astype(np.float32),
            discount=discounts.astype(np.float32),
            next_observation=self._read_observations(first_frames + lengths),
        )

    def _read_observations(self, first_frames: np.ndarray) -> np.ndarray:
        if self.frame_stack > 1:
            first_frames = first_frames[:, None] + np.arange(self.frame_stack)
        return self.frames.take(first_frames, axis=0)
