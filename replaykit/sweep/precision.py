"""Resolving `precision="auto"` once for a store, instead of once for each processor."""

import json
from collections import Counter

from replaykit.core.files import write_json
from replaykit.core.jobs import RunSettings
from replaykit.sweep.store import Store, is_complete

PRECISIONS = ("float32", "bfloat16")


def has_auto_precision(settings: RunSettings) -> bool:
    return "precision" in settings.fields and getattr(settings, "precision", None) == "auto"


def apply_precision(settings: RunSettings, auto_precision: str | None) -> RunSettings:
    """The settings to train with. A run's id and record keep `auto`."""
    if auto_precision and has_auto_precision(settings):
        return settings.replace(precision=auto_precision)
    return settings


def read_store_precision(store: Store) -> str | None:
    """What `auto` means in `store`: as saved, or else as most of its records resolved it."""
    if (path := store.root / "precision.json").exists():
        return json.loads(path.read_bytes())["auto"]
    counts = Counter(
        record["numerics"]
        for record in store.iter_records()
        if is_complete(record) and record["settings"].get("precision") == "auto"
    )
    return max(counts, key=counts.__getitem__, default=None)


def save_store_precision(store: Store, precision: str) -> None:
    """Save what `auto` means in `store`, unless that is already saved. Hold the store's lock."""
    if not (path := store.root / "precision.json").exists():
        write_json(path, {"auto": precision})
