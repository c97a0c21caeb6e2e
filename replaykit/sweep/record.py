"""The metadata that is stored with each run."""

import platform
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from replaykit.core.settings import Settings, serialize_settings
from replaykit.errors import UsageError
from replaykit.sweep.pack import Pack
from replaykit.sweep.store import Record

_LIBRARIES = ("replaykit", "torch", "numpy", "numba", "gymnasium", "mujoco", "ale-py")


def create_record(pack: Pack, index: int) -> Record:
    """The record of `pack.runs[index]`, without its result."""
    run = pack.runs[index]
    return {
        "id": run.id,
        "method": str(run.labels["method"]),
        "task": str(run.labels["task"]),
        "seed": run.seed,
        "settings": serialize_settings(run.settings),
        "defaults": collect_defaults(run.settings),
        "code": pack.fingerprints[index],
        "numerics": pack.settings[index].get_precision(pack.device),
        "device": pack.device,
        "pack": pack.id,
        "pack_size": len(pack.runs),
        "ended": datetime.now(UTC).isoformat(timespec="seconds"),
        **({"resumed_from": pack.resumed_from[index]} if pack.resumed_from else {}),
        **_describe_machine(),
    }


def collect_defaults(settings: Settings) -> dict[str, dict[str, Any]]:
    """Class name -> its defaults, for `settings` and those nested in them. Run ids omit these."""
    return {
        type(nested).__name__: _serialize_defaults(type(nested))  # type: ignore[arg-type]
        for nested in settings.iter_nested()
    }


@cache
def _serialize_defaults(cls: type[Settings]) -> dict[str, Any]:
    defaults = {}
    for name in cls.fields:
        with suppress(AttributeError, UsageError):  # No default, or one that no run can use.
            defaults[name] = serialize_settings(getattr(cls, name))
    return defaults


@cache
def _describe_machine() -> dict[str, Any]:
    versions = {name: version(name) for name in _LIBRARIES}
    return {
        "versions": {"python": platform.python_version(), **versions},
        "hardware": describe_hardware(),
    }


def describe_hardware() -> str:
    """The processor's model, architecture and operating system."""
    processor = platform.processor()
    with suppress(OSError, IndexError):  # Only Linux has this file.
        processor = Path("/proc/cpuinfo").read_text().split("model name")[1].split("\n")[0]
    return f"{processor.rpartition(': ')[2]} ({platform.machine()}, {platform.system()})"
