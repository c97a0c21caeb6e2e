import numpy as np
import pytest
from scipy.stats import chisquare

from replaykit.errors import UsageError
from replaykit.replay import (
    Eviction,
    Field,
    Importance,
    LossWeight,
    Proportional,
    ReplayBuffer,
    ReplayMethod,
    Sampler,
)


def create_buffer(method, item_count, capacity=None, **options):
    buffer = ReplayBuffer(capacity or item_count, Field(), method=method, **options)
    for t in range(item_count):
        buffer.add(t, 0, 0.0, t + 1)
    return buffer


def report_errors(buffer, errors):
    batch = buffer.sample(100 * len(errors))
    buffer.update(batch, td_error=np.asarray(errors)[batch.ids])
    return buffer


class FixedSampler(Sampler):
    slots: tuple[int, ...]

    def sample(self, replay, batch_size):
        return self.slots


@pytest.mark.parametrize("stratified", [False, True])
@pytest.mark.parametrize("alpha", [0, 0.5, 2])
def test_sample_frequencies_match_probabilities(alpha, stratified):
    errors = np.linspace(-3, 5, 70) + 0.5
    sampler = Proportional(alpha=alpha, epsilon=0.5, stratified=stratified)
    buffer = report_errors(create_buffer(ReplayMethod(sampler=sampler), 70, capacity=100), errors)
    priorities = (abs(errors) + 0.5) ** alpha
    counts = np.bincount(buffer.sample(200_000).ids)
    assert chisquare(counts, 200_000 * priorities / priorities.sum()).pvalue > 0.001


def test_uniform_sampler_covers_exactly_the_newest_items():
    counts = np.bincount(create_buffer(None, 130, capacity=100).sample(100_000).ids)
    assert not counts[:30].any()
    assert chisquare(counts[30:]).pvalue > 0.001


def test_importance_weights_are_batch_normalized_and_annealed():
    method = ReplayMethod(
        sampler=Proportional(alpha=1, epsilon=1e-12), weights=(Importance(beta=0, final_beta=1),)
    )
    buffer = report_errors(create_buffer(method, 2, total_steps=4), [1, 4])
    batch = buffer.sample(100)
    np.testing.assert_allclose(batch.probability, np.array([0.2, 0.8])[batch.ids])
    # Halfway through, β = 0.5, and (0.8 / 0.2)^−0.5 = 0.5.
    np.testing.assert_allclose(buffer.loss_weights(batch), np.array([1, 0.5])[batch.ids])


def test_new_item_gets_the_maximum_priority():
    method = ReplayMethod(sampler=Proportional(alpha=2, epsilon=1e-12), weights=(Importance(),))
    buffer = report_errors(report_errors(create_buffer(method, 1, capacity=2), [3]), [1])
    buffer.add(1, 0, 0.0, 2)
    batch = buffer.sample(100)
    np.testing.assert_allclose(batch.probability, np.array([0.1, 0.9])[batch.ids])


def test_diagnostics_match_worked_example():
    class DoubleFirstSlot(LossWeight):
        def weights(self, replay, batch):
            return 1 + (batch.slots == 0)

    buffer = create_buffer(
        ReplayMethod(sampler=FixedSampler(slots=(0, 0, 0, 3)), weights=(DoubleFirstSlot(),)), 4
    )
    buffer.loss_weights(buffer.sample(4))
    assert buffer.diagnostics() == pytest.approx(
        {
            "replay_age": (3 + 3 + 3 + 0) / 4,
            "replay_count": (0 + 1 + 2 + 0) / 4,
            "replay_ess": 4**2 / (3**2 + 1**2),
            "replay_weight_ess": 7**2 / (4 * 13),
        }
    )
    buffer.sample(4)
    diagnostics = buffer.diagnostics()
    assert (diagnostics["replay_count"], diagnostics["replay_ess"]) == ((3 + 4 + 5 + 1) / 4, 1.6)
    buffer.sample(4), buffer.sample(4)
    assert buffer.diagnostics()["replay_ess"] == 8**2 / (6**2 + 2**2)


def test_retained_item_keeps_its_next_observation():
    class KeepFirst(Eviction):
        def evict(self, replay):
            return 1

    batch = create_buffer(
        ReplayMethod(eviction=KeepFirst()), 50, capacity=2, total_steps=50
    ).sample(50)
    assert set(zip(batch.observation, batch.next_observation, strict=True)) == {(0, 1), (49, 50)}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: create_buffer(None, 0, capacity=4).sample(1), "empty buffer"),
        (lambda: create_buffer(None, 2, n_step=0), "n_step"),
        (lambda: create_buffer(None, 2, gamma=1.5), "gamma"),
        (lambda: create_buffer(None, 2, capacity=-1), "capacity"),
        (
            lambda: create_buffer(None, 2).add([1, 2], 0, 0.0, [3, 4]),
            r"observation must have shape \(\)",
        ),
        (lambda: create_buffer(None, 2).add(1, 0.5, 0.0, 2), "action is stored as int64"),
        (
            lambda: create_buffer(ReplayMethod(sampler=FixedSampler(slots=(2,))), 2, 9).sample(1),
            "slot 2, outside",
        ),
        (
            lambda: create_buffer(ReplayMethod(sampler=FixedSampler(slots=(0,))), 2).sample(3),
            "3 integers",
        ),
        (
            lambda: create_buffer(
                ReplayMethod(sampler=FixedSampler(slots=(0,)), weights=[Importance()]), 2
            ),
            "FixedSampler",
        ),
        (lambda: create_buffer(ReplayMethod(weights=[Importance(final_beta=1)]), 2), "total_steps"),
        (
            lambda: report_errors(create_buffer(ReplayMethod(sampler=Proportional()), 1), [np.nan]),
            "finite",
        ),
        (lambda: Proportional(alpha=-1), "alpha=-1"),
    ],
)
def test_invalid_usage_raises_with_the_cause(call, message):
    with pytest.raises(UsageError, match=message):
        call()


def test_mutable_class_attribute_is_copied_per_run_and_checkpointed():
    class RecordingSampler(FixedSampler):
        added_slots = []  # noqa: RUF012

        def added(self, replay, slots):
            self.added_slots.append(int(slots[0]))

    method = ReplayMethod(sampler=RecordingSampler(slots=(0,)))
    states = [
        create_buffer(method, size).pack.samplers[0].component.state_dict() for size in (1, 2)
    ]
    assert [state["added_slots"] for state in states] == [[0], [0, 1]]
