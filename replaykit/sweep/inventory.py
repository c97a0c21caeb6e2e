"""Which runs have a result, in the store or in exported tables, and which results are stale."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from replaykit.core.settings import serialize_settings
from replaykit.errors import UsageError
from replaykit.sweep.code_version import (
    UNKNOWN_VERSION,
    compute_code_version,
    get_record_code_version,
)
from replaykit.sweep.execution_config import ExecutionConfig
from replaykit.sweep.fingerprint import PACKAGE_PREFIX, Fingerprint, Sources, describe_change
from replaykit.sweep.pack import Pack
from replaykit.sweep.planner import UNLIMITED, ResourceBudget, plan_packs
from replaykit.sweep.precision import (
    PRECISIONS,
    apply_precision,
    has_auto_precision,
    read_store_precision,
)
from replaykit.sweep.result_source import ExportedRun, ExportedRuns, ResultSource
from replaykit.sweep.runs import Run
from replaykit.sweep.store import Record, Store, is_complete


class RunInventory:
    """The state of `runs`, under the code as it was at construction. Checks every run.

    `retained` are runs that were not requested, whose exported rows stay in the results. They
    share their settings objects with `runs`.
    """

    def __init__(
        self,
        runs: Sequence[Run],
        store: Store,
        execution: ExecutionConfig,
        exported: ExportedRuns | None = None,
        retained: Sequence[Run] = (),
    ) -> None:
        self.store, self.execution = store, execution
        self.exported, self.retained = exported or {}, retained
        self.runs: dict[str, Run] = {}
        self.auto_precision: str | None = None
        # By the id() of settings, which all seeds of an arm share.
        self._fingerprints: dict[int, Fingerprint] = {}
        self._versions: dict[tuple[int, str | None], str] = {}
        for run in runs:
            if (duplicate := self.runs.setdefault(run.id, run)).settings is not run.settings:
                validate_same_classes(run, duplicate)
        self._arms = {id(run.settings): run.settings for run in runs}
        sources, checked = Sources(), set()
        for key, settings in self._arms.items():
            settings.check(execution.local_device)
            fingerprint = sources.compute_fingerprint(settings.get_code_dependencies())
            self._fingerprints[key] = fingerprint
            if id(fingerprint) not in checked:
                serialize_settings(settings)  # A record must be able to hold the defaults.
                checked.add(id(fingerprint))
        self._exported_precision = self._infer_exported_precision()
        self.resolve_precision()
        if execution.shard:
            # Planned over all runs, done or not, so that every shard makes the same plan.
            index, shard_count = execution.shard
            budget = ResourceBudget(shard_count, UNLIMITED, UNLIMITED)
            packs = plan_packs(self.runs.values(), budget, self.create_pack)
            shard = packs[index % shard_count :: shard_count]
            self.runs = {run.id: run for pack in shard for run in pack.runs}

    def resolve_precision(self) -> None:
        """Set `auto_precision`: as in the results being continued, the store, or this machine."""
        if settings := next(filter(has_auto_precision, self._arms.values()), None):
            self.auto_precision = (
                self._exported_precision
                or read_store_precision(self.store)
                or settings.get_precision(self.execution.device)
            )

    def describe_emulation(self, runs: Iterable[Run]) -> str | None:
        """A warning if `precision="auto"` makes any of `runs` use bfloat16 that is not native."""
        settings = next((run.settings for run in runs if has_auto_precision(run.settings)), None)
        if settings is None or self.auto_precision != "bfloat16":
            return None
        if self.execution.cluster:
            emulator = "a worker without bfloat16 instructions"
        elif settings.get_precision(self.execution.device) != "bfloat16":
            emulator = "this processor"
        else:
            return None
        return (
            f"precision=auto is bfloat16 for this sweep, which {emulator} must emulate, more "
            "slowly than float32. `--set precision=float32` makes separate runs."
        )

    def create_pack(self, runs: Sequence[Run]) -> Pack:
        fingerprints = [self._fingerprints[id(run.settings)] for run in runs]
        return Pack(runs, fingerprints, self.execution.device, self.auto_precision)

    def find_result(self, run: Run, directory: Path | None = None) -> ResultSource | None:
        """The best result of `run`: a current one, else a stale row, else a stale record.

        A stale row in `directory` is preferred, so that keeping stale runs changes no table.
        """
        expected = self._compute_version(run, self.auto_precision)
        record = self.store.read_record(run.id)
        stored_version = get_record_code_version(record) if is_complete(record) else None
        if record and stored_version == expected:
            return ResultSource(record)
        rows = self.exported.get(run.id, ())
        if row := next((row for row in rows if row.code_version == expected), None):
            return ResultSource(row)
        stale_rows = [row for row in rows if row.is_target]
        row = min(stale_rows, key=lambda row: row.directory != directory, default=None)
        if is_complete(record) and (not row or _is_export_of(row, record, stored_version)):
            return ResultSource(record, self._explain_staleness(run, record))
        if row:
            origin = "unknown" if row.code_version == UNKNOWN_VERSION else "other"
            return ResultSource(row, f"{row.directory / 'runs.csv'} is from {origin} code")
        return None

    def is_done(self, run: Run) -> bool:
        """Whether `run` has a result that the `stale` setting accepts."""
        result = self.find_result(run)
        return result is not None and (not result.stale_reason or self.execution.stale == "keep")

    def list_pending(self, runs: Iterable[Run] | None = None) -> list[Run]:
        """Those of `runs` (all by default) to train. Raises UsageError for unhandled stale runs."""
        pending, reasons = [], []
        for run in self.runs.values() if runs is None else runs:
            if (result := self.find_result(run)) is None:
                pending.append(run)
            elif result.stale_reason and self.execution.stale != "keep":
                pending.append(run)
                reasons.append(result.stale_reason)
        if self.execution.stale != "stop":
            return pending
        if reasons:
            raise UsageError(
                f"{len(reasons)} stored runs are stale ({reasons[0]}): pass --stale rerun to "
                "replace them, or --stale keep to use them as they are"
            )
        results = map(self.find_result, self.retained if pending else ())
        if reasons := [result.stale_reason for result in results if result and result.stale_reason]:
            raise UsageError(
                f"{len(reasons)} runs of other seeds in these results are stale ({reasons[0]}): "
                "add their seeds to --seeds and pass --stale rerun to replace them, or pass "
                "--stale keep to report them apart from the new runs"
            )
        return pending

    def _infer_exported_precision(self) -> str | None:
        """What `auto` meant for most of the target's rows that the current code made."""
        counts = Counter(
            precision
            for run in (*self.runs.values(), *self.retained)
            if has_auto_precision(run.settings)
            for row in self.exported.get(run.id, ())
            for precision in PRECISIONS
            if row.is_target and row.code_version == self._compute_version(run, precision)
        )
        return max(counts, key=counts.__getitem__, default=None)

    def _compute_version(self, run: Run, auto_precision: str | None) -> str:
        key = id(run.settings), auto_precision
        if key not in self._versions:
            settings = apply_precision(run.settings, auto_precision)
            self._versions[key] = compute_code_version(
                self._fingerprints[id(run.settings)], settings.get_precision(self.execution.device)
            )
        return self._versions[key]

    def _explain_staleness(self, run: Run, record: Record) -> str:
        recorded = set(record["code"].values())
        for source, digest in self._fingerprints[id(run.settings)].items():
            # Format 1 lists no packages, so their absence is no evidence of another version.
            is_unlisted = source.startswith(PACKAGE_PREFIX) and source not in record["code"]
            if digest not in recorded and not is_unlisted:
                return describe_change(Path(source).name)
        if "resumed_from" in record:
            return "resumed from a checkpoint of other code"
        settings = apply_precision(run.settings, self.auto_precision)
        if (precision := settings.get_precision(self.execution.device)) != record["numerics"]:
            return f"trained in {record['numerics']}, not {precision}"
        return "the code has changed"


def _is_export_of(row: ExportedRun, record: Record, code_version: str | None) -> bool:
    """Whether `row` has the result of `record`. Without a code version, the scores decide."""
    if row.code_version != UNKNOWN_VERSION:
        return row.code_version == code_version
    scores = record["scores"].items()
    return all(_format_score(row.values.get(name)) == _format_score(v) for name, v in scores)


def _format_score(value: Any) -> str:
    return f"{value:.10g}" if isinstance(value, int | float) else str(value)


def validate_same_classes(run: Run, duplicate: Run) -> None:
    """A run id has only the names of classes, so two classes of one name would collide."""
    pairs = zip(run.settings.iter_nested(), duplicate.settings.iter_nested(), strict=False)
    for first, second in pairs:
        if type(first) is not type(second):
            raise UsageError(
                f"{run.labels['method']} and {duplicate.labels['method']} use different classes "
                f"called {type(first).__name__}: rename one, or make what differs a setting"
            )
