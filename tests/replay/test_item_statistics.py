import numpy as np
import pytest

from replaykit.replay import Field, Proportional, ReplayBuffer, ReplayMethod, Sampler
from replaykit.replay.item_statistics import create_item_table


class FirstSlot(Sampler):
    def sample(self, replay, batch_size):
        return np.zeros(batch_size, int)


def fill_buffer(sampler, step_count):
    buffer = ReplayBuffer(3, Field((1,)), method=ReplayMethod(sampler=sampler))
    for step in range(step_count):
        buffer.add([step], 0, 0.0, [step + 1])
    return buffer


def test_items_are_listed_oldest_first_and_eviction_resets_their_counts():
    buffer = fill_buffer(FirstSlot(), 3)
    buffer.sample(5)
    buffer.add([3], 0, 0.0, [4])  # Overwrites slot 0.
    buffer.sample(2)
    assert create_item_table(buffer.pack).to_dict("list") == {
        "slot": [1, 2, 0],
        "id": [1, 2, 3],
        "age": [2, 1, 0],
        "replay_count": [0, 0, 2],
    }


def test_prioritised_sampler_adds_priorities_and_probabilities():
    buffer = fill_buffer(Proportional(alpha=1.0, epsilon=1e-12), 4)
    batch = buffer.sample(100)
    buffer.update(batch, td_error=batch.ids**2)
    table = create_item_table(buffer.pack)
    assert table["priority"].tolist() == pytest.approx([1, 4, 9])
    assert table["probability"].tolist() == pytest.approx([1 / 14, 4 / 14, 9 / 14])
    assert table["replay_count"].tolist() == np.bincount(batch.ids)[1:].tolist()


def test_empty_buffer_gives_an_empty_table():
    table = create_item_table(fill_buffer(Proportional(), 0).pack)
    assert table.empty
    assert "probability" in table
