"""A step store in a memory-mapped file, which is saved and loaded in place.

A directory holds:

    steps-<id>.bin           the rows. Growing, or loading a standalone save, starts a new file.
    undo-<id>-<chunk>.npz    a chunk of the last save's rows, copied before it was overwritten
    mapped-state.npz         all other state, with the names of the above

Replacing mapped-state.npz is the commit. Until then, the previous one's steps file and undo files
together hold its rows, and loading copies the undo files back. The names are specific, since the
directory may hold the user's own files.
"""

import errno
import mmap
import shutil
import tempfile
import uuid
from collections.abc import Mapping
from itertools import accumulate
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

import numpy as np
from filelock import FileLock, Timeout

from replaykit.core.checkpoint import (
    DamagedStateError,
    load_state,
    read_saved_scalars,
    save_state,
    verify_state_file,
)
from replaykit.core.files import sync_directory
from replaykit.errors import UsageError
from replaykit.replay.layout import Field, Layout
from replaykit.replay.storage import StepStore

CHUNK_BYTES = 2**25
"""The size of an undo file."""
_ID_PATTERN = "[0-9a-f]" * 32


class StoreDirectory:
    """The files of one buffer, which holds their lock until it is closed."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.state_path = self.path / "mapped-state.npz"
        self.path.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(self.path / "mapped-state.lock", thread_local=False)
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise UsageError(
                f"directory={str(path)!r} is in use by another buffer: call its close() first"
            ) from None
        self.remove_unused_files()

    def __reduce__(self) -> NoReturn:
        raise UsageError(
            f"a buffer with directory={str(self.path)!r} cannot be pickled or copied: call "
            "save(path), and load(path) on another buffer"
        )

    def read_commit(self) -> dict[str, Any]:
        """The last save's `steps_file`, `save_id` and `step`, or {} if there is none."""
        if not self._lock.is_locked:
            raise UsageError(f"the buffer in {self.path} is closed")
        return read_saved_scalars(self.state_path)

    def remove_unused_files(self, open_path: Path | None = None) -> None:
        """Delete what neither the last save nor the store that maps `open_path` needs."""
        commit = self.read_commit()
        if "save_id" not in commit and self.state_path.exists():
            return  # It is unreadable, so any file may belong to it.
        for path in self.path.glob(f"steps-{_ID_PATTERN}.bin"):
            if path != open_path and path.name != commit.get("steps_file"):
                path.unlink()
        for path in self.path.glob(f"undo-{_ID_PATTERN}-*.npz"):
            if path.name.split("-")[1] != commit.get("save_id"):
                path.unlink()
        for name in (self.state_path.name, f"undo-{_ID_PATTERN}-*.npz"):
            for path in self.path.glob(f".{name}.*.partial"):  # Left by a crash.
                path.unlink()

    def require_free_space(self, byte_count: int) -> None:
        """Writing to a mapped file on a full disk would kill the process with SIGBUS."""
        if (free_bytes := shutil.disk_usage(self.path).free) < byte_count:
            message = f"the buffer needs {byte_count:,} more bytes, but {free_bytes:,} are free"
            raise OSError(errno.ENOSPC, message, str(self.path))

    def close(self) -> None:
        if self._lock.is_locked:
            self.remove_unused_files()
            self._lock.release()


class _FileMapping(mmap.mmap):
    path: Path


