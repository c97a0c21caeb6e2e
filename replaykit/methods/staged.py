"""SEM, the staged experience mechanism (ICTAI 2020): an eviction rule that keeps data diverse."""

from collections import deque

import numpy as np

from replaykit.core.settings import Count, NonNegative
from replaykit.kernels.jit import njit
from replaykit.replay.batch import Batch
from replaykit.replay.components import Eviction, ReplayMethod
from replaykit.replay.episodes import EpisodeLog
from replaykit.replay.scaling import PerMillionSteps
from replaykit.replay.view import ReplayView


class Staged(Eviction):
    """Evicts first the sampled items whose episode's return is close to the current mean.

    With m the mean of the latest returns, f twice their standard deviation after scaling to
    [0, 1], G_i the return of item i's episode and e_i = |G_i − m|, a batch queues the items with

        (1 − e_i / max e)^(c f) + u > 1.5,   with one u ~ U(0, 1) for the batch.

    Until the replay is full, nothing is evicted and this is uniform replay.
    """

    reads_episodes = True

    window: Count = 10
    """The number of latest returns from which m and f are computed."""
    exponent: NonNegative = 1.0
    """c."""

    def start(self, replay: ReplayView) -> None:
        self.queue: deque[int] = deque()
        self.is_queued = np.zeros(replay.capacity, bool)
        self.log = EpisodeLog(replay.envs)

    def added(self, replay: ReplayView, slots: np.ndarray) -> None:
        self.log.sync(replay.get_episode_table())

    def update(self, replay: ReplayView, batch: Batch) -> None:
        self.log.sync(table := replay.get_episode_table())
        episodes = replay.read("episode", batch.ids)
        slots, returns = _select_finished(
            batch.slots, batch.ids, episodes, table.counts, table.returns
        )
        if len(slots):
            latest_returns = self.log.episodes["total_reward"][-self.window :].copy()
            similarity = compute_similarity(returns, latest_returns, self.exponent)
            self._enqueue_slots(slots[similarity + replay.rng.random() > 1.5])

    def evict(self, replay: ReplayView) -> int:
        if not self.queue:
            slot_count = -(-replay.capacity // 10)
            self._enqueue_slots(replay.rng.integers(replay.capacity, size=slot_count))
        slot = self.queue.popleft()
        self.is_queued[slot] = False
        return slot

    def metrics(self, replay: ReplayView) -> dict[str, float]:
        return {"marked_share": len(self.queue) / max(replay.size, 1)}

    def estimate_bytes_per_item(self) -> int:
        return 40

    def _enqueue_slots(self, slots: np.ndarray) -> None:
        if len(slots):
            self.queue.extend(dict.fromkeys(slots[~self.is_queued[slots]].tolist()))
            self.is_queued[slots] = True


@njit(cache=True)
def _select_finished(
    slots: np.ndarray,
    ids: np.ndarray,
    episodes: np.ndarray,
    counts: np.ndarray,
    returns: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The `slots` whose `episodes` have finished, and those episodes' returns."""
    env_indices = ids % len(counts)
    (indices,) = (episodes < counts[env_indices]).nonzero()
    return slots[indices], np.array([returns[env_indices[i], episodes[i]] for i in indices])


@njit(cache=True)
def compute_similarity(
    returns: np.ndarray, latest_returns: np.ndarray, exponent: float
) -> np.ndarray:
    """(1 − e / max e)^(c f) for each of `returns`, or infinity if they all equal m."""
    # Shifted, since the mean of equal returns may otherwise differ from them by rounding.
    returns, latest_returns = returns - latest_returns[0], latest_returns - latest_returns[0]
    distance = np.abs(returns - latest_returns.mean())
    if not distance.any():
        return np.full(len(returns), np.inf)
    dispersion = 2 * latest_returns.std() / (np.ptp(latest_returns) or 1)
    return (1 - distance / distance.max()) ** (exponent * dispersion)


METHODS = {"sem": ReplayMethod(eviction=Staged(), capacity=PerMillionSteps(100_000))}
