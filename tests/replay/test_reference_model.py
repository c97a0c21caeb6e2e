"""PackReplay and SumTrees against naive reference implementations."""

from collections import namedtuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from replaykit.replay import Field, Layout, PackReplay, ReplayMethod, Transitions
from replaykit.replay.sum_tree import SumTrees

Step = namedtuple("Step", "observation action reward next_observation terminal last")
DETERMINISTIC = settings(max_examples=80, deadline=None, derandomize=True, database=None)


def compute_expected_transition(steps, start, n_step, gamma):
    n_step_return, discount = 0.0, 1.0
    for step in steps[start : start + n_step]:
        n_step_return += discount * step.reward
        discount *= 0 if step.terminal else gamma
        if step.terminal or step.last:
            break
    anchor = steps[start]
    return [*anchor.observation, anchor.action, n_step_return, discount, *step.next_observation]


@DETERMINISTIC
@given(
    capacity=st.integers(1, 12),
    n_steps=st.lists(st.integers(1, 4), min_size=1, max_size=3),
    envs=st.integers(1, 3),
    frame_stack=st.integers(1, 3),
    padding=st.sampled_from(["zero", "repeat"]),
    end_probability=st.sampled_from([0, 0.2, 0.9]),
    step_count=st.integers(1, 40),
    seed=st.integers(0, 1000),
)
def test_transitions_match_reference(
    capacity, n_steps, envs, frame_stack, padding, end_probability, step_count, seed
):
    rng, run_count = np.random.default_rng(seed), len(n_steps)
    gammas = rng.random(run_count)
    extras = {"double_action": Field((), np.int64)}
    layout = Layout(
        Field((frame_stack,), np.int32), extras=extras, frame_stack=frame_stack, padding=padding
    )
    methods, windows = [ReplayMethod()] * run_count, Transitions(n_steps, gammas)
    replay = PackReplay(layout, windows, methods, range(run_count), capacity, envs=envs)
    history = [[[] for _ in range(envs)] for _ in range(run_count)]

    def push_frame(stacks):
        frame = rng.integers(1, 10**9, (run_count, envs, 1))
        return np.concatenate([stacks[..., 1:], frame], axis=2)

    def create_first_stack():
        stacks = push_frame(np.zeros((run_count, envs, frame_stack), int))
        return stacks if padding == "zero" else stacks[..., -1:].repeat(frame_stack, axis=2)

    observation = create_first_stack()
    for _ in range(step_count):
        active = rng.random(run_count) < 0.8
        terminal, last = rng.random((2, run_count, envs)) < end_probability
        action, reward = rng.integers(9, size=last.shape), rng.random(last.shape)
        step = Step(observation, action, reward, push_frame(observation), terminal, last)
        is_announced = last & (rng.random(last.shape) < 0.7)
        replay.add(*step._replace(last=is_announced), active=active, double_action=2 * action)
        next_observation = np.where(last[..., None], create_first_stack(), step.next_observation)
        observation = np.where(active[:, None, None], next_observation, observation)

        for run in active.nonzero()[0]:
            for env in range(envs):
                history[run][env].append(Step(*(field[run, env] for field in step)))
        for run, n_step in enumerate(n_steps):
            item_count = max(0, len(history[run][0]) - n_step + 1) * envs
            ids = replay.items.ids[run, : replay.items.size[run]]
            assert sorted(ids) == list(range(item_count))[-capacity:]
            if item_count:
                batch = replay.windows.gather(replay.store, np.array([run]), ids[None])[0]
                names = "observation", "action", "reward", "discount", "next_observation"
                actual = np.column_stack([batch.get_field(name) for name in names])
                expected = [
                    compute_expected_transition(
                        history[run][step_id % envs], step_id // envs, n_step, gammas[run]
                    )
                    for step_id in ids
                ]
                np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5)
                np.testing.assert_array_equal(batch.double_action, 2 * batch.action)


@DETERMINISTIC
@given(capacity=st.integers(1, 700), data=st.data())
def test_sum_tree_matches_cumulative_sum_search(capacity, data):
    trees, leaves = SumTrees(1, capacity), np.zeros(capacity)
    updates = st.lists(
        st.tuples(st.integers(0, capacity - 1), st.integers(0, 50)), min_size=1, max_size=30
    )
    for _ in range(3):
        slots, priorities = zip(*data.draw(updates), strict=True)
        trees.set_priorities(np.array([slots]), np.array([priorities]))
        for slot, priority in zip(slots, priorities, strict=True):
            leaves[slot] = priority
        assert trees.totals.item() == pytest.approx(leaves.sum())
        if leaves.any():
            masses = np.arange(leaves.sum()) + 0.5
            actual = trees.find_slots(masses[None] / leaves.sum())[0]
            np.testing.assert_array_equal(actual, np.searchsorted(leaves.cumsum(), masses))
