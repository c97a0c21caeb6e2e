"""ReplayBuffer on Gymnasium's vector environments, against the steps that each one logs."""

import pickle
from copy import deepcopy
from functools import partial
from itertools import pairwise

import gymnasium as gym
import numpy as np
import pytest
from ale_py.vector_env import AtariVectorEnv
from gymnasium.vector import AsyncVectorEnv, AutoresetMode
from gymnasium.wrappers import FrameStackObservation
from vector_cases import (
    Step,
    assert_same_batches,
    gather_all,
    iter_steps,
    make_vector_env,
)

from replaykit.errors import UsageError
from replaykit.replay import Field, ReplayBuffer, Sequences, Trajectories

ALL_MODES = pytest.mark.parametrize("mode", list(AutoresetMode))


def compute_transitions(steps, n_step, gamma=0.5):
    """Each step's n-step transition, in the order of a batch's fields."""
    for start, anchor in enumerate(steps):
        total, discount = 0.0, 1.0
        for step in steps[start : start + n_step]:
            total += discount * step.reward
            discount *= 0 if step.terminated else gamma
            if step.terminated or step.truncated:
                break
        yield anchor.observation, anchor.action, total, discount, step.next_observation


def to_keys(rows):
    return [b"".join(np.asarray(value, float).tobytes() for value in row) for row in rows]


def list_item_keys(buffer):
    return to_keys(zip(*vars(gather_all(buffer)).values(), strict=True))


def list_expected_keys(logs, n_step):
    return [key for steps in logs for key in to_keys(compute_transitions(steps, n_step))]


@ALL_MODES
@pytest.mark.parametrize("cls", [gym.vector.SyncVectorEnv, AsyncVectorEnv])
def test_buffer_holds_exactly_the_steps_of_the_environments(mode, cls):
    envs = make_vector_env(mode, cls=cls)
    buffer = ReplayBuffer.from_env(envs, 1000, gamma=0.5)
    for step in iter_steps(envs, 60):
        buffer.add(*step)
    logs = envs.get_attr("steps")
    envs.close()
    assert (sum(map(len, logs)) < 180) == (mode == AutoresetMode.NEXT_STEP)
    assert sorted(list_item_keys(buffer)) == sorted(list_expected_keys(logs, n_step=1))


@ALL_MODES
@pytest.mark.parametrize("end_probabilities", [(0.1, 0.3, 0.02), (2, 2), (0, 2, 0), (0.5,)])
@pytest.mark.parametrize(
    ("capacity", "n_step", "padding"),
    [(1, 1, None), (7, 3, "zero"), (40, 2, "repeat"), (90, 3, None)],
)
def test_returns_and_stacks_stay_in_their_environment_as_the_ring_wraps(
    mode, end_probabilities, capacity, n_step, padding
):
    padding_type = "zero" if padding == "zero" else "reset"
    stack = partial(FrameStackObservation, stack_size=3, padding_type=padding_type)
    envs = make_vector_env(mode, end_probabilities, stack if padding else lambda env: env)
    options = {"frame_stack": 3, "padding": padding} if padding else {}
    buffer = ReplayBuffer.from_env(envs, capacity, n_step=n_step, gamma=0.5, **options)
    logs, anchors_by_step = envs.get_attr("steps"), []
    for step in iter_steps(envs, 130):
        buffer.add(*step)
        anchors_by_step.append([len(steps) for steps in logs])
        if len(anchors_by_step) % 9 == 0:
            counts = [[0] * len(logs), *anchors_by_step[: len(anchors_by_step) - n_step + 1]]
            keys = [to_keys(compute_transitions(steps, n_step)) for steps in logs]
            expected = [
                keys[env_index][before]
                for previous, current in pairwise(counts)
                for env_index, before in enumerate(previous)
                if current[env_index] > before
            ]
            assert list_item_keys(buffer) == expected[-capacity:]


