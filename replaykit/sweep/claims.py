"""File locks, and the claims that keep concurrent commands from training the same run."""

import errno
import json
import uuid
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from replaykit.core.files import write_json
from replaykit.errors import UsageError


@contextmanager
def acquire_lock(path: Path, timeout: float = -1) -> Iterator[None]:
    """Hold a lock that the operating system releases when this process dies.

    A soft lock is no substitute: that of a killed node would block every other node forever.
    """
    lock = FileLock(path, timeout=timeout, fallback_to_soft=False)
    try:
        lock.acquire()
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
        raise UsageError(
            f"the file system of {path.parent} does not support flock ({error.strerror}): choose "
            "an --out on one that does, or mount it with locks enabled (on Lustre, -o flock)"
        ) from None
    try:
        yield
    finally:
        lock.release()


def is_locked(path: Path) -> bool:
    """Whether a live process holds the lock `path`."""
    try:
        with acquire_lock(path, timeout=0):
            return False
    except Timeout:
        return True


class Claims:
    """claims/<command>.json lists a command's runs, and is valid while <command>.lock is held."""

    def __init__(self, store_root: Path) -> None:
        self.directory = store_root / "claims"

    def lock_store(self) -> AbstractContextManager[None]:
        """Held while a command finds and claims pending runs, or merges results."""
        self.directory.mkdir(parents=True, exist_ok=True)
        return acquire_lock(self.directory.with_name("planning.lock"))

    @contextmanager
    def claim_runs(self, run_ids: Iterable[str]) -> Iterator[Path]:
        """Claim `run_ids`. Yields the path of the file that tells their workers to stop."""
        path = self.directory / f"{uuid.uuid4().hex}.json"
        try:
            with acquire_lock(path.with_suffix(".lock")):
                write_json(path, list(run_ids), durable=False)
                yield path.with_suffix(".stop")
        finally:
            for suffix in (".json", ".stop", ".lock"):
                path.with_suffix(suffix).unlink(missing_ok=True)

    def list_claimed_ids(self) -> set[str]:
        """The runs that live commands have claimed. Claims of dead commands are removed."""
        run_ids: set[str] = set()
        for path in self.directory.glob("*.json"):
            try:
                with acquire_lock(path.with_suffix(".lock"), timeout=0):
                    path.unlink(missing_ok=True)
                path.with_suffix(".lock").unlink(missing_ok=True)
            except Timeout:
                with suppress(FileNotFoundError):  # Its command has just ended.
                    run_ids.update(json.loads(path.read_bytes()))
        return run_ids
