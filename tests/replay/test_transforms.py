"""Batch transforms, and rows from outside the replay."""

import numpy as np
import pytest

from replaykit.errors import UsageError
from replaykit.methods import method_named
from replaykit.replay import (
    Batch,
    ExternalData,
    Field,
    Layout,
    PackReplay,
    ReplayBuffer,
    ReplayMethod,
    Transform,
    Transitions,
)
from replaykit.replay.scaling import PerMillionSteps, ScalableCount


class AddReward(Transform):
    stacked = True
    bonus: float = 1.0

    def transform(self, replay, batch):
        batch.reward += self.bonus
        return batch


class DoubleReward(Transform):
    horizon: ScalableCount = PerMillionSteps(1_000)

    def transform(self, replay, batch):
        return batch.with_fields(reward=2 * batch.reward)


class ConstantRows(ExternalData):
    def sample_rows(self, replay, row_count):
        values = np.full(row_count, -7.0)
        fields = dict.fromkeys(("observation", "next_observation", "reward", "discount"), values)
        return Batch(**fields, action=np.ones(row_count, int))


def create_filled_buffer(method):
    buffer = ReplayBuffer(4, Field(), method=method, total_steps=100)
    for t in range(4):
        buffer.add(t, 0, 3.0, t + 1)
    return buffer


def test_each_run_applies_its_own_transforms_in_order():
    add, double = AddReward(), DoubleReward()
    transforms = [(add, double), (), (AddReward(bonus=2.0),), (double, add)]
    methods = [ReplayMethod(transforms=run_transforms) for run_transforms in transforms]
    replay = PackReplay(Layout(Field()), Transitions([1] * 4, [0.9] * 4), methods, range(4), 10)
    zeros = np.zeros((4, 1), int)
    replay.add(zeros, zeros, zeros + 3, zeros, zeros, zeros)
    for _ in range(2):  # The second batch shows that the stored reward is unchanged.
        assert replay.sample(2).reward.tolist() == [[8, 8], [3, 3], [5, 5], [7, 7]]


@pytest.mark.parametrize("is_stacked", [False, True])
def test_assigned_fields_may_alias_each_other_and_keep_their_dtype(is_stacked):
    class Reverse(Transform):
        stacked = is_stacked

        def transform(self, replay, batch):
            batch.observation, batch.next_observation = batch.next_observation, batch.observation
            batch.reward = -batch.reward.astype(np.float64)
            return batch

    batch = create_filled_buffer(ReplayMethod(transforms=(Reverse(),))).sample(8)
    assert batch.observation.tolist() == (batch.ids + 1).tolist()
    assert batch.next_observation.tolist() == batch.ids.tolist()
    assert (batch.reward.dtype, batch.reward.tolist()) == (np.float32, [-3] * 8)


def test_transform_settings_scale_with_the_run():
    method = method_named("sem").replace(transforms=(DoubleReward(),)).scale_to_run(10_000, 10_000)
    assert method.transforms == (DoubleReward(horizon=10),)
    assert method.eviction == method_named("sem").eviction


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda batch: None, "must return a Batch, not NoneType"),
        (lambda batch: batch.with_fields(bonus=batch.reward), "returned the field 'bonus'"),
        (lambda batch: batch.with_fields(slots=batch.slots + 1), "must not change slots"),
        (lambda batch: batch.slots.sort() or batch, "must not change slots"),
        (lambda batch: batch.with_fields(reward=np.ones(1)), r"float32\[8\], not float64\[1\]"),
        (lambda batch: batch.with_fields(action=batch.reward), r"int64\[8\], not float32\[8\]"),
    ],
)
def test_invalid_transform_result_is_refused(function, message):
    class Invalid(Transform):
        def transform(self, replay, batch):
            return function(batch)

    with pytest.raises(UsageError, match=message):
        create_filled_buffer(ReplayMethod(transforms=(Invalid(),))).sample(8)


def test_external_rows_do_not_affect_priorities_or_sample_counts():
    transforms = (ConstantRows(fraction=0.25), DoubleReward())
    mixed = create_filled_buffer(method_named("per").replace(transforms=transforms))
    plain = create_filled_buffer(method_named("per"))
    for _ in range(3):
        batch, expected = mixed.sample(8), plain.sample(6)
        assert batch.slots.tolist() == [*expected.slots, -1, -1]
        assert batch.reward.tolist() == [6] * 6 + [-7] * 2
        weights = plain.loss_weights(expected)
        assert mixed.loss_weights(batch) == pytest.approx([*weights, *[weights.mean()] * 2])
        mixed.update(batch, td_error=[*expected.observation + 1, 1e6, 1e6])
        plain.update(expected, td_error=expected.observation + 1)
    actual_trees, expected_trees = (b.pack.samplers[0].component.trees for b in (mixed, plain))
    np.testing.assert_array_equal(actual_trees.nodes, expected_trees.nodes)
    np.testing.assert_array_equal(mixed.pack.items.sample_counts, plain.pack.items.sample_counts)


def test_huber_loss_applies_to_external_rows():
    buffer = create_filled_buffer(method_named("lap").replace(transforms=(ConstantRows(),)))
    weights = buffer.loss_weights(buffer.sample(2), critic_errors=[[2.0], [4.0]])
    assert weights.tolist() == [[0.5], [0.25]]


@pytest.mark.parametrize(
    ("name", "source_count", "message"),
    [("uniform", 2, "one source of external rows"), ("laber", 1, "cannot be used with LargeBatch")],
)
def test_conflicting_external_data_is_refused(name, source_count, message):
    method = method_named(name).replace(transforms=(ConstantRows(),) * source_count)
    with pytest.raises(UsageError, match=message):
        create_filled_buffer(method)
