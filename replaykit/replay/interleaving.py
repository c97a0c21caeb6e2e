"""Detects added steps that are not the consecutive steps of their environment."""

from collections import deque

import numpy as np

from replaykit.errors import UsageError
from replaykit.replay.storage import StepStore

MAX_CONSECUTIVE_RESETS = 3
MAX_PERIODIC_RESETS = 8
"""Larger, because a reset in a small state space can match an earlier state by chance."""
MAX_PERIOD = 1024
MAX_RESUMPTION_RATIO = 4
"""Distinct resumed frames per reset that resumes nothing. Chance matches give at most about 1."""


class InterleavingDetector:
    """A `ResetValidator` that accepts occasional unannounced resets, and refuses three patterns.

    Consecutive: no step between the resets continues its episode, as when environments alternate
    at every step. Periodic: each reset resumes the episode that was interrupted a fixed number of
    resets earlier, as when they alternate in blocks of steps. Irregular: most resets resume an
    interrupted episode, each at a different frame, as with asynchronous actors.
    """

    def __init__(self) -> None:
        self._interrupted_frames: deque[int] = deque(maxlen=MAX_PERIOD)
        """The hash of the frame that each reset discarded, newest first."""
        self._continued_steps, self._consecutive_count = -1, 0
        self._period, self._periodic_count = 0, 0
        self._resumed_frames: set[int] = set()
        self._unmatched_count = 0

    def __call__(self, store: StepStore, observation: np.ndarray, _: np.ndarray) -> None:
        step = int(store.step_counts[0])
        expected_frame = store.frame_rows[step % store.row_count, 0]
        frame_hash = hash(observation[-len(expected_frame) :].tobytes())
        hashes = self._interrupted_frames
        period = hashes.index(frame_hash) + 1 if frame_hash in hashes else 0
        periodic_count = self._periodic_count + 1 if period == self._period else 1
        continued_steps = step - int(store.episode_counts[0])
        is_consecutive = continued_steps == self._continued_steps
        consecutive_count = self._consecutive_count + 1 if is_consecutive else 1
        max_resumed_count = MAX_PERIODIC_RESETS + MAX_RESUMPTION_RATIO * self._unmatched_count
        is_periodic = period and periodic_count > MAX_PERIODIC_RESETS
        is_irregular = period and len(self._resumed_frames) > max_resumed_count
        if consecutive_count > MAX_CONSECUTIVE_RESETS or is_periodic or is_irregular:
            raise UsageError(
                f"observation repeatedly differs from the previous next_observation (step {step}), "
                "as when several environments share one buffer, which would truncate its "
                "multi-step returns and episodes. Set num_envs and add their steps together; if "
                "these are resets, pass truncated=True on the step before each"
            )
        if period:
            self._resumed_frames.add(frame_hash)
        else:
            self._unmatched_count += 1
        hashes.appendleft(hash(expected_frame.tobytes()))
        self._continued_steps, self._consecutive_count = continued_steps, consecutive_count
        self._period, self._periodic_count = period, periodic_count


class DiscontinuityDetector:
    """A `ResetValidator` for vector environments: refuses consecutive unannounced resets of one.

    Unless `needs_order`, only steps whose observation equals their next observation count, which
    is how an observation array that the environment overwrites appears.
    """

    def __init__(self, envs: int, needs_order: bool) -> None:
        self._needs_order, self._step = needs_order, -1
        self._consecutive_counts = np.zeros(envs, np.int64)

    def __call__(
        self, store: StepStore, observation: np.ndarray, next_observation: np.ndarray
    ) -> None:
        is_reset, step = store.get_reset_mask(), int(store.step_counts[0])
        is_overwritten = (observation == next_observation).reshape(len(is_reset), -1).all(axis=1)
        is_counted = is_reset & (is_overwritten | self._needs_order)
        counts = (self._consecutive_counts * (step == self._step + 1) + 1) * is_counted
        if counts[env_index := counts.argmax()] > MAX_CONSECUTIVE_RESETS:
            cause = (
                "It equals next_observation, as when the environment reuses its array "
                "(copy=False): copy each observation before the next step"
                if is_overwritten[env_index]
                else "Pass the previous next_observation unchanged, or truncated=True before a "
                "reset. One-step transitions may come in any order with autoreset_mode='disabled'"
            )
            raise UsageError(
                f"observation of environment {env_index} repeatedly differs from the "
                f"previous next_observation (step {step}). {cause}"
            )
        self._step, self._consecutive_counts = step, counts
