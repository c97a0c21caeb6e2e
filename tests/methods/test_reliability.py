"""ReaPER, against worked values and a direct evaluation of its formula."""

import numpy as np
import pytest

from replaykit.errors import UsageError
from replaykit.methods import method_named
from replaykit.methods.reliability_kernels import scale_powers
from replaykit.replay import Field, Layout, PackReplay, ReplayBuffer, Sequences, Transitions

REAPER = method_named("reaper")


def create_buffer(*episodes, is_finished=True):
    """A buffer whose items have the TD errors `episodes`. Only the last may be unfinished."""
    buffer = ReplayBuffer(100, Field(), method=REAPER, total_steps=10**9)
    for errors in episodes:
        for t in range(len(errors)):
            is_last = t == len(errors) - 1 and (is_finished or errors is not episodes[-1])
            buffer.add(t, 0, 0.0, t + 1, is_last)
    batch = buffer.pack.samplers[0].view.gather(np.arange(len(buffer)))
    buffer.update(batch, td_error=np.concatenate(episodes))
    return buffer


def get_priorities(pack):
    bound = pack.samplers[0]
    return bound.component.get_priorities(bound.view, np.arange(bound.view.size))


def test_finished_episode_matches_worked_example():
    assert get_priorities(create_buffer([1, -2, 1]).pack) == pytest.approx(
        [0.7579, 1.2457, 1], abs=5e-5
    )


def test_unfinished_episode_is_scaled_by_the_largest_sum():
    priorities = get_priorities(create_buffer([3, 5], [1, 2, 1], is_finished=False).pack)[2:]
    reliability = (priorities / np.array([1, 2, 1]) ** 0.4) ** 5
    assert reliability == pytest.approx([0.125, 0.375, 0.5], rel=1e-5)


def test_importance_weights_are_divided_by_the_largest_in_the_replay():
    buffer, actual = create_buffer([1, 2, 1]), {}
    for _ in range(40):
        batch = buffer.sample(1)
        actual[batch.slots[0]] = buffer.loss_weights(batch)[0]
    expected = (0.7579 / np.array([0.7579, 1.2457, 1])) ** 0.4
    assert [actual[slot] for slot in range(3)] == pytest.approx(expected, rel=1e-4)


def compute_expected_priorities(view, errors_by_id, n_step):
    ids = view.ids(np.arange(view.size))
    errors = np.array([errors_by_id[step_id] for step_id in ids])
    first_ids, last_ids = view.episode_bounds(ids)
    is_same_episode = first_ids[:, None] == first_ids
    sums = is_same_episode @ errors
    is_finished = view.read("episode", ids) < view.get_episode_table().counts[ids % view.envs]
    is_finished &= last_ids < view.steps - (n_step - 1) * view.envs
    reliability = (is_same_episode & (ids <= ids[:, None])) @ errors
    return errors**0.4 * (reliability / np.where(is_finished, sums, sums.max())) ** 0.2


@pytest.mark.parametrize(
    ("envs", "n_step", "capacity", "end_probability"),
    [(1, 1, 1, 0.3), (1, 1, 20, 0.3), (3, 1, 20, 0.2), (2, 3, 31, 0.1), (1, 1, 200, 0.004)],
)
def test_priorities_stay_exact_under_updates_and_eviction(envs, n_step, capacity, end_probability):
    windows, rng = Transitions(n_step, 0.9), np.random.default_rng(0)
    pack = PackReplay(Layout(Field()), windows, [REAPER], [0], capacity, envs=envs, total_steps=999)
    view, zeros = pack.samplers[0].view, np.zeros((1, envs), int)
    errors_by_id, max_error = {}, 1.0
    for t in range(330):
        last = rng.random((1, envs)) < end_probability
        slots = pack.add(zeros, zeros, zeros, zeros, zeros, last)
        errors_by_id |= dict.fromkeys(view.ids(slots[slots >= 0]), max_error)
        if view.size and t % 3:
            batch, errors = pack.sample(4), rng.lognormal(size=4)
            expected = compute_expected_priorities(view, errors_by_id, n_step)
            assert get_priorities(pack) == pytest.approx(expected, rel=2e-6)
            expected /= expected.sum()
            assert batch.probability == pytest.approx(expected[batch.slots], rel=2e-6)
            assert batch.min_probability == pytest.approx(expected.min(), rel=2e-6)
            pack.update(batch, td_error=errors[None])
            errors_by_id |= dict(zip(batch.ids[0], errors + 1e-6, strict=True))
            max_error = max(max_error, errors.max() + 1e-6)
    expected = compute_expected_priorities(view, errors_by_id, n_step)
    expected_counts = 200_000 * expected / expected.sum()
    counts = np.bincount(pack.sample(200_000).slots[0], minlength=capacity)
    assert (abs(counts - expected_counts) < 4.5 * expected_counts**0.5).all()


@pytest.mark.parametrize("exponent", [0.0, 0.2, 0.7, 1.0])
def test_vectorized_power_is_accurate_to_float32(exponent):
    values = np.geomspace(1e-12, 1e22, 100_001, dtype=np.float32)
    expected = 3 * values.astype(float) ** exponent
    scale_powers(values, exponent, np.full_like(values, 3))
    np.testing.assert_allclose(values, expected, rtol=5e-7)


def test_unannounced_reset_finishes_an_episode():
    buffer = create_buffer([3, 5], [1, 2, 1], is_finished=False)
    buffer.add(100, 0, 0.0, 101)
    assert get_priorities(buffer.pack)[2:5] == pytest.approx([0.7579, 1.2457, 1], abs=5e-5)


def test_nan_error_is_refused_and_changes_nothing():
    buffer = create_buffer([1, 2, 1])
    expected = get_priorities(buffer.pack).tolist()
    with pytest.raises(UsageError, match="td_error must be finite, not nan"):
        buffer.update(buffer.sample(2), td_error=[5, np.nan])
    assert get_priorities(buffer.pack).tolist() == expected


def test_extreme_errors_give_finite_weights():
    buffer = create_buffer([0, 3e38, 3e38, 0])
    assert (buffer.loss_weights(buffer.sample(8)) > 0).all()


def test_unsupported_combinations_are_refused():
    with pytest.raises(UsageError, match="needs transitions as items"):
        ReplayBuffer(10, Field(), method=REAPER, windows=Sequences(4), total_steps=10)
    with pytest.raises(UsageError, match=r"needs get_min_probability\(\), which Uniform"):
        ReplayBuffer(10, Field(), method=method_named("uniform").replace(weights=REAPER.weights))
