"""A Dict observation's fields keep their own shapes and dtypes."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import FrameStackObservation, TransformObservation
from vector_cases import assert_same_batches, gather_all, iter_steps, make_vector_env

from replaykit.errors import UsageError
from replaykit.replay import (
    Field,
    Proportional,
    ReplayBuffer,
    ReplayMethod,
    Sequences,
    Trajectories,
)
from replaykit.replay.layout import to_dict

SPACE = Dict(
    image=Box(0, 255, (1, 3), np.uint8),
    state=Box(0, np.inf, (2,), np.float64),
    task=Dict(goal=Discrete(10**6), scale=Box(0, 255, (), np.float16)),
)
FIELDS = {"image": Field((2,), np.uint8), "state": Field()}


def split_fields(state):
    """Also for arrays [..., 2] of a plain observation. Padding of zeros stays zero."""
    count = np.asarray(state)[..., 1]
    return {
        "image": (count[..., None, None] * np.arange(1, 4)[None]).astype(np.uint8),
        "state": state.astype(np.float64),
        "task": {"goal": count.astype(np.int64), "scale": count.astype(np.float16)},
    }


def assert_same_fields(actual, expected):
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        if isinstance(value, dict):
            assert_same_fields(actual[name], value)
        else:
            np.testing.assert_array_equal(actual[name], value, strict=True)


@pytest.mark.parametrize("mode", list(AutoresetMode))
@pytest.mark.parametrize(
    "options",
    [
        {"n_step": 3},
        {"frame_stack": 2},
        {"windows": Sequences(3, burn_in=1)},
        {"windows": Trajectories(3, "last", 1)},
    ],
    ids=str,
)
def test_batches_equal_those_of_the_plain_observation(mode, options):
    def stack_frames(env):
        return (
            FrameStackObservation(env, 2, padding_type="zero") if "frame_stack" in options else env
        )

    batches = []
    for wrap in (
        stack_frames,
        lambda env: stack_frames(TransformObservation(env, split_fields, SPACE)),
    ):
        envs = make_vector_env(mode, wrap=wrap)
        buffer = ReplayBuffer.from_env(envs, 40, **options)
        for step in iter_steps(envs, 50):
            buffer.add(*step)
        batches.append(vars(buffer.sample(100)))
    plain, actual = batches
    names = plain.keys() & {"observation", "next_observation"}
    assert_same_fields(actual, plain | {name: split_fields(plain[name]) for name in names})


def test_torch_views_fields_without_a_copy():
    buffer = ReplayBuffer(4, SPACE)
    buffer.add(split_fields(np.array([1, 2])), 0, 0.0, split_fields(np.array([1, 3])))
    observation = buffer.sample(2).observation
    assert torch.from_numpy(observation["state"]).tolist() == [[1, 2]] * 2
    assert torch.from_numpy(observation["task"]["goal"]).tolist() == [2, 2]


def test_part_of_a_batch_updates_priorities():
    buffer = ReplayBuffer(4, FIELDS, method=ReplayMethod(sampler=Proportional(alpha=1.0)))
    for t in range(2):
        buffer.add({"image": [t, t], "state": t}, 0, 0.0, {"image": [t + 1] * 2, "state": t + 1})
    batch = buffer.sample(32)
    part = batch[batch.observation["state"] == 1]
    assert "image: uint8[" in repr(part)
    buffer.update(part, td_error=np.full(len(part.slots), 1e9))
    assert (buffer.sample(32).observation["image"] == 1).all()


def test_dict_actions_and_extras_are_stored(tmp_path):
    space = Dict(index=Discrete(3), inner=Dict(force=Box(-1, 1, (2,))))
    method = ReplayMethod(sampler=Proportional())
    buffer = ReplayBuffer(4, Field(), space, extras={"state": space}, method=method)
    action, state = ({"index": i, "inner": {"force": [i / 2, -1]}} for i in (1, 2))
    buffer.add(0, action, 1.0, 1, state=state)
    buffer.save(tmp_path / "buffer.npz")
    buffer.load(tmp_path / "buffer.npz")
    batch = buffer.sample(2)[:1]
    np.testing.assert_equal(batch.action, {"index": [1], "inner": {"force": [[0.5, -1]]}})
    np.testing.assert_equal(batch.state, {"index": [2], "inner": {"force": [[1, -1]]}})
    buffer.update(batch, td_error=[3.0])


def test_structured_input_is_stored_and_saved(tmp_path):
    buffer, restored = ReplayBuffer(4, FIELDS, n_step=2), ReplayBuffer(4, FIELDS, n_step=2)
    dtype = buffer.pack.store.layout.observation.dtype
    # Random padding bytes must not look like a reset, which would shorten the return.
    first, second = (
        np.frombuffer(np.random.default_rng(0).bytes(4 * dtype.itemsize), dtype)
        .reshape(2, 2)
        .copy()
    )
    second["image"][0], second["state"][0] = first["image"][1], first["state"][1]
    for observation, next_observation in (first, second):
        buffer.add(observation, 0, 1.0, next_observation)
    assert gather_all(buffer).reward == pytest.approx([1.99])
    assert_same_fields(buffer.sample(1).next_observation, to_dict(second[1:]))
    buffer.save(tmp_path / "buffer.npz")
    restored.load(tmp_path / "buffer.npz")
    assert_same_batches(restored.sample(2), buffer.sample(2))


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        ({"image": [0, 0]}, r"keys \['image', 'state'\], got keys \['image'\]"),
        (np.zeros(3), "must be a dict"),
        ({"image": [0], "state": 0}, r"observation\['image'\] must have shape \(2,\)"),
        ({"image": [0, 0.5], "state": 0}, r"observation\['image'\] is stored as uint8"),
    ],
)
def test_invalid_field_is_refused(observation, message):
    with pytest.raises(UsageError, match=message):
        ReplayBuffer(4, FIELDS).add(observation, 0, 0.0, {"image": [0, 0], "state": 0})


@pytest.mark.parametrize(
    ("space", "options", "message"),
    [
        (Dict(text=gym.spaces.Text(4)), {}, r"observation\['text'\] must be a Field"),
        (gym.spaces.Tuple([Discrete(2)]), {}, "observation must be a Field"),
        (FIELDS, {"frame_stack": 2}, r"observation\['state'\] has shape \(\)"),
        ({"name": Field((), object)}, {}, "cannot store"),
    ],
)
def test_unsupported_space_is_refused(space, options, message):
    with pytest.raises(UsageError, match=message):
        ReplayBuffer(4, space, **options)
