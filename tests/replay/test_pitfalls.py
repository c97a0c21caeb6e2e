"""Regression tests for replay bugs that still produce a plausible learning curve."""

import subprocess
import sys

import numpy as np
import pytest

from replaykit.errors import UsageError
from replaykit.replay import Field, Proportional, ReplayBuffer, ReplayMethod
from replaykit.replay.sum_tree import SumTrees


def gather_transition(buffer, step):
    """The transition anchored at `step`, whether or not it has been released for sampling."""
    return buffer.pack.windows.gather(buffer.pack.store, np.array([0]), np.array([[step]]))[0][0]


def sample_observation_pairs(buffer):
    batch = buffer.sample(200)
    return set(zip(batch.observation.tolist(), batch.next_observation.tolist(), strict=True))


def create_tree(leaves):
    trees = SumTrees(1, len(leaves))
    trees.set_priorities(np.arange(len(leaves))[None], np.array([leaves]))
    return trees


def get_priorities(buffer):
    return buffer.pack.samplers[0].component.trees.get_priorities(np.arange(len(buffer))[None])[0]


@pytest.mark.parametrize(
    ("terminated", "truncated", "target"), [(False, True, 10), (True, False, 1), (True, True, 1)]
)
def test_truncation_bootstraps_and_termination_does_not(terminated, truncated, target):
    buffer = ReplayBuffer(4, Field(), gamma=0.9)
    buffer.add(0, 0, 1.0, 1, terminated, truncated)
    batch = buffer.sample(1)
    assert batch.reward[0] + batch.discount[0] * 10 == pytest.approx(target)


@pytest.mark.parametrize("is_announced", [True, False])
def test_reset_adds_no_transition_and_preserves_the_final_observation(is_announced):
    buffer = ReplayBuffer(8, Field())
    buffer.add(0, 0, 0.0, 1)
    buffer.add(1, 0, 0.0, 2, truncated=is_announced)
    buffer.add(100, 0, 0.0, 101)
    assert sample_observation_pairs(buffer) == {(0, 1), (1, 2), (100, 101)}


@pytest.mark.parametrize(("terminated", "discount"), [(False, 0.25), (True, 0)])
def test_n_step_window_stops_at_episode_end(terminated, discount):
    buffer = ReplayBuffer(8, Field(), n_step=3, gamma=0.5)
    buffer.add(0, 0, 1.0, 1)
    buffer.add(1, 0, 2.0, 2, terminated, not terminated)
    buffer.add(50, 0, 100.0, 51)
    first = buffer.sample(1)[0]
    assert (first.reward, first.discount, first.next_observation) == (2, discount, 2)


def test_n_step_window_does_not_cross_the_write_head():
    buffer = ReplayBuffer(2, Field(), n_step=3, gamma=1)
    for t in range(6):
        buffer.add(t, 0, 10.0**t, t + 1)
    assert sample_observation_pairs(buffer) == {
        (2, 5),
        (3, 6),
    }  # Steps 4 and 5 wait for their successors.
    assert gather_transition(buffer, 3).reward == 111_000
    assert (
        gather_transition(buffer, 4).reward == 110_000
    )  # Not 110,100, as steps 4, 5, 2 would give.


@pytest.mark.parametrize(("padding", "expected"), [("zero", [0, 0, 7]), ("repeat", [7, 7, 7])])
def test_frame_stack_does_not_mix_episodes(padding, expected):
    buffer = ReplayBuffer(8, Field((3,), np.uint8), frame_stack=3, padding=padding)
    padding_frame = 0 if padding == "zero" else 1
    buffer.add([padding_frame, padding_frame, 1], 0, 0.0, [padding_frame, 1, 2], truncated=True)
    buffer.add(expected, 0, 0.0, [*expected[1:], 8])
    assert gather_transition(buffer, 0).next_observation.tolist() == [padding_frame, 1, 2]
    assert gather_transition(buffer, 1).observation.tolist() == expected


def test_first_stack_with_wrong_padding_is_refused():
    buffer = ReplayBuffer(8, Field((3,), np.uint8), frame_stack=3)
    with pytest.raises(UsageError, match="padding"):
        buffer.add([7, 7, 7], 0, 0.0, [7, 7, 8])


