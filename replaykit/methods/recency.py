"""Samplers that favor recent items, or items similar to the current state: CER, ERE and AER."""

import math

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from replaykit.core.settings import Fraction, NonNegative, Positive
from replaykit.replay.components import ReplayMethod, Sampler
from replaykit.replay.scaling import PerMillionItems, ScalableCount
from replaykit.replay.view import ReplayView


class Combined(Sampler):
    """CER: a uniform batch in which one item is the newest (Zhang and Sutton, 2017)."""

    assumes_fifo = True

    def sample(self, replay: ReplayView, batch_size: int) -> np.ndarray:
        return np.append(replay.rng.integers(replay.size, size=batch_size - 1), replay.newest(0))


class EmphasisingRecent(Sampler):
    """ERE: the K updates after an episode sample from a shrinking range (Wang and Ross, 2019).

    Update k samples uniformly from the newest max(N η^(1000 k / K), `fewest`) items. N is the
    capacity, or the run's length if that is smaller.
    """

    assumes_fifo = True
    reads_episodes = True
    updates_in_bursts = True

    eta: Fraction = 0.996
    final_eta: Fraction = 1.0
    """η is annealed linearly to this value over the run."""
    fewest: ScalableCount = PerMillionItems(5_000)
    """The minimum range, in items."""

    def start(self, replay: ReplayView) -> None:
        if self.final_eta != self.eta:
            replay.require_total_steps("final_eta")
        rates = replay.learner.updates_per_step
        self.updates_per_step = rates[replay.index if len(rates) > 1 else 0]
        self.burst_step = 0
        """The environment step at which the latest burst of updates began."""
        self.burst_length, self.burst_updates = 1.0, 0
        """K and k."""

    def sample(self, replay: ReplayView, batch_size: int) -> np.ndarray:
        if replay.steps != self.burst_step:
            newest_id = np.array([replay.steps - 1])
            newest_id -= replay.envs * replay.is_reset_step(newest_id)
            first_id, _ = replay.episode_bounds(newest_id)
            episode_start = first_id[0] - (replay.envs - 1)
            steps = replay.steps - max(self.burst_step, episode_start)
            self.burst_length = max(1.0, float(steps * self.updates_per_step))
            self.burst_step, self.burst_updates = replay.steps, 0
        self.burst_updates += 1
        eta = self.eta + (self.final_eta - self.eta) * replay.progress
        exponent = 1000 * min(self.burst_updates / self.burst_length, 1)
        # A pack's capacity is that of its longest run, which must not affect this one.
        run_length = replay.total_steps + replay.envs if replay.total_steps else replay.capacity
        max_range = int(min(replay.capacity, run_length))
        item_count = min(max(int(max_range * eta**exponent), self.fewest), replay.size)
        return replay.newest(replay.rng.integers(item_count, size=batch_size))


class Attentive(Sampler):
    """AER: the B of ⌈λB⌉ uniform candidates most similar to the current state (Sun et al., 2020).

    Similarity is the cosine between raw observations, and λ is annealed linearly to 1.
    """

    extra: NonNegative = 1.5
    """The initial λ − 1."""
    anneal_share: Positive = 2 / 3
    """The fraction of the run after which λ is 1."""

    def start(self, replay: ReplayView) -> None:
        replay.require_total_steps("AER's λ")

    def sample(self, replay: ReplayView, batch_size: int) -> np.ndarray:
        factor = 1 + self.extra * max(0, 1 - replay.progress / self.anneal_share)
        slots = replay.rng.integers(replay.size, size=math.ceil(factor * batch_size))
        if len(slots) == batch_size:
            return slots
        states = _flatten_states(replay.observations(replay.ids(slots))).astype(np.float32)
        current_state = replay.observations(np.array([replay.steps - 1]), after=True)
        (current_state,) = _flatten_states(current_state)
        # The current state's norm is omitted, since it does not change the order.
        norms = np.sqrt(np.vecdot(states, states))
        similarity = states @ current_state / (norms + 1e-12)
        return slots[(-similarity).argpartition(batch_size - 1)[:batch_size]]


def _flatten_states(observations: np.ndarray) -> np.ndarray:
    """`observations` [n, ...] as [n, features], with the fields of a Dict concatenated."""
    if observations.dtype.names:
        observations = structured_to_unstructured(observations, np.dtype(np.float32))
    return observations.reshape(len(observations), -1)


METHODS = {
    "cer": ReplayMethod(sampler=Combined()),
    "ere": ReplayMethod(sampler=EmphasisingRecent()),
    "aer": ReplayMethod(sampler=Attentive()),
}
