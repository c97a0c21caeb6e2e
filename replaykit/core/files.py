"""Atomic file writes: a crash leaves either the old file or the new one."""

import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from replaykit.errors import UsageError


@contextmanager
def open_atomic(path: Path, *, durable: bool = True) -> Iterator[BinaryIO]:
    """A binary file that replaces `path` when the block succeeds. `durable` adds an fsync."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with temporary_path.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def sync_directory(path: Path) -> None:
    """Make the files created and renamed in the directory `path` survive a power failure."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_json(path: Path, data: Any, *, durable: bool = True) -> None:
    """Write `data` to `path` as JSON, atomically."""
    with open_atomic(path, durable=durable) as file:
        file.write(json.dumps(data).encode())


def validate_name(kind: str, name: str) -> str:
    """Return `name` if it is safe as a file or directory name. `kind` labels the error."""
    if not re.fullmatch(r"\w[\w .+-]*", name):
        raise UsageError(f"the {kind} name {name!r} may hold only letters, digits, spaces and ._+-")
    return name
