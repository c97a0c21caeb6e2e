"""RR-C, against its worked example and an explicit permutation of all slots."""

from collections import Counter

import numpy as np
import pytest

from replaykit.methods import method_named
from replaykit.methods.reshuffling import _sample_pending_slots
from replaykit.replay import Field, ReplayBuffer


def test_three_batches_of_four_sample_each_of_six_slots_twice():
    buffer = ReplayBuffer(6, Field(), method=method_named("rr-c"))
    for t in range(6):
        buffer.add(t, 0, 0.0, t + 1)
    first, second = np.concatenate([buffer.sample(4).slots for _ in range(3)]).reshape(2, 6)
    assert sorted(first) == sorted(second) == list(range(6))
    assert first.tolist() != second.tolist()


def test_overwritten_slot_is_not_sampled_again_within_an_epoch():
    buffer, slots = ReplayBuffer(6, Field(), method=method_named("rr-c")), []
    for t in range(30):
        buffer.add(t, 0, 0.0, t + 1)
        if t >= 6:
            slots += buffer.sample(1).slots.tolist()
    assert (np.sort(np.reshape(slots, (4, 6))) == np.arange(6)).all()


def sample_from_permutations(rng, sizes, capacity):
    pending = []
    for size in sizes:
        slot = capacity
        while slot >= size:
            pending = pending or rng.permutation(capacity).tolist()
            slot = pending.pop()
        yield slot


def sample_lazily(rng, sizes, capacity):
    order, slots, previous_size, state = np.zeros(capacity, int), np.zeros(1, int), 0, (0, 1.0)
    for size in sizes:
        state = _sample_pending_slots(order[:size], previous_size, *state, rng.random(8), slots)
        previous_size = size
        yield slots[0]


def test_filling_buffer_has_the_distribution_of_explicit_permutations():
    rng, trial_count = np.random.default_rng(0), 20_000
    actual, expected = (
        Counter(tuple(sample(rng, (1, 2, 3, 3), 6)) for _ in range(trial_count))
        for sample in (sample_lazily, sample_from_permutations)
    )
    assert actual.keys() == expected.keys()
    for sequence, count in expected.items():
        assert actual[sequence] == pytest.approx(count, abs=4 * (2 * count) ** 0.5)
