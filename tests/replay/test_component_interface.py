"""What components read through ReplayView and Batch, and what they may return as metrics."""

import tracemalloc

import numpy as np
import pytest

from replaykit.errors import UsageError
from replaykit.replay import (
    Batch,
    Field,
    Layout,
    LearnerSpec,
    LossWeight,
    PackReplay,
    ReplayBuffer,
    ReplayMethod,
    Transitions,
)


def create_pack(weight, run_count=1, **options):
    methods = [ReplayMethod(weights=(weight,))] * run_count
    windows = Transitions([1] * run_count, [0.9] * run_count)
    return PackReplay(Layout(Field()), windows, methods, range(run_count), 10, **options)


def create_metric_weight(value, is_stacked):
    class Histogram(LossWeight):
        stacked = is_stacked

        def metrics(self, replay):
            return {"h": value}

    return Histogram()


@pytest.mark.parametrize(
    ("value", "is_stacked"),
    [([7, 8], False), (np.arange(3.0), True), (np.ones((2, 2)), True), ([], False), ("7", False)],
)
def test_metric_that_is_not_one_number_per_run_is_refused(value, is_stacked):
    replay = create_pack(create_metric_weight(value, is_stacked), run_count=2)
    with pytest.raises(UsageError, match=r"Histogram.metrics\(\)\['h'\] must be one number"):
        replay.pop_metrics(0)


@pytest.mark.parametrize(
    ("value", "is_stacked"), [(8, False), (8.0, True), ([7, 8], True), ([[7], [8]], True)]
)
def test_metric_is_read_for_the_requested_run(value, is_stacked):
    assert create_pack(create_metric_weight(value, is_stacked), run_count=2).pop_metrics(1) == {
        "h": 8
    }


def test_episode_returns_include_every_environment_in_completion_order():
    replay = create_pack(LossWeight(), envs=2)
    zeros = np.zeros((1, 2), int)
    for last in ([False, True], [True, False], [False, True], [False, False]):
        replay.add(zeros, zeros, [[1, 10]], zeros, zeros, [last])
    assert replay.weights[0].view.episode_returns.tolist() == [10, 2, 20]


def test_view_exposes_the_learner_spec():
    learner = LearnerSpec(action_count=3, batch_size=32)
    assert create_pack(LossWeight(), learner=learner).weights[0].view.learner is learner
    assert create_pack(LossWeight()).weights[0].view.learner.device == "cpu"


def test_batch_subclass_is_preserved():
    class RecurrentBatch(Batch):
        state: np.ndarray

    batch = RecurrentBatch(state=np.arange(3)).with_fields(loss=np.ones(3))[1:]
    assert type(batch) is RecurrentBatch
    assert batch.get_field("state").tolist() == [1, 2]


def test_loading_does_not_copy_the_step_store(tmp_path):
    saved, loaded = (ReplayBuffer(200, Field((100_000,), np.uint8)) for _ in range(2))
    for t in range(150):
        saved.add(np.full(100_000, t, np.uint8), t, 0.0, np.full(100_000, t + 1, np.uint8))
    saved.save(tmp_path / "buffer.npz")
    tracemalloc.start()
    try:
        loaded.load(tmp_path / "buffer.npz")
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 5e6  # The frames take 15e6 bytes.
    np.testing.assert_array_equal(loaded.sample(8).observation, saved.sample(8).observation)
