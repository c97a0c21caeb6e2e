"""A pack: runs that one worker trains together."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from replaykit.core.jobs import RunSettings
from replaykit.sweep.code_version import UNKNOWN_VERSION, compute_code_version
from replaykit.sweep.fingerprint import Fingerprint
from replaykit.sweep.precision import apply_precision
from replaykit.sweep.runs import Run, compute_digest


@dataclass(frozen=True)
class Pack:
    runs: Sequence[Run]
    fingerprints: Sequence[Fingerprint]
    """One per run."""
    device: str
    auto_precision: str | None = None
    """What `precision="auto"` means. If None, each processor decides."""
    resumed_from: Sequence[str] = ()
    """If other code began these runs, its code version for each."""
    source_id: str | None = None
    """The pack whose checkpoint this one starts from, until it has written its own."""

    @cached_property
    def id(self) -> str:
        """Depends on code, precision and device, so that no checkpoint is resumed by accident."""
        run_ids = [run.id for run in self.runs]
        return compute_digest(repr((run_ids, self.code_versions, self.device)))

    @cached_property
    def settings(self) -> list[RunSettings]:
        """The settings that each run trains with."""
        settings = [apply_precision(run.settings, self.auto_precision) for run in self.runs]
        if UNKNOWN_VERSION in self.resumed_from:
            return [run.restore_version_1_behavior() for run in settings]
        return settings

    @cached_property
    def code_versions(self) -> list[str]:
        histories = self.resumed_from or [""] * len(self.runs)
        return [
            compute_code_version(fingerprint, settings.get_precision(self.device), history)
            for fingerprint, settings, history in zip(
                self.fingerprints, self.settings, histories, strict=True
            )
        ]

    @cached_property
    def estimated_cost(self) -> float:
        """The estimated cost. Every run computes until the last has ended."""
        return len(self.runs) * self.runs[0].settings.estimate_cost()

    @cached_property
    def memory_bytes(self) -> int:
        """Arrays are sized for the pack's largest run."""
        return len(self.runs) * max(run.settings.cached_memory_bytes for run in self.runs)
