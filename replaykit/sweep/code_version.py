"""The `code_version` column: one short digest of all that must agree for runs to be pooled."""

from collections.abc import Mapping
from typing import Any

from replaykit.sweep.runs import compute_digest

UNKNOWN_VERSION = "unknown"
"""The code version of results and checkpoints that recorded none."""


def compute_code_version(
    fingerprint: Mapping[str, str], precision: str, history: str | None = None
) -> str:
    """A digest of source digests, package versions and `precision`. File paths do not count.

    `history` is whatever else sets a run apart, such as the code version that began it.
    """
    text = " ".join([*sorted(set(fingerprint.values())), precision, history or ""])
    # The letter keeps a spreadsheet from parsing the digest as a number.
    return "c" + compute_digest(text)[:8]


def get_record_code_version(record: Mapping[str, Any]) -> str:
    """The code version of a stored run."""
    history = record.get("resumed_from")
    if record["format"] == 1:  # Its fingerprint has no package versions.
        versions = record["versions"]
        history = " ".join(versions[name] for name in ("torch", "gymnasium", "mujoco", "ale-py"))
    return compute_code_version(record.get("code", {}), record.get("numerics", ""), history)