@ALL_MODES
@pytest.mark.parametrize("capacity", [12, 1000])
@pytest.mark.parametrize(
    "windows",
    [Sequences(4, burn_in=2), Trajectories(5, "last", 1), Trajectories(4, "second", 10**3, True)],
    ids=repr,
)
def test_windows_equal_those_of_one_buffer_per_environment(mode, capacity, windows):
    def list_keys(buffer):
        fields = vars(gather_all(buffer))
        fields.pop("step_ids", None)
        return to_keys(zip(*fields.values(), strict=True))

    envs = make_vector_env(mode, (0.1, 0.6, 0.3))
    buffer = ReplayBuffer.from_env(envs, capacity, windows=windows)
    for step in iter_steps(envs, 150):
        buffer.add(*step)
    expected = []
    for steps in envs.get_attr("steps"):
        single = ReplayBuffer(1000, envs.single_observation_space, windows=windows)
        for step in steps:
            single.add(*step)
        expected += list_keys(single)
    actual = list_keys(buffer)
    # Reset rows can fill a stream's first trajectories a step earlier than in a single buffer.
    surplus = 3 if isinstance(windows, Trajectories) and capacity > len(expected) else 0
    assert min(capacity, len(expected)) <= len(actual)
    assert len([key for key in actual if key not in expected]) <= surplus
    assert capacity < len(expected) or set(expected) <= set(actual)


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_atari_vector_env_keeps_stacks_and_final_observations(mode):
    envs = AtariVectorEnv(
        "pong", 2, autoreset_mode=mode, max_num_frames_per_episode=60, noop_max=0, num_threads=1
    )
    other_mode = {"SameStep": "NextStep", "NextStep": "SameStep"}[mode.value]
    AtariVectorEnv("pong", 1, autoreset_mode=other_mode).close()  # Overwrites shared metadata.
    buffer = ReplayBuffer.from_env(envs, 200, frame_stack=4, gamma=0.5)
    logs, is_resetting = ([], []), [False, False]
    for *arrays, info in iter_steps(envs, 45):
        buffer.add(*arrays, info)
        for i, steps in enumerate(logs):
            step = Step(*(array[i] for array in arrays))
            done = step.terminated or step.truncated
            if done and mode == AutoresetMode.SAME_STEP:
                step = step._replace(next_observation=info["final_obs"][i])
            if not is_resetting[i]:
                steps.append(step)
            is_resetting[i] = done and mode == AutoresetMode.NEXT_STEP
    envs.close()
    assert all(sum(step.truncated for step in steps) >= 2 for steps in logs)
    assert sorted(list_item_keys(buffer)) == sorted(list_expected_keys(logs, n_step=1))


def test_cartpole_reset_steps_with_reward_zero_are_never_sampled():
    envs = gym.make_vec("CartPole-v1", 4)
    buffer = ReplayBuffer.from_env(envs, 300)
    for step in iter_steps(envs, 200):
        buffer.add(*step)
    assert len(buffer) == 300
    assert set(gather_all(buffer).reward) == {1}


@ALL_MODES
def test_resetting_all_environments_by_hand_loses_no_step(mode):
    envs = make_vector_env(mode, (2, 0.1))  # The first environment's episodes have one step.
    buffer = ReplayBuffer.from_env(envs, 1000, gamma=0.5)
    for seed in range(6):
        for step in iter_steps(envs, 5, seed):
            buffer.add(*step)
    expected = list_expected_keys(envs.get_attr("steps"), n_step=1)
    assert sorted(list_item_keys(buffer)) == sorted(expected)


def test_episode_bounds_and_returns_exclude_reset_steps():
    envs = make_vector_env(AutoresetMode.NEXT_STEP, (0.4, 0.4, 0.4))
    buffer, expected_returns, totals = ReplayBuffer.from_env(envs, 1000), [], np.zeros(3)
    store, runs = buffer.pack.store, np.array([0])
    for step in iter_steps(envs, 50):
        buffer.add(*step)
        totals += step[2]
        expected_returns += totals[done := step[4] | step[5]].tolist()
        totals[done] = 0
        assert store.get_episode_returns(0).tolist() == expected_returns
    ids = buffer.pack.items.ids[:, : len(buffer)]
    assert np.isin(store.get_episode_bounds(runs, ids), ids).all()


