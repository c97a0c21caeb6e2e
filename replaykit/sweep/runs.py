"""A run is settings and a seed, identified by their hash."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from replaykit.core.jobs import RunSettings
from replaykit.core.rng import Seed
from replaykit.core.settings import serialize_settings

ID_VERSION = 1
RESERVED_COLUMNS = (
    *("run_id", "seed", "status"),
    *("final_score", "seconds", "stale", "code_version"),
)
"""Columns of runs.csv that neither an axis nor a score may be named after."""


@dataclass(frozen=True, slots=True)
class Run:
    id: str
    settings: RunSettings
    seed: int
    labels: dict[str, Any]
    """`method`, `task` and the value of each axis. They are not part of `id`."""

    @property
    def entropy(self) -> Seed:
        return self.seed, self.settings.stream

    def __str__(self) -> str:
        return f"{self.id} ({self.labels['method']}, {self.labels['task']}, seed {self.seed})"


def compute_digest(text: str) -> str:
    """16 hexadecimal digits."""
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def compute_run_ids(settings: RunSettings, seeds: Iterable[int]) -> list[str]:
    """The id of each of `seeds`, for `settings` whose defaults are already resolved."""
    # Defaults are omitted, so that adding a setting changes no existing id.
    identity = json.dumps(serialize_settings(settings, defaults=False), sort_keys=True)
    if salt := settings.get_id_salt():
        identity += f" {salt}"
    # The letter keeps a spreadsheet from parsing an id such as 12e345 as a number.
    return ["r" + compute_digest(f"{ID_VERSION} {seed} {identity}") for seed in seeds]


def create_runs(
    settings: RunSettings, seeds: Sequence[int], labels: dict[str, Any]
) -> Iterator[Run]:
    """One run per seed. They share one `settings` and one `labels` object."""
    settings = settings.resolve_defaults()
    for run_id, seed in zip(compute_run_ids(settings, seeds), seeds, strict=True):
        yield Run(run_id, settings, seed, labels)
