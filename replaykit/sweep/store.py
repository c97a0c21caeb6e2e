"""The directory of raw runs.

records/<run>.json      settings, code, machine, status and scores; written last
data/<run>.json         curves and tables
policies/<run>.npz      the final policy's weights
replacements/           the files of a rerun, until all of them are written
packs/<pack>/           a pack in progress: its members, checkpoint and progress
claims/<command>.json   the runs that a live command has claimed
"""

# Constructing a Path takes as long as reading a record, and a study may have tens of thousands.
# ruff: noqa: PTH123, PTH202, PTH208

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np

from replaykit.core.files import open_atomic, write_json
from replaykit.core.jobs import COMPLETE_STATUSES, RunResult
from replaykit.errors import UsageError
from replaykit.sweep.claims import Claims
from replaykit.sweep.pack_directory import PackDirectory
from replaykit.sweep.runs import RESERVED_COLUMNS

FORMAT = 2

type Record = dict[str, Any]


def is_complete(record: Record | None) -> TypeGuard[Record]:
    """Whether `record` is that of a finished or diverged run."""
    return record is not None and record["status"] in COMPLETE_STATUSES


def is_store_directory(path: Path) -> bool:
    """Whether `path` is a runs/ directory."""
    return (path / "claims").is_dir() or (path / "records").is_dir()


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()  # Workers may have another working directory.
        self.claims = Claims(self.root)
        for path in self.root.glob("replacements/*.record"):  # Left by a killed worker.
            self._commit_replacement(path.stem)

    def read_record(self, run_id: str) -> Record | None:
        """The run's record, if it has one. A run with a damaged file has the status `failed`."""
        path = self._get_json_path("records", run_id)
        try:
            record = _read_json(path)
        except FileNotFoundError:
            return None
        except ValueError:
            return {"id": run_id, "status": "failed", "notes": [f"{path} is damaged"]}
        if record["format"] > FORMAT:
            raise UsageError(f"{path} was written by a newer replaykit: upgrade to read it")
        data_path = self._get_json_path("data", run_id)
        if is_complete(record) and not _has_size(data_path, record["data_bytes"]):
            return record | {"status": "failed", "notes": [f"{data_path} is damaged"]}
        return record

    def list_run_ids(self) -> set[str]:
        directory = self.root / "records"
        names = os.listdir(directory) if directory.is_dir() else []
        return {name.removesuffix(".json") for name in names if name.endswith(".json")}

    def iter_records(self) -> Iterator[Record]:
        return filter(None, map(self.read_record, sorted(self.list_run_ids())))

    def read_tables(self, run_id: str) -> dict[str, dict[str, list[Any]]]:
        """Table name -> column name -> values. `curves` is always present."""
        return _read_json(self._get_json_path("data", run_id))

    def get_policy_path(self, run_id: str) -> Path:
        return self.root / "policies" / f"{run_id}.npz"

    def get_pack_directory(self, pack_id: str) -> PackDirectory:
        return PackDirectory(self.root / "packs" / pack_id)

    def save(self, record: Record, result: RunResult) -> None:
        """Store `result`. A complete run is replaced atomically, and never by a failure."""
        run_id = record["id"]
        record = record | {"format": FORMAT, "status": result.status, "notes": list(result.notes)}
        paths = self._get_paths(run_id)
        previous = self.read_record(run_id)
        if result.status not in COMPLETE_STATUSES:
            if is_complete(previous):
                record = previous | {"rerun_error": "; ".join(result.notes)}
            write_json(paths["record"], record)
            return
        for name in result.scores.keys() & RESERVED_COLUMNS:
            raise UsageError(f"the score {name!r} is also a column of runs.csv: rename it")
        record["scores"] = {
            name: convert_score(f"the score {name!r}", value)
            for name, value in result.scores.items()
        }
        tables = {
            name: {column: _convert_column(name, column, table[column]) for column in table}
            for name, table in {"curves": result.curves, **result.tables}.items()
        }
        if is_replacement := is_complete(previous):
            paths = {kind: self._get_staging_path(run_id, kind) for kind in paths}
        write_json(paths["data"], tables)
        record |= {"data_bytes": paths["data"].stat().st_size, "has_policy": bool(result.policy)}
        if result.policy:
            with open_atomic(paths["policy"]) as file:
                np.savez(file, allow_pickle=False, **result.policy)
        write_json(paths["record"], record)
        if is_replacement:
            self._commit_replacement(run_id)

    def delete_failed_records(self, run_ids: Iterable[str]) -> None:
        """Remove the failure records of runs that are about to be retried."""
        for run_id in self.list_run_ids().intersection(run_ids):
            if not is_complete(self.read_record(run_id)):
                self._get_paths(run_id)["record"].unlink()

    def _commit_replacement(self, run_id: str) -> None:
        """Move staged files into place, the record last. Any process may repeat this."""
        for kind, path in self._get_paths(run_id).items():
            if (staged := self._get_staging_path(run_id, kind)).exists():
                path.parent.mkdir(exist_ok=True)
                with suppress(FileNotFoundError):
                    staged.replace(path)

    def _get_paths(self, run_id: str) -> dict[str, Path]:
        return {
            "data": Path(self._get_json_path("data", run_id)),
            "policy": self.get_policy_path(run_id),
            "record": Path(self._get_json_path("records", run_id)),
        }

    def _get_staging_path(self, run_id: str, kind: str) -> Path:
        return self.root / "replacements" / f"{run_id}.{kind}"

    def _get_json_path(self, directory: str, run_id: str) -> str:
        return f"{self.root}{os.sep}{directory}{os.sep}{run_id}.json"


def convert_score(description: str, value: Any) -> Any:
    """`value` as a Python scalar. `description` names it in the error if it is an array."""
    if (array := np.asarray(value)).size != 1:
        raise UsageError(f"{description} must be one number, not an array of shape {array.shape}")
    return array.item()


def _convert_column(table: str, column: str, values: Any) -> list[Any]:
    try:
        if (array := np.asarray(values)).ndim == 1:
            return array.tolist()
        actual = f"an array of shape {array.shape}"
    except ValueError:
        actual = "arrays of different shapes"
    raise UsageError(f"column {column!r} of {table} must have one number per row, not {actual}")


def _read_json(path: str) -> Any:
    with open(path, "rb", buffering=0) as file:
        return json.loads(file.read())


def _has_size(path: str, size: int) -> bool:
    try:
        return os.path.getsize(path) == size
    except FileNotFoundError:
        return False
