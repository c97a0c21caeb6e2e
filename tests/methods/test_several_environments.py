"""Methods that read episodes or recent steps, in a ReplayBuffer of a vector environment."""

import numpy as np
import pytest

from replaykit.errors import UsageError
from replaykit.methods import list_methods
from replaykit.methods.on_policiness import LFIW, RAER
from replaykit.methods.recency import EmphasisingRecent
from replaykit.methods.staged import Staged
from replaykit.replay import Eviction, Field, ReplayBuffer, ReplayMethod

MODES = ["disabled", "next_step"]
RESET_OBSERVATION = -1


def add_episodes(buffer, mode, *episodes_per_env):
    """Each episode is (length, return), and observes its return. Stops with the shortest stream."""
    streams = []
    for episodes in episodes_per_env:
        streams.append(rows := [])
        for length, total in episodes:
            if rows and mode == "next_step":
                rows.append((RESET_OBSERVATION, 0, total, False))
            rows += [(total, 0, total, False)] * (length - 1)
            rows.append((total, total, RESET_OBSERVATION, True))
    for step in zip(*streams, strict=False):
        observation, reward, next_observation, is_last = map(np.array, zip(*step, strict=True))
        action = np.zeros(len(streams))
        buffer.add(observation, action, reward, next_observation, is_last, is_last & False)
    return buffer


def create_buffer(method, mode, capacity=100, **options):
    options |= {"num_envs": 2, "autoreset_mode": mode, "total_steps": 1_000}
    return ReplayBuffer(capacity, Field(), Field(), method=method, **options)


def find_recent_steps(buffer, count):
    """The weight's component and view, and `count` evenly spaced recent ids, newest first."""
    bound, quantiles = buffer.pack.weights[0], (np.arange(count)[None] + 0.5) / count
    return bound.component, bound.view, bound.component.find_recent_ids(bound.view, quantiles)


@pytest.mark.parametrize("mode", MODES)
def test_raer_scores_episodes_in_order_of_completion(mode):
    buffer = create_buffer(ReplayMethod(weights=(RAER(memory=2, episode_steps=6),)), mode)
    add_episodes(buffer, mode, [(2, 1), (3, 2), (20, 9)], [(4, 3), (4, 5), (2, 4)])
    # The returns are 1, 3, 2, 5, 4 in order of completion, so RA = 0, 1, 0.5, 1, 0.75.
    raer, view, ids = find_recent_steps(buffer, 12)
    assert view.observations(ids)[0].tolist() == [4] * 2 + [5] * 4 + [2] * 3 + [3] * 3
    assert raer.compute_labels(view, ids)[0].tolist() == [0.75] * 2 + [1] * 4 + [0.5] * 3 + [1] * 3
    assert buffer.diagnostics()["re_attention"] == 0.75


def test_raer_excludes_overwritten_steps_of_recent_episodes():
    method = ReplayMethod(weights=(RAER(episode_steps=100),))
    buffer = create_buffer(method, "disabled", capacity=8)
    add_episodes(buffer, "disabled", [(9, 1), (9, 2)], [(10, 3)])
    _, _, ids = find_recent_steps(buffer, 7)
    assert ids[0].tolist() == [19, 17, 15, 13, 16, 14, 12]


def test_lfiw_never_takes_a_reset_step_as_recent_data():
    buffer = create_buffer(ReplayMethod(weights=(LFIW(recent=40),)), "next_step")
    add_episodes(buffer, "next_step", [(1, 1)] * 20, [(3, 2)] * 10)
    _, view, ids = find_recent_steps(buffer, 4_000)
    observations = view.observations(ids)
    assert set(observations[0]) == {1, 2}
    assert (observations == 1).mean() == pytest.approx(10 / 25, abs=0.02)


@pytest.mark.parametrize("mode", MODES)
def test_sem_queues_items_whose_return_is_near_the_latest_of_all_environments(mode):
    buffer = create_buffer(ReplayMethod(eviction=Staged(window=2)), mode)
    add_episodes(buffer, mode, [(5, 0), (5, 99), (20, 100)], [(6, 100), (6, 101)])
    for _ in range(30):
        buffer.update(buffer.sample(64))
    bound = buffer.pack.evictions[0]
    queued = bound.view.gather(np.array(bound.component.queue)).observation
    assert sorted(queued) == [99] * 5 + [100] * 6 + [101] * 6


def test_sem_orders_episodes_that_end_while_no_item_is_completed():
    buffer = create_buffer(ReplayMethod(eviction=Staged()), "next_step", n_step=3)
    add_episodes(buffer, "next_step", [(2, 2), (9, 4)], [(1, 1), (1, 3), (9, 5)])
    episodes = buffer.pack.evictions[0].component.log.episodes
    assert episodes["total_reward"].tolist() == [1, 2, 3, 4]
    assert episodes["last_id"].tolist() == [1, 2, 5, 22]


class EvictOldest(Eviction):
    def start(self, replay):
        self.ids = np.zeros(replay.capacity, int)

    def added(self, replay, slots):
        self.ids[slots] = replay.ids(slots)

    def evict(self, replay):
        assert replay.size == replay.capacity
        return self.ids.argmin()


def test_deterministic_eviction_rule_stores_the_item_of_every_environment():
    buffer = create_buffer(ReplayMethod(eviction=EvictOldest()), "disabled", capacity=5)
    add_episodes(buffer, "disabled", [(6, 1)], [(6, 2)])
    assert buffer.describe_items()["id"].tolist() == [7, 8, 9, 10, 11]


def test_stacked_eviction_rule_is_refused():
    class Stacked(EvictOldest):
        stacked = True

    with pytest.raises(UsageError, match="Stacked cannot set stacked = True"):
        create_buffer(ReplayMethod(eviction=Stacked()), "disabled")


def test_ere_burst_spans_the_steps_since_the_last_one_after_a_reset_step():
    buffer = create_buffer(ReplayMethod(sampler=EmphasisingRecent()), "next_step")
    add_episodes(buffer, "next_step", [(5, 1)], [(4, 2), (9, 3)])
    buffer.sample(1)
    assert buffer.pack.samplers[0].component.burst_length == 10


@pytest.mark.parametrize("name", sorted(list_methods().keys() - {"her"}))
def test_method_resumes_exactly_and_samples_no_reset_step(name, tmp_path):
    def train(buffer, episodes):
        add_episodes(buffer, "next_step", *episodes)
        for _ in range(3):
            batch = buffer.sample(8)
            assert RESET_OBSERVATION not in batch.observation
            error = batch.observation + batch.ids % 3
            reported = dict.fromkeys(("td_error", "loss", "step_td_error", "next_action"), error)
            reported |= {"critic_errors": error[:, None], "target_errors": error[:, None] / 2}
            weights = buffer.loss_weights(batch, **reported)
            buffer.update(batch, **reported)
        return batch.ids.tolist(), weights.tolist()

    method = list_methods()[name]
    saved, loaded = (create_buffer(method, "next_step", capacity=30) for _ in range(2))
    episodes = [[(2, total) for total in range(9)], [(5, total) for total in (7, 3, 8, 1)]]
    train(saved, episodes)
    saved.save(tmp_path / "buffer.npz")
    loaded.load(tmp_path / "buffer.npz")
    assert train(loaded, episodes) == train(saved, episodes)
