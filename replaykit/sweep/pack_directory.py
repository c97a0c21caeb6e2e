"""The files of a pack that is in progress or paused."""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from replaykit.core.files import write_json


@dataclass(frozen=True)
class PackDirectory:
    """runs/packs/<pack id>."""

    path: Path

    @property
    def pack_id(self) -> str:
        return self.path.name

    @property
    def checkpoint_path(self) -> Path:
        return self.path / "checkpoint.npz"

    @property
    def progress_path(self) -> Path:
        """Written once a worker has started to train the pack."""
        return self.path / "progress.json"

    @property
    def snapshot_path(self) -> Path:
        """Each run's steps, recent return and remaining time."""
        return self.path / "snapshot.json"

    @property
    def lock_path(self) -> Path:
        """Held by the worker that trains the pack."""
        return self.path / "lock"

    def write_metadata(
        self, run_ids: Sequence[str], code_versions: Sequence[str], resumed_from: Sequence[str]
    ) -> None:
        provenance = {"code_versions": code_versions, "resumed_from": resumed_from}
        write_json(self.path / "provenance.json", provenance)
        write_json(self.path / "members.json", run_ids)

    def read_provenance(self) -> dict[str, list[str]]:
        """Each member's `code_versions` and `resumed_from`. Empty for a pack of format 1."""
        try:
            return json.loads((self.path / "provenance.json").read_bytes())
        except FileNotFoundError:
            return {}

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)


def list_pack_directories(store_root: Path) -> Iterator[tuple[PackDirectory, list[str]]]:
    """Each pack's directory, with the ids of its runs."""
    for path in sorted(store_root.glob("packs/*/members.json")):
        with suppress(FileNotFoundError):  # Its worker has just finished.
            yield PackDirectory(path.parent), json.loads(path.read_bytes())