class MappedStepStore(StepStore):
    """The store of one run, with its rows and final frames on disk in `directory`."""

    checkpoint_exclude = (*StepStore.checkpoint_exclude, "_directory", "_is_in_place")

    def __init__(
        self, directory: StoreDirectory, layout: Layout, *sizes: int, skips_resets: bool
    ) -> None:
        self._directory, self._is_in_place = directory, False
        super().__init__(layout, *sizes, skips_resets=skips_resets)
        self._check_step = 0

    def save_in_place(self, owner: Any, description: str) -> None:
        """Commit the state of `owner`, which holds this store, without copying the rows."""
        directory, mapping = self._directory, self._get_mapping()
        self._read_commit()
        # The next add reads which save is current from the disk, even if this one is interrupted.
        self._check_step = 0
        mapping.flush()
        sync_directory(directory.path)
        commit = {
            "steps_file": mapping.path.name,
            "save_id": uuid.uuid4().hex,
            "step": int(self.step_counts[0]),
        }
        self._transfer_state(save_state, commit | {"owner": owner}, description)
        sync_directory(directory.path)
        directory.remove_unused_files(mapping.path)

    def load_in_place(self, owner: Any, description: str) -> None:
        """Restore `owner`, which holds this store, to the last `save_in_place`."""
        if not self._directory.read_commit() and not self._directory.state_path.exists():
            raise FileNotFoundError(f"no buffer has been saved in {self._directory.path}")
        self._transfer_state(load_state, {"owner": owner}, description)

    def prepare_to_load(self, scalars: Mapping[str, Any]) -> None:
        fields = self._list_row_fields(scalars["row_count"])
        if self._is_in_place:
            self._set_rows(self._roll_back(fields))
        else:  # The current file may belong to the last save.
            self._directory.require_free_space(sum(field.nbytes for field in fields))
            self._set_rows(self._allocate_rows(fields))
        super().prepare_to_load(scalars)
        self._directory.remove_unused_files(self._get_mapping().path)

    def close(self) -> None:
        self._check_step = 0
        self._directory.close()

    def _transfer_state(self, function: Any, state: dict[str, Any], description: str) -> None:
        self._is_in_place = True
        try:
            function(state, self._directory.state_path, f"memory-mapped, {description}")
        finally:
            self._is_in_place = False

    def _read_commit(self) -> dict[str, Any]:
        """The directory's commit, which must be the one that can refer to the mapped file."""
        commit, path = self._directory.read_commit(), self._get_mapping().path
        if not path.exists():
            raise FileNotFoundError(
                f"{path} was moved or deleted while its buffer was open: save(path) keeps the steps"
            )
        return commit

    def _get_row_state(self) -> dict[str, Any]:
        return {} if self._is_in_place else super()._get_row_state()

    def _get_mapping(self) -> Any:
        return self.frame_rows.base

    def _allocate_rows(self, fields: list[Field]) -> list[np.ndarray]:
        path = self._directory.path / f"steps-{uuid.uuid4().hex}.bin"
        with path.open("x+b") as file:
            file.truncate(_compute_offsets(fields)[-1])
            return _map_arrays(file, fields)

    def _allocate_final_frames(self, count: int) -> np.ndarray:
        """In an unnamed file. A save copies them, since they are overwritten in no fixed order."""
        _, stream_count, frame_size = self.frame_rows.shape
        field = Field((stream_count, count, frame_size), self.frame_rows.dtype)
        self._directory.require_free_space(field.nbytes)
        with tempfile.TemporaryFile(dir=self._directory.path) as file:
            file.truncate(_compute_offsets([field])[-1])
            return _map_arrays(file, [field])[0]

    def _grow_rows(self, step: int, row_count: int) -> None:
        fields = self._list_row_fields(row_count)
        self._directory.require_free_space(sum(field.nbytes for field in fields))
        super()._grow_rows(step, row_count)
        self._directory.remove_unused_files(self._get_mapping().path)

    def _prepare_rows(self, step: int) -> int:
        """Also copy to undo files the saved rows that the next steps overwrite."""
        commit = self._read_commit()
        next_step, mapping = super()._prepare_rows(step), self._get_mapping()
        unwritten_bytes = len(mapping) * max(0, self.row_count - step) // self.row_count
        self._directory.require_free_space(unwritten_bytes)
        chunk_rows = max(1, CHUNK_BYTES * self.row_count // len(mapping))
        if commit.get("steps_file") == mapping.path.name:
            # A step writes the previous row's flags, its own row, and the next row's frame.
            for chunk in {t % self.row_count // chunk_rows for t in range(step - 1, step + 2)}:
                path = self._directory.path / f"undo-{commit['save_id']}-{chunk}.npz"
                start = chunk * chunk_rows
                if start <= commit["step"] and not path.exists():
                    arrays = [array[start : start + chunk_rows] for array in self._list_rows()]
                    save_state({"start": start, "count": chunk_rows, "arrays": arrays}, path)
            sync_directory(self._directory.path)
        row = (step + 1) % self.row_count
        return min(next_step, step + min(chunk_rows - row % chunk_rows, self.row_count - row))

    def _roll_back(self, fields: list[Field]) -> list[np.ndarray]:
        """The last save's rows. Its undo files stay, so a crash here loses nothing."""
        commit = self._directory.read_commit()
        path = self._directory.path / commit["steps_file"]
        if not path.exists() or path.stat().st_size != _compute_offsets(fields)[-1]:
            raise DamagedStateError(f"{path} is missing or truncated")
        undo_paths = list(self._directory.path.glob(f"undo-{commit['save_id']}-*.npz"))
        for undo_path in undo_paths:
            verify_state_file(undo_path)
        with path.open("r+b") as file:
            arrays = _map_arrays(file, fields)
        for undo_path in undo_paths:
            chunk = read_saved_scalars(undo_path)
            rows = slice(chunk["start"], chunk["start"] + chunk["count"])
            load_state({"arrays": [array[rows] for array in arrays]}, undo_path)
        return arrays


def _compute_offsets(fields: list[Field]) -> list[int]:
    """Where each of `fields` starts in a file, followed by the file's size. All are aligned."""
    return [0, *accumulate((field.nbytes // 64 + 1) * 64 for field in fields)]


def _map_arrays(file: BinaryIO, fields: list[Field]) -> list[np.ndarray]:
    mapping = _FileMapping(file.fileno(), 0)
    mapping.path = Path(str(file.name))
    # Sampling reads at random, so read-ahead would multiply the disk traffic.
    mapping.madvise(mmap.MADV_RANDOM)
    return [
        np.ndarray(shape, dtype, mapping, offset)
        for (shape, dtype), offset in zip(fields, _compute_offsets(fields), strict=False)
    ]
