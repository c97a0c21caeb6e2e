import numpy as np
import pytest
from support import start_job, train_pack

from replaykit.agents.dqn import DQN
from replaykit.errors import UsageError
from replaykit.methods.curious import Adversarial, CountBased, Curious, TemporalDifference
from replaykit.replay import Field, ReplayBuffer, ReplayMethod
from replaykit.replay.trajectories import Trajectories


def create_buffer(sampler, steps, capacity=100, length=None):
    windows = Trajectories(length, release_every=1) if length else None
    buffer = ReplayBuffer(capacity, Field(), method=ReplayMethod(sampler=sampler), windows=windows)
    add_steps(buffer, range(steps))
    return buffer


def add_steps(buffer, steps):
    for t in steps:
        buffer.add(t, 0, 0.0, t + 1)


def gather_batch(buffer, *anchors):
    bound = buffer.pack.samplers[0]
    stored_ids = buffer.pack.items.ids[0, : len(buffer)].tolist()
    return bound.view.gather(np.array([[stored_ids.index(anchor) for anchor in anchors]]))[0]


def get_priorities(buffer):
    """Step id -> priority."""
    trees, slots = buffer.pack.samplers[0].component.trees, np.arange(len(buffer))
    ids = buffer.pack.items.ids[0, slots].tolist()
    return dict(zip(ids, trees.get_priorities(slots[None])[0], strict=True))


@pytest.mark.parametrize(
    ("sampler", "expected"),
    [
        (Curious(), 7005.015),  # 10,000 · 0.7 + 10.01^0.7
        (Curious(count_first=False), 10005.015),
        (CountBased(), 7000.01),
        (Adversarial(), 5.015),
    ],
)
def test_priority_after_one_visit_matches_formula(sampler, expected):
    buffer = create_buffer(sampler, 2)
    buffer.update(gather_batch(buffer, 0), loss=[-10.0])
    assert get_priorities(buffer) == pytest.approx({0: expected, 1: 1e5}, abs=1e-3)


def test_count_term_falls_below_one_at_visit_26():
    buffer, history = create_buffer(CountBased(epsilon=1e-9), 1), []
    for _ in range(26):
        buffer.update(gather_batch(buffer, 0))
        history.append(get_priorities(buffer)[0])
    assert history[24] > 1 > history[25]


def test_update_covers_all_window_steps_and_averages_duplicates():
    buffer = create_buffer(Curious(c=100, beta=0.5, alpha=1, epsilon=1), 7, length=3)
    buffer.update(gather_batch(buffer, 3, 4), loss=[[1, 2, 3], [10, 20, 30]])
    expected = {1: 50 + 2, 2: 50 + 7, 3: 50 + 12.5, 4: 50 + 31, 5: 1e5, 6: 1e5}
    assert get_priorities(buffer) == pytest.approx(expected)


def test_td_priorities_skip_the_first_row():
    buffer = create_buffer(TemporalDifference(alpha=1, epsilon=1), 5, length=3)
    buffer.update(gather_batch(buffer, 4), step_td_error=[[0, -2, 3]])
    assert get_priorities(buffer) == pytest.approx({1: 1e5, 2: 1e5, 3: 3, 4: 4})


def test_subtract_minimum_uses_running_minimum_without_rewriting_priorities():
    buffer = create_buffer(Adversarial(alpha=1, epsilon=1, subtract_minimum=True), 4)
    buffer.update(gather_batch(buffer, 0, 1), loss=[100, 104])
    buffer.update(gather_batch(buffer, 2), loss=[90])
    buffer.update(gather_batch(buffer, 3), loss=[95])
    assert get_priorities(buffer) == pytest.approx({0: 1, 1: 5, 2: 1, 3: 6})


def test_overwrite_resets_visits_and_drops_stale_updates():
    buffer = create_buffer(CountBased(c=100, beta=0.5, epsilon=1), 2, capacity=2)
    stale_batch = gather_batch(buffer, 0)
    for _ in range(3):
        buffer.update(stale_batch)
    add_steps(buffer, [2])
    buffer.update(stale_batch)
    assert get_priorities(buffer) == {2: 1e5, 1: 1e5}
    buffer.update(gather_batch(buffer, 2))
    assert get_priorities(buffer)[2] == 51


def test_evicted_steps_do_not_update_the_items_in_their_slots():
    buffer = create_buffer(CountBased(c=100, beta=0.5, epsilon=1), 30, capacity=3, length=3)
    buffer.update(gather_batch(buffer, 27))
    assert get_priorities(buffer) == {27: 51, 28: 1e5, 29: 1e5}


def test_window_is_sampled_by_anchor_priority():
    buffer = create_buffer(Adversarial(alpha=1, epsilon=1), 4, length=3)
    buffer.update(gather_batch(buffer, 3), loss=[[0, 2, 5]])
    frequencies = np.bincount(buffer.sample(20_000).ids) / 20_000
    assert frequencies == pytest.approx([0, 0.1, 0.3, 0.6], abs=0.015)


def test_loss_with_wrong_length_is_refused():
    buffer = create_buffer(Curious(), 5, length=3)
    with pytest.raises(UsageError, match="3 rows"):
        buffer.update(gather_batch(buffer, 4), loss=[[1, 2]])


def test_dqn_samples_newer_steps_with_curious_and_refuses_curious_td():
    base = DQN(steps=400, warmup_steps=200, log_every=100, hidden=(8,), batch_size=4)
    runs = [base.replace(eval_episodes=0, replay=name) for name in ("uniform", "curious")]
    uniform, curious = train_pack(runs)
    assert curious.curves["replay_age"][-1] < 0.8 * uniform.curves["replay_age"][-1]
    with pytest.raises(UsageError, match="needs step_td_error"):
        start_job([base.replace(replay="curious-td")])
