"""Truncated geometric sampling and sample weight decay, against worked values."""

import numpy as np
import pytest

from replaykit.methods import method_named
from replaykit.methods.age_decay import SampleWeightDecay, TruncatedGeometric
from replaykit.replay import Field, ReplayBuffer, ReplayMethod

MILLION = np.array([[10**6]])


def create_filled_buffer(sampler, capacity, step_count, total_steps=0):
    method = ReplayMethod(sampler=sampler)
    buffer = ReplayBuffer(capacity, Field(), method=method, total_steps=total_steps)
    for t in range(step_count):
        buffer.add(t, 0, 0.0, t + 1)
    return buffer


def get_sampler(buffer):
    return buffer.pack.samplers[0].component


def get_probabilities_by_age(buffer):
    view = buffer.pack.samplers[0].view
    return get_sampler(buffer).probabilities(view, view.newest(np.arange(len(buffer))))[0]


def test_truncated_geometric_matches_worked_example():
    buffer = create_filled_buffer(TruncatedGeometric(), capacity=10, step_count=3)
    assert get_probabilities_by_age(buffer) == pytest.approx([4 / 7, 2 / 7, 1 / 7])
    ages = get_sampler(buffer).find_ages(np.array([[0.5, 0.6, 0.9]]), np.array([[3]]))
    assert np.floor(ages).tolist() == [[0, 1, 2]]


def test_truncated_geometric_mean_age_and_entropy_at_one_million_items():
    ages = np.arange(10**6)
    (probabilities,) = TruncatedGeometric(horizon=10**6).compute_age_probabilities(ages, MILLION)
    assert probabilities @ ages == pytest.approx(143_291, abs=1)
    assert -probabilities @ np.log(probabilities) == pytest.approx(12.87, abs=0.005)


@pytest.mark.parametrize(
    ("total_steps", "capacity", "expected"),
    [(5_000, 10**6, 5_000), (5_000, 100, 100), (0, 100, 100), (10**7, 2 * 10**6, 2 * 10**6)],
)
def test_horizon_is_the_size_that_the_replay_reaches(total_steps, capacity, expected):
    method = method_named("truncated-geometric").scale_to_run(total_steps, capacity)
    assert method.sampler.horizon == expected
    assert method.scale_to_run(10, 10) == method


def test_sample_weight_decay_matches_worked_example():
    sampler = get_sampler(create_filled_buffer(SampleWeightDecay(), 10**6, 0))
    (probabilities,) = sampler.compute_age_probabilities(np.arange(10**6), MILLION)
    weights = probabilities[[0, 40_000, 72_000, 100_000]] / probabilities[0]
    assert weights == pytest.approx([1, 0.5, 0.1, 0.1])
    assert probabilities.sum() == pytest.approx(1)
    ages = sampler.find_ages(np.arange(10_000)[None] / 10_000, MILLION)
    assert (ages < 72_000).mean() == pytest.approx(0.299, abs=0.0005)


@pytest.mark.parametrize("step_count", [1, 3, 13])
@pytest.mark.parametrize(
    ("sampler", "weights"),
    [
        (TruncatedGeometric(alpha=4), 2 ** (-np.arange(8) / 2)),
        (SampleWeightDecay(decay_steps=4, min_weight=0.3), [1, 0.75, 0.5, *[0.3] * 5]),
        (SampleWeightDecay(decay_steps=4, min_weight=0), [1, 0.75, 0.5, 0.25, 0, 0, 0, 0]),
        (SampleWeightDecay(decay_steps=4, min_weight=1), [1] * 8),
    ],
)
def test_sampled_frequencies_match_probabilities(sampler, weights, step_count):
    buffer = create_filled_buffer(sampler, 8, step_count)
    expected = np.array(weights[: len(buffer)]) / sum(weights[: len(buffer)])
    assert get_probabilities_by_age(buffer) == pytest.approx(expected)
    ages = step_count - 1 - buffer.sample(40_000).ids
    assert np.bincount(ages, minlength=len(buffer)) / 40_000 == pytest.approx(expected, abs=0.01)
