from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from replaykit.errors import UsageError
from replaykit.replay import Field, Layout, PackReplay, Proportional, ReplayBuffer, ReplayMethod
from replaykit.replay.sequences import Sequences, sequence_priority

ENDINGS = ["none"] * 5 + ["terminated", "truncated", "unannounced", "lost life"]
RUN_COUNT = 2


@dataclass
class ReferenceStep:
    id: int
    observation: list
    next_observation: list
    value: int
    """Its action, its reward and its extra."""
    terminal: bool


class ReferenceStream:
    """One environment, which stores every episode as a list. Values are unique."""

    def __init__(self, values, stack_size):
        self.values, self.stack_size = values, stack_size
        self.episodes, self.finished_count, self.ending = [], 0, "truncated"

    def step(self, step_id, ending):
        if self.ending in ("none", "lost life"):
            observation = self.episodes[-1][-1].next_observation
        else:
            self.finished_count = len(self.episodes)
            self.episodes.append([])
            observation = [0] * (self.stack_size - 1) + [next(self.values)]
        value, self.ending = next(self.values), ending
        terminal, last = ending in ("terminated", "lost life"), ending.endswith("ated")
        self.episodes[-1].append(
            ReferenceStep(step_id, observation, [*observation[1:], value], value, terminal)
        )
        self.finished_count += last
        return observation, value, value, [*observation[1:], value], terminal, last

    def find_complete_windows(self, windows):
        return {
            episode[start].id: (episode, start)
            for index, episode in enumerate(self.episodes)
            for start in range(0, len(episode), windows.stride)
            if index < self.finished_count or start + windows.length <= len(episode)
        }


def build_expected_window(episode, start, windows, stack_size):
    end = min(start + windows.length, len(episode))
    rows = []
    for t in range(start - windows.burn_in, start + windows.length + 1):
        step = episode[t] if 0 <= t < end else ReferenceStep(0, [0] * stack_size, [], 0, False)
        previous = episode[t - 1].value if 0 < t <= end else 0
        row = dict.fromkeys(("action", "reward", "state"), step.value)
        row |= dict.fromkeys(("previous_action", "previous_reward"), previous)
        observation = episode[t - 1].next_observation if t == end else step.observation
        rows.append(
            row | {"observation": observation, "terminal": step.terminal, "mask": 0 <= t < end}
        )
    return {name: [row[name] for row in rows] for name in rows[0]}


@settings(max_examples=100, deadline=None)
@given(
    shape=st.integers(1, 6).flatmap(lambda n: st.tuples(st.just(n), st.integers(1, n))),
    burn_in=st.integers(0, 5),
    capacity=st.integers(1, 9),
    envs=st.integers(1, 3),
    stack_size=st.integers(1, 3),
    endings=st.lists(st.sampled_from(ENDINGS), min_size=1, max_size=40),
    seed=st.integers(0, 99),
)
def test_stored_windows_match_reference(shape, burn_in, capacity, envs, stack_size, endings, seed):
    windows = Sequences(shape[0], stride=shape[1], burn_in=burn_in)
    layout = Layout(Field((stack_size,)), extras={"state": Field()}, frame_stack=stack_size)
    replay = PackReplay(
        layout, windows, [ReplayMethod()] * RUN_COUNT, range(RUN_COUNT), capacity, envs=envs
    )
    values, rng = iter(range(1, 10**6)), np.random.default_rng(seed)
    streams = [[ReferenceStream(values, stack_size) for _ in range(envs)] for _ in range(RUN_COUNT)]
    released = [{} for _ in range(RUN_COUNT)]
    inactive_step = [0] * stack_size, 0, 0, [0] * stack_size, False, False

    for _ in range(50):
        active = rng.random(RUN_COUNT) < 0.9
        steps = [
            stream.step(replay.store.step_counts[run] * envs + env, str(rng.choice(endings)))
            if active[run]
            else inactive_step
            for run in range(RUN_COUNT)
            for env, stream in enumerate(streams[run])
        ]
        columns = [np.array(column) for column in zip(*steps, strict=True)]
        columns = [column.reshape(RUN_COUNT, envs, *column.shape[1:]) for column in columns]
        replay.add(*columns, active=active, state=columns[1])

        for run in range(RUN_COUNT):
            for stream in streams[run]:
                released[run] |= stream.find_complete_windows(replay.windows)
            stored_ids = replay.items.ids[run, : replay.items.size[run]]
            assert sorted(stored_ids) == sorted(list(released[run])[-capacity:])
            if len(stored_ids):
                batch = replay.windows.gather(replay.store, np.array([run]), stored_ids[None])[0]
                expected = [
                    build_expected_window(*released[run][i], windows, stack_size)
                    for i in stored_ids
                ]
                for name in expected[0]:
                    assert getattr(batch, name).tolist() == [window[name] for window in expected], (
                        name
                    )