@pytest.mark.parametrize("padding", [0, 13, 600])
def test_rounding_does_not_select_an_empty_slot(padding):
    trees = create_tree([0.1, 0.5, 1.1, 0] + [0] * padding)
    assert trees.find_slots(np.array([[np.nextafter(1, 0), 1.0, 0.0]])).tolist() == [[2, 2, 0]]
    assert create_tree([0, 0, 3]).find_slots(np.zeros((1, 1))).item() == 2


def test_tree_total_does_not_accumulate_rounding_error():
    trees = create_tree([1e18, 1])
    trees.set_priorities(np.array([[0]]), np.array([[0.0]]))
    assert trees.totals.item() == 1


@pytest.mark.parametrize("priority", [np.nan, np.inf, -1])
def test_invalid_priority_raises_without_changing_the_tree(priority):
    trees = create_tree([1, 1])
    expected_nodes = trees.nodes.copy()
    with pytest.raises(UsageError, match=r"priorities\[1\]=.* must be finite and >= 0"):
        trees.set_priorities(np.array([[0, 1]]), np.array([[5, priority]]))
    np.testing.assert_array_equal(trees.nodes, expected_nodes)


def test_last_duplicate_slot_determines_the_priority():
    trees = create_tree([1, 1])
    trees.set_priorities(np.array([[0, 0]]), np.array([[3, 5]]))
    assert trees.totals.item() == 6


def test_zero_error_has_positive_priority_and_empty_slots_have_none():
    for alpha, expected in ((1, 1e-6), (0, 1)):
        buffer = ReplayBuffer(100, Field(), method=ReplayMethod(sampler=Proportional(alpha=alpha)))
        buffer.add(0, 0, 0.0, 1)
        buffer.update(buffer.sample(1), td_error=[0.0])
        assert buffer.pack.samplers[0].component.trees.totals.item() == expected


def test_stale_priority_update_is_dropped():
    method = ReplayMethod(sampler=Proportional(alpha=1, epsilon=1e-9))
    buffer = ReplayBuffer(2, Field(), method=method)
    buffer.add(0, 0, 0.0, 1)
    buffer.add(1, 0, 0.0, 2)
    batch = buffer.sample(20)
    buffer.add(2, 0, 0.0, 3)
    buffer.update(batch, td_error=np.where(batch.observation == 0, 9, 0.5))
    assert get_priorities(buffer) == pytest.approx([1, 0.5])


def test_frames_are_stored_once_as_uint8():
    buffer = ReplayBuffer(1000, Field((4, 84, 84), np.uint8), frame_stack=4)
    store = buffer.pack.store
    stored_bytes = store.frames.nbytes + sum(column.nbytes for column in store.columns.values())
    assert stored_bytes / store.row_count == store.layout.bytes_per_step == 84 * 84 + 17
    frames = np.zeros((4, 84, 84), np.uint8)
    buffer.add(frames, 0, 0.0, frames)
    assert buffer.sample(2).observation.dtype == np.uint8
    with pytest.raises(UsageError, match="uint8"):
        buffer.add(frames + 0.5, 0, 0.0, frames)


TRAINING_SCRIPT = """
import sys
import numpy as np
from replaykit.replay import *

directory, first, last = sys.argv[1], *map(int, sys.argv[2:])
method = ReplayMethod(sampler=Proportional(), weights=(Importance(),))
buffer = ReplayBuffer(64, Field(), method=method, n_step=3)
if first:
    buffer.load(directory + "/buffer.npz")
for t in range(first, last):
    buffer.add(t, t % 3, np.sin(t), t + 1, t % 7 == 0, t % 11 == 0)
    if len(buffer):
        batch = buffer.sample(8)
        buffer.update(batch, td_error=batch.reward + t)
        print(batch.ids, batch.next_observation, buffer.loss_weights(batch).tobytes())
buffer.save(directory + "/buffer.npz")
assert "torch" not in sys.modules
"""


def test_buffer_resumes_exactly_in_a_new_process_without_torch(tmp_path):
    def run_steps(first, last):
        command = [sys.executable, "-c", TRAINING_SCRIPT, str(tmp_path), str(first), str(last)]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    assert run_steps(0, 100) + run_steps(100, 200) == run_steps(0, 200) != ""
    with pytest.raises(UsageError, match="saved from capacity=64"):
        ReplayBuffer(32, Field()).load(tmp_path / "buffer.npz")