@ALL_MODES
def test_saved_and_pickled_buffers_continue_identically(mode, tmp_path):
    envs = make_vector_env(mode, (0.5, 0.9))
    create_buffer = partial(ReplayBuffer.from_env, envs, 70, n_step=2)
    buffer, restored, steps = create_buffer(), create_buffer(), list(iter_steps(envs, 120))
    for step in steps[:80]:
        buffer.add(*step)
    buffer.save(tmp_path / "buffer.npz")
    restored.load(tmp_path / "buffer.npz")
    copies = [restored, pickle.loads(pickle.dumps(buffer)), deepcopy(buffer)]
    for step in steps[80:]:
        buffer.add(*step)
        expected = buffer.sample(16)
        for copy in copies:
            copy.add(*step)
            assert_same_batches(copy.sample(16), expected)


def test_from_env_takes_a_single_environment():
    env = gym.make("Pendulum-v1")
    buffer = ReplayBuffer.from_env(env, 10)
    observation, action = env.reset(seed=0)[0], env.action_space.sample()
    next_observation, *outcome = env.step(action)
    buffer.add(observation, action, outcome[0], next_observation, *outcome[1:])
    np.testing.assert_array_equal(buffer.sample(1).next_observation, [next_observation])


def test_termination_without_a_reset_step_is_refused_for_frame_stacks():
    buffer = ReplayBuffer(10, Field((2,), np.int32), num_envs=1, frame_stack=2)
    buffer.add([[0, 1]], [0], [1], [[1, 2]], [True], [False])
    with pytest.raises(UsageError, match="stop_bootstrap=True"):
        buffer.add([[1, 2]], [0], [1], [[2, 3]], [False], [False])


def test_stop_bootstrap_and_extras_are_per_environment():
    buffer = ReplayBuffer(10, Field(), num_envs=2, extras={"state": Field()}, gamma=0.5)
    add = partial(buffer.add, terminated=[False] * 2, truncated=[False] * 2)
    add([0, 10], [0, 0], [1, 1], [1, 11], stop_bootstrap=[True, False], state=[5, 6])
    add([1, 11], [0, 0], [1, 1], [2, 12], state=[7, 8])
    batch = gather_all(buffer)
    assert batch.discount.tolist() == [0, 0.5, 0.5, 0.5]
    assert batch.state.tolist() == [5, 6, 7, 8]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 0], [0, 0], [1, 1], [1, 1], [True, False], [0, 0]), "add needs the step's info"),
        (([0, 0], [0, 0], [1, 1], [1, 1], [True, False], [0, 0], {}), "add needs the step's info"),
        (([0, 0], [0, 0], [1, 1], [1, 1], [True]), r"terminated must have shape \(2,\)"),
        (([0, 0], [0, 0], [1, 1], [1, 1], [False, False]), "needs truncated"),
        (
            (0, [0, 0], [1, 1], [1, 1], [0, 0], [0, 0]),
            r"observation must have shape \(2,\), not \(\)",
        ),
    ],
)
def test_invalid_step_is_refused(arguments, message):
    buffer = ReplayBuffer(10, Field(), num_envs=2, autoreset_mode="same_step")
    with pytest.raises(UsageError, match=message):
        buffer.add(*arguments)
    assert len(buffer) == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_envs": 0}, "num_envs=0"),
        ({"method": "per"}, "must be a ReplayMethod"),
        ({"num_envs": 2, "autoreset_mode": "next"}, "autoreset_mode"),
        ({"action": gym.spaces.Text(3)}, "action must be a Field"),
    ],
)
def test_invalid_option_is_refused(options, message):
    with pytest.raises(UsageError, match=message):
        ReplayBuffer(10, Field(), **options)
