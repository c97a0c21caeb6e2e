import tracemalloc

import numpy as np
import pytest

from replaykit.core import npz
from replaykit.core.checkpoint import DamagedStateError, load_state, save_state
from replaykit.core.npz import ArrayPrefix
from replaykit.errors import UsageError


def measure_peak_bytes(function, *arguments):
    tracemalloc.start()
    try:
        function(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "array",
    [
        np.arange(60.0).reshape(3, 4, 5),
        np.asfortranarray(np.arange(60).reshape(3, 4, 5)),
        np.arange(60, dtype=np.uint8).reshape(3, 20)[:, ::2],
        np.array(["a", "longer than one chunk"]),
        np.array(2.5),
        np.zeros((0, 3)),
    ],
)
def test_array_is_restored_in_place_or_allocated(array, tmp_path, monkeypatch):
    monkeypatch.setattr(npz, "CHUNK_BYTES", 16)
    save_state({"existing": array, "resized": array, "new": array}, tmp_path / "state.npz")
    existing = np.zeros(array.shape, array.dtype)
    state = {"existing": existing, "resized": np.zeros(1)}
    load_state(state, tmp_path / "state.npz")
    assert state["existing"] is existing
    for name in ("existing", "resized", "new"):
        np.testing.assert_array_equal(state[name], array, strict=True)


def test_array_prefix_is_saved_and_loaded_without_a_copy(tmp_path):
    source = np.random.default_rng(0).integers(1, 256, (4, 4_000, 8_000), np.uint8)  # 128 MB
    destination, path = np.zeros_like(source), tmp_path / "state.npz"
    # NumPy writes through a 16 MB buffer and one copy of it.
    assert measure_peak_bytes(save_state, [ArrayPrefix(source, 3_000)], path) < 40e6
    assert measure_peak_bytes(load_state, [ArrayPrefix(destination, 1)], path) < 5e6
    assert np.array_equal(destination[:, :3_000], source[:, :3_000])
    assert not destination[:, 3_000:].any()


def test_array_prefix_rejects_a_longer_saved_array(tmp_path):
    save_state([np.ones((2, 5))], tmp_path / "state.npz")
    with pytest.raises(ValueError, match=r"\(2, 5\) does not fit"):
        load_state([ArrayPrefix(np.zeros((2, 4)), 1)], tmp_path / "state.npz")


def test_any_damaged_byte_is_detected_before_loading_or_is_harmless(tmp_path):
    path = tmp_path / "state.npz"
    save_state({"a": np.arange(1, 4), "b": np.arange(4, 7)}, path)
    data = path.read_bytes()
    flipped = [data[:i] + bytes([data[i] ^ 0x41]) + data[i + 1 :] for i in range(len(data))]
    detected_count = 0
    for damaged in [*flipped, data[:-1], data[:100], b""]:
        path.write_bytes(damaged)
        state = {"a": np.zeros(3, int), "b": np.zeros(3, int)}
        try:
            load_state(state, path)
            expected = [1, 2, 3, 4, 5, 6]
        except DamagedStateError:
            detected_count += 1
            expected = [0] * 6
        assert [*state["a"], *state["b"]] == expected
    assert detected_count > len(data) / 2


def test_foreign_archive_is_rejected(tmp_path):
    np.savez(tmp_path / "other.npz", rewards=np.ones(3))
    with pytest.raises(DamagedStateError, match=r"other\.npz is damaged or is not a state file"):
        load_state({}, tmp_path / "other.npz")


def test_description_mismatch_is_not_reported_as_damage(tmp_path):
    save_state({}, tmp_path / "state.npz", "capacity 4")
    with pytest.raises(UsageError, match="saved from capacity 4, not capacity 8") as error:
        load_state({}, tmp_path / "state.npz", "capacity 8")
    assert not isinstance(error.value, DamagedStateError)
