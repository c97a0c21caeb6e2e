import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from replaykit.errors import UsageError
from replaykit.replay import Field, Layout, PackReplay, ReplayBuffer, ReplayMethod
from replaykit.replay.trajectories import Trajectories


def create_buffer(windows, lengths, capacity=100):
    """Episode e observes 100e, 100e + 1, …; step t takes action t + 1 for reward t + 0.5."""
    buffer, t = ReplayBuffer(capacity, Field(), windows=windows), 0
    for episode, length in enumerate(lengths):
        for i in range(abs(length)):
            is_last, observation = i == abs(length) - 1, 100 * episode + i
            buffer.add(
                observation, t + 1, t + 0.5, observation + 1, is_last and length < 0, is_last
            )
            t += 1
    return buffer


def gather_window(buffer, anchor):
    pack = buffer.pack
    return pack.windows.gather(pack.store, pack.run_indices, np.array([[anchor]]))[0][0]


def test_window_crosses_episodes_through_final_and_reset_rows():
    rows = gather_window(create_buffer(Trajectories(5, release_every=1), [-3, 4]), 4)
    assert rows.observation.tolist() == [2, 3, 100, 101, 102]
    assert rows.action.tolist() == [2, 3, 0, 4, 5]
    assert rows.reward.tolist() == [1.5, 2.5, 0, 3.5, 4.5]
    assert rows.first.tolist() == [True, False, True, False, False]
    assert rows.terminal.tolist() == [False, True, False, False, False]
    assert rows.step_ids.tolist() == [1, 2, -1, 3, 4]


def test_truncation_is_not_terminal():
    assert not gather_window(
        create_buffer(Trajectories(5, release_every=1), [3, 4]), 4
    ).terminal.any()


def test_second_row_anchor_shifts_window_back_into_the_episode():
    buffer = create_buffer(Trajectories(4, "second", release_every=1), [6, 6])
    assert gather_window(buffer, 6).observation.tolist() == [100, 101, 102, 103]
    assert gather_window(buffer, 7).observation.tolist() == [101, 102, 103, 104]
    assert gather_window(buffer, 5).observation.tolist() == [3, 4, 5, 6]


def test_steps_are_released_in_blocks_or_at_episode_end():
    # The first two steps have no full window of four rows behind them.
    assert len(create_buffer(Trajectories(4, release_every=10), [9])) == 0
    assert len(create_buffer(Trajectories(4, release_every=10), [9, 10])) == 8
    assert (
        len(create_buffer(Trajectories(4, release_every=10, release_at_episode_end=True), [9, 3]))
        == 10
    )


def test_length_below_two_is_refused():
    with pytest.raises(UsageError, match="length=1: must be an integer >= 2"):
        Trajectories(1)


@settings(max_examples=25, deadline=None)
@given(
    st.integers(0, 99),
    st.integers(1, 3),
    st.integers(1, 7),
    st.sampled_from(["last", "second"]),
    st.booleans(),
)
def test_items_are_consecutive_rows_of_one_environment(
    seed, envs, block_size, anchor, release_at_end
):
    rng, length = np.random.default_rng(seed), 5
    windows = Trajectories(length, anchor, block_size, release_at_end)
    replay = PackReplay(Layout(Field()), windows, [ReplayMethod()] * 2, [0, 1], 9, envs=envs)
    observation = np.arange(2 * envs).reshape(2, envs) * 1000.0
    for _ in range(60):
        active, last = rng.random(2) < 0.8, rng.random(observation.shape) < 0.25
        zeros = np.zeros(observation.shape, int)
        replay.add(observation, zeros, zeros, observation + 1, zeros, last, active=active)
        observation = observation + active[:, None] * (
            1 + last
        )  # So each stream's rows count up by one.
        if replay.items.size.all():
            batch = replay.sample(8)
            assert (np.diff(batch.observation) == 1).all()
            assert (batch.step_ids == batch.ids[..., None]).sum(axis=2).min() == 1


def test_loaded_buffer_resumes_and_requires_the_same_windows(tmp_path):
    saved, loaded = (
        create_buffer(Trajectories(3, release_every=4), [5, 6]),
        create_buffer(Trajectories(3, release_every=4), []),
    )
    saved.save(tmp_path / "buffer.npz")
    loaded.load(tmp_path / "buffer.npz")
    for buffer in (saved, loaded):
        buffer.add(200, 1, 0.0, 201)
    assert len(loaded) == 11
    assert np.array_equal(saved.sample(9).observation, loaded.sample(9).observation)
    with pytest.raises(UsageError, match="was saved from"):
        create_buffer(Trajectories(4, release_every=4), []).load(tmp_path / "buffer.npz")
