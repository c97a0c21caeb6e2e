"""A memory-mapped buffer equals one in memory, and nothing spoils its last save."""

import itertools
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tracemalloc
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from vector_cases import assert_same_batches, gather_all, iter_steps, make_vector_env

from replaykit.core.checkpoint import DamagedStateError
from replaykit.errors import UsageError
from replaykit.replay import Field, ReplayBuffer, mapped_storage


@pytest.fixture(autouse=True)
def use_small_chunks(monkeypatch):
    monkeypatch.setattr(mapped_storage, "CHUNK_BYTES", 400)


@pytest.fixture(params=[AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def case(request):
    """Short episodes, so that in NEXT_STEP mode the ring grows after some saves."""
    envs = make_vector_env(request.param, (0.3, 0.5))
    steps = [*iter_steps(envs, 31), *iter_steps(envs, 89, seed=1)]
    return SimpleNamespace(create=partial(ReplayBuffer.from_env, envs, 40, n_step=2), steps=steps)


def add_steps(buffer, steps):
    for step in steps:
        buffer.add(*step)
    return buffer


def assert_continues_like(actual, expected, steps):
    assert_same_batches(gather_all(actual), gather_all(expected))
    for step in steps:
        actual.add(*step)
        expected.add(*step)
        assert_same_batches(actual.sample(8), expected.sample(8))


@pytest.mark.parametrize(
    ("saved_count", "lost_count"), [(3, 50), (31, 1), (44, 0), (57, 9), (60, 60)]
)
def test_adds_after_a_save_do_not_change_it(case, tmp_path, saved_count, lost_count):
    buffer = add_steps(case.create(directory=tmp_path), case.steps[:saved_count])
    buffer.save()
    remaining_steps = case.steps[saved_count:]
    add_steps(buffer, remaining_steps[:lost_count])
    for reopen in (False, True):
        if reopen:
            buffer.close()
            buffer = case.create(directory=tmp_path)
        buffer.load()
        expected = add_steps(case.create(), case.steps[:saved_count])
        assert_continues_like(buffer, expected, remaining_steps[:40])


def test_new_buffer_keeps_the_old_save_until_it_saves(case, tmp_path):
    buffer = add_steps(case.create(directory=tmp_path), case.steps[:50])
    buffer.save()
    buffer.close()
    buffer = add_steps(case.create(directory=tmp_path), case.steps[60:])
    buffer.load()
    assert_continues_like(buffer, add_steps(case.create(), case.steps[:50]), case.steps[50:])
    buffer.save()
    assert sorted(path.name.split("-")[0] for path in tmp_path.iterdir()) == [
        "mapped",
        "mapped",
        "steps",
    ]


def test_interrupt_at_any_write_leaves_the_old_or_the_new_save(case, tmp_path, monkeypatch):
    """Each fsync is a point between writes. The buffer then goes on adding, as after Ctrl-C."""
    loaded_counts = set()

    def interrupt(descriptor):
        if next(call_counter) == failing_call:
            raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupt)
    for index in itertools.count():
        failing_call, call_counter = -1, itertools.count()
        buffer = add_steps(case.create(directory=tmp_path / str(index)), case.steps[:50])
        buffer.save()
        failing_call, call_counter = index, itertools.count()
        try:
            add_steps(buffer, case.steps[50:60]).save()
            break
        except KeyboardInterrupt:
            add_steps(buffer, case.steps[buffer.pack.store.step_counts[0] :]).load()
        loaded_counts.add(count := buffer.pack.store.step_counts[0])
        assert_continues_like(buffer, add_steps(case.create(), case.steps[:count]), [])
    assert loaded_counts == {50, 60}


KILLED_WRITER = """
import os, signal, sys
from replaykit.replay import Field, ReplayBuffer
buffer = ReplayBuffer(20, Field(), directory=sys.argv[1])
for t in range(90):
    buffer.add(t, 0, 0.0, t + 1)
    if t == 29:
        buffer.save()
os.replace = os.rename = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
buffer.save()
"""


def test_process_killed_during_a_save_leaves_the_previous_one(tmp_path):
    process = subprocess.run([sys.executable, "-c", KILLED_WRITER, tmp_path], check=False)
    assert process.returncode == -signal.SIGKILL
    buffer = ReplayBuffer(20, Field(), directory=tmp_path)
    buffer.load()
    assert gather_all(buffer).observation.tolist() == list(range(10, 30))
    assert not list(tmp_path.glob(".*.partial"))


def test_archives_move_between_memory_and_disk(case, tmp_path):
    mapped = add_steps(case.create(directory=tmp_path / "replay"), case.steps[:20])
    mapped.save()
    expected, restored = add_steps(case.create(), case.steps[:70]), case.create()
    expected.save(tmp_path / "memory.npz")
    mapped.load(tmp_path / "memory.npz")
    mapped.save(tmp_path / "mapped.npz")
    restored.load(tmp_path / "mapped.npz")
    assert_continues_like(restored, expected, case.steps[70:])
    mapped.load()
    assert_continues_like(mapped, add_steps(case.create(), case.steps[:20]), [])


def test_steps_are_neither_held_in_memory_nor_copied_by_a_save(tmp_path):
    create_buffer = partial(ReplayBuffer, 100, Field((100_000,)), directory=tmp_path / "replay")
    ReplayBuffer(1, Field((1,))).add([0], 0, 0.0, [0])  # Compiles the kernels.
    frames = np.arange(101, dtype=np.float32)[:, None].repeat(100_000, axis=1)
    tracemalloc.start()
    buffer = create_buffer()
    for t in range(100):
        buffer.add(frames[t], 0, 0.0, frames[t + 1])
    buffer.save()
    buffer.close()
    buffer = create_buffer()
    buffer.load()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (
        max(peak_bytes, (tmp_path / "replay/mapped-state.npz").stat().st_size) < frames.nbytes / 5
    )
    np.testing.assert_array_equal(gather_all(buffer).observation, frames[:-1])


@pytest.mark.parametrize("pattern", ["mapped-state.npz", "steps-*", "undo-*"])
def test_truncated_file_is_refused_and_nothing_is_deleted(tmp_path, pattern):
    buffer = ReplayBuffer(10, Field(), directory=tmp_path)
    buffer.save()
    buffer.add(0, 0, 0.0, 1)
    buffer.close()
    os.truncate(next(tmp_path.glob(pattern)), 100)
    paths = set(tmp_path.glob("*.*"))
    with pytest.raises(DamagedStateError):
        ReplayBuffer(10, Field(), directory=tmp_path).load()
    assert paths <= set(tmp_path.iterdir())


def test_other_files_in_the_directory_are_kept(tmp_path):
    paths = [tmp_path / name for name in ("state.npz", "lock", "steps-1.bin", "undo-1-0.npz")]
    for path in paths:
        path.write_text("user data")
    buffer = ReplayBuffer(10, Field(), directory=tmp_path)
    buffer.add(0, 0, 0.0, 1)
    buffer.save()
    buffer.close()
    assert {path.read_text() for path in paths} == {"user data"}


def test_save_survives_moving_the_directory_of_an_open_buffer(tmp_path):
    directory, steps = tmp_path / "replay", [(t, 0, 0.0, t + 1) for t in range(20)]
    buffer = add_steps(ReplayBuffer(4, Field(), directory=directory), steps[:3])
    buffer.save()
    directory.rename(tmp_path / "backup")
    directory.mkdir()
    for method in (partial(add_steps, buffer, steps[3:]), buffer.save):
        with pytest.raises(FileNotFoundError, match="moved or deleted"):
            method()
    buffer.save(tmp_path / "buffer.npz")
    buffer.close()
    buffer = ReplayBuffer(4, Field(), directory=tmp_path / "backup")
    for path in (None, tmp_path / "buffer.npz"):
        buffer.load(path)
        assert gather_all(buffer).observation.tolist() == [0, 1, 2]


def test_misuse_is_refused(tmp_path):
    buffer = ReplayBuffer(10, Field(), directory=tmp_path)
    with pytest.raises(FileNotFoundError, match="no buffer has been saved"):
        buffer.load()
    with pytest.raises(UsageError, match="in use by another buffer"):
        ReplayBuffer(10, Field(), directory=tmp_path)
    with pytest.raises(UsageError, match="pass no path"):
        buffer.save(tmp_path)
    with pytest.raises(UsageError, match="cannot be pickled"):
        pickle.dumps(buffer)
    buffer.save()
    buffer.close()
    for method in (buffer.save, buffer.load, partial(buffer.add, 0, 0, 0.0, 1)):
        with pytest.raises(UsageError, match="is closed"):
            method()
    with pytest.raises(UsageError, match="was saved from memory-mapped, capacity=10"):
        ReplayBuffer(11, Field(), directory=tmp_path).load()
    with pytest.raises(UsageError, match="needs a path"):
        ReplayBuffer(10, Field()).save()


def test_buffer_larger_than_the_free_disk_is_refused_at_the_first_step(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6))
    with pytest.raises(OSError, match="1,000,000 are free"):
        ReplayBuffer(10**5, Field(), directory=tmp_path).add(0, 0, 0.0, 1)
