"""`add` stores a step exactly, or refuses it with the cause and changes nothing."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from replaykit.errors import UsageError
from replaykit.methods.staged import Staged
from replaykit.replay import Field, ReplayBuffer, ReplayMethod, Sequences, Trajectories


def add_interleaved(buffer, env_count, block_size=1, episode_length=10**6):
    """Environment e observes 1000e, 1000e + 1, …, and adds `block_size` steps in its turn."""
    for block_start in range(0, 12 * block_size, block_size):
        for env_index in range(env_count):
            for t in range(block_start, block_start + block_size):
                observation, terminated = 1000 * env_index + t, (t + 1) % episode_length == 0
                buffer.add(observation, 0, 1.0, observation + 1, terminated)


def create_stack_buffer(**options):
    return ReplayBuffer(50, Field((3,), np.int32), frame_stack=3, **options)


@pytest.mark.parametrize(("env_count", "block_size"), [(2, 1), (16, 1), (2, 4), (5, 32)])
@pytest.mark.parametrize(
    "options",
    [
        {"n_step": 3},
        {"windows": Sequences(4)},
        {"windows": Trajectories(4)},
        {"method": ReplayMethod(eviction=Staged()), "total_steps": 10_000},
    ],
)
def test_interleaved_environments_are_refused(env_count, block_size, options):
    with pytest.raises(UsageError, match="several environments share one buffer"):
        add_interleaved(ReplayBuffer(100, Field(), **options), env_count, block_size)


def test_interleaving_is_detected_across_episode_ends():
    with pytest.raises(UsageError, match="several environments"):
        add_interleaved(ReplayBuffer(100, Field(), n_step=2), env_count=2, episode_length=2)


def test_environments_that_alternate_irregularly_are_refused():
    buffer, rng = ReplayBuffer(100, Field(), n_step=3), np.random.default_rng(0)
    observations = 1_000 * np.arange(8)
    with pytest.raises(UsageError, match="several environments"):
        for env_index in rng.integers(8, size=100).repeat(rng.integers(2, 6, size=100)):
            buffer.add(observations[env_index], 0, 1.0, observations[env_index] + 1)
            observations[env_index] += 1


@pytest.mark.parametrize("state_count", [30, 500])
def test_resets_that_match_earlier_states_by_chance_are_accepted(state_count):
    buffer = ReplayBuffer(100, Field(), n_step=3)
    episodes = np.random.default_rng(0).integers(state_count, size=(2_000, 3))
    for states in episodes:
        for t in range(2):
            buffer.add(states[t], 0, 1.0, states[t + 1])
    assert buffer.pack.store.episode_counts[0] == (episodes[1:, 0] != episodes[:-1, 2]).sum()


def test_one_step_transitions_may_be_added_in_any_order():
    buffer = ReplayBuffer(100, Field())
    add_interleaved(buffer, env_count=4)
    batch = buffer.sample(200)
    assert len(buffer) == 48
    np.testing.assert_array_equal(batch.next_observation, batch.observation + 1)


def test_unannounced_time_limits_in_a_small_state_space_are_truncations():
    buffer, rng = ReplayBuffer(100, Field(), n_step=3), np.random.default_rng(0)
    for _ in range(1_000):
        states = rng.integers(8, size=5)
        for t in range(4):
            buffer.add(states[t], 0, 1.0, states[t + 1])
    # A reset is invisible in the one case of eight where it repeats the final state.
    assert buffer.pack.store.episode_counts[0] == pytest.approx(875, abs=50)


def test_buffer_continues_after_refusing_an_interleaved_step():
    buffer = ReplayBuffer(100, Field(), n_step=2, gamma=1)
    with pytest.raises(UsageError):
        add_interleaved(buffer, env_count=2)
    for observation in (1002, 1003):
        buffer.add(observation, 0, 1.0, observation + 1)
    batch = buffer.sample(200)
    assert set(batch.next_observation[batch.observation == 1001]) == {1003}


@pytest.mark.parametrize("flags", [np.zeros(4, bool), [False] * 4, False])
def test_batched_step_is_refused(flags):
    observations = np.zeros((4, 2))
    with pytest.raises(UsageError, match=r"shape \(2,\), not \(4, 2\).*set num_envs"):
        ReplayBuffer(9, Field((2,))).add(observations, [0] * 4, [0] * 4, observations, flags, flags)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("frame_stack", [1, 2])
def test_nan_in_observation_is_not_a_reset(dtype, frame_stack):
    frames = np.array([[t, np.nan] for t in [0, *range(9)]])
    options = {"n_step": 3, "gamma": 1, "frame_stack": frame_stack, "padding": "repeat"}
    buffer = ReplayBuffer(20, Field((2, 2), dtype), **options)
    for t in range(8):
        buffer.add(frames[t : t + 2], t, 1.0, frames[t + 1 : t + 3])
    batch = buffer.sample(100)
    assert set(batch.reward) == {3}
    np.testing.assert_array_equal(batch.observation, frames[batch.action[:, None] + [0, 1]])


def test_nan_differs_from_a_number():
    buffer = ReplayBuffer(20, Field(), n_step=2, gamma=1)
    buffer.add(0, 0, 1.0, np.nan)
    buffer.add(5, 0, 10.0, 6)
    assert buffer.sample(1).reward == 1


@pytest.mark.parametrize(
    ("observation", "next_observation", "message"),
    [
        ([0, 1, 2], [2, 3, 4], r"next_observation\[:-1\] must equal observation\[1:\]"),
        ([0, 1, 2], [3, 0, 1], "must equal observation"),  # Newest frame first.
        ([0, 1, 2], [0, 0, 9], "pass its final observation"),
        ([7, 1, 2], [1, 2, 3], "neither the previous step's next_observation"),
        ([4, 5, 6], [5, 6, 7], "For several environments"),
    ],
)
def test_inconsistent_frame_stack_is_refused_without_change(observation, next_observation, message):
    buffer = create_stack_buffer(n_step=2, gamma=1)
    buffer.add([0, 0, 1], 0, 1.0, [0, 1, 2])
    with pytest.raises(UsageError, match=message):
        buffer.add(observation, 0, 100.0, next_observation)
    buffer.add([0, 1, 2], 0, 10.0, [1, 2, 3])
    item = buffer.sample(1)[0]
    assert (len(buffer), item.reward, item.next_observation.tolist()) == (1, 11, [1, 2, 3])


def test_unannounced_reset_to_the_same_frame_is_detected_by_its_padding():
    buffer = create_stack_buffer()
    buffer.add([0, 0, 1], 0, 0.0, [0, 1, 2])
    buffer.add([0, 0, 2], 1, 0.0, [0, 2, 3])
    batch = buffer.sample(50)
    np.testing.assert_array_equal(batch.observation, np.array([[0, 0, 1], [0, 0, 2]])[batch.action])


def test_stop_bootstrap_zeroes_the_discount_and_continues_the_stack():
    stacks = sliding_window_view(np.array([0, 0, *range(1, 9)]), 3)
    buffer = create_stack_buffer(n_step=2, gamma=0.5)
    for t in range(7):
        buffer.add(stacks[t], t, 1.0, stacks[t + 1], stop_bootstrap=t == 2)
    batch = buffer.sample(200)
    np.testing.assert_array_equal(batch.observation, stacks[batch.action])
    assert (batch.discount == np.array([0.25, 0, 0, 0.25, 0.25, 0.25])[batch.action]).all()
    assert (batch.reward == np.where(batch.action == 2, 1, 1.5)).all()


def test_terminated_without_reset_names_stop_bootstrap():
    buffer = create_stack_buffer()
    buffer.add([0, 0, 1], 0, 0.0, [0, 1, 2], terminated=True)
    with pytest.raises(UsageError, match="stop_bootstrap=True"):
        buffer.add([0, 1, 2], 0, 0.0, [1, 2, 3])


@pytest.mark.parametrize("windows", [None, Sequences(2), Trajectories(2, release_every=1)])
def test_float16_fields_survive_sampling_and_saving(windows, tmp_path):
    field = Field((1,), np.float16)
    saved, loaded = (
        ReplayBuffer(9, field, field, windows=windows, extras={"state": field}) for _ in range(2)
    )
    saved.add([0.1], [-1.25], 1.0, [3], terminated=True, state=[0.5])
    saved.save(tmp_path / "buffer.npz")
    loaded.load(tmp_path / "buffer.npz")
    batch = loaded.sample(1)
    assert batch.observation.dtype == batch.action.dtype == np.float16
    assert (batch.observation.flat[0], batch.action.min()) == (np.float16(0.1), -1.25)
    if not isinstance(windows, Trajectories):
        assert (batch.state.dtype, batch.state.flat[0]) == (np.float16, 0.5)


def test_float16_overflow_is_refused():
    with pytest.raises(UsageError, match="float16, which cannot represent 100000"):
        ReplayBuffer(9, Field((2,), np.float16)).add([1, 1e5], 0, 0.0, [1, 2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"observation": Field((), object)}, "observation has dtype object"),
        ({"observation": Field((), "U3")}, "observation has dtype <U3"),
        ({"observation": Field((), ">f4")}, "observation has dtype >f4"),
        ({"observation": Field((), "bfloat")}, "not a NumPy dtype"),
        ({"observation": (2,)}, "observation must be a Field"),
        ({"action": Field((), np.longdouble)}, "action has dtype"),
        ({"extras": {"info": Field((), object)}}, "info has dtype object"),
        ({"extras": {"episode": Field()}}, "'episode' has a reserved name"),
        ({"padding": "zeros"}, "did you mean zero"),
    ],
)
def test_unsupported_layout_is_refused_at_construction(options, message):
    with pytest.raises(UsageError, match=message):
        ReplayBuffer(9, **{"observation": Field(), **options})