def create_buffer(windows, lengths, **options):
    """Episode e observes 100e + 1, 100e + 2, …"""
    buffer = ReplayBuffer(20, Field(), windows=windows, **options)
    for episode, length in enumerate(lengths):
        for t in range(1, length + 1):
            buffer.add(100 * episode + t, 0, 1.0, 100 * episode + t + 1, truncated=t == length)
    return buffer


def list_unique_observations(batch):
    return np.unique(batch.observation, axis=0).tolist()


def test_windows_overlap_by_half_and_are_padded_at_episode_boundaries():
    assert list_unique_observations(create_buffer(Sequences(4, burn_in=3), [5, 1]).sample(200)) == [
        [0, 0, 0, 1, 2, 3, 4, 5],
        [0, 0, 0, 101, 102, 0, 0, 0],
        [0, 1, 2, 3, 4, 5, 6, 0],
        [2, 3, 4, 5, 6, 0, 0, 0],
    ]


def test_episode_window_is_released_at_episode_end():
    batch = create_buffer(Sequences(4, stride=4), [3, 1]).sample(100)
    assert list_unique_observations(batch) == [[1, 2, 3, 4, 0], [101, 102, 0, 0, 0]]
    assert (batch.last.sum(axis=1) == 1).all()


def test_sequence_priority_mixes_maximum_and_mean_of_unmasked_errors():
    errors, mask = np.array([[1.0, -3.0, 50.0]]), np.array([[True, True, False]])
    assert sequence_priority(errors, mask) == pytest.approx([0.9 * 3 + 0.1 * 2])


def test_windows_are_sampled_by_priority():
    method = ReplayMethod(sampler=Proportional(alpha=1))
    buffer = create_buffer(Sequences(2, stride=2), [2, 2], method=method)
    batch = buffer.sample(50)
    errors = np.where(batch.observation > 100, 3.0, 1.0)
    buffer.update(batch, td_error=sequence_priority(errors, batch.mask))
    assert (buffer.sample(4000).observation[:, 0] > 100).mean() == pytest.approx(0.75, abs=0.03)


def test_loaded_buffer_releases_pending_windows(tmp_path):
    saved, loaded = create_buffer(Sequences(4), [3]), create_buffer(Sequences(4), [])
    saved.add(101, 0, 0.0, 102)
    saved.save(tmp_path / "buffer.npz")
    loaded.load(tmp_path / "buffer.npz")
    loaded.add(102, 0, 0.0, 103, terminated=True)
    assert len(loaded) == 3
    assert list_unique_observations(loaded.sample(100))[-1] == [101, 102, 103, 0, 0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"length": 0}, "length=0"),
        ({"length": 4.5}, "length=4.5"),
        ({"length": 4, "burn_in": -1}, "burn_in=-1"),
        ({"length": 4, "stride": 5}, "would skip steps"),
    ],
)
def test_invalid_arguments_are_refused(arguments, message):
    with pytest.raises(UsageError, match=message):
        Sequences(**arguments)
