"""Upgrading checkpoints and saved buffers of earlier formats as they load."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any


@cache
def _load_renames() -> dict[str, dict[str, str]]:
    """Class name -> attribute name in format 1 -> current attribute name."""
    return tomllib.loads(Path(__file__).with_name("version_1_names.toml").read_text())


def rename_version_1_attributes(node: Any, cls: type) -> Any:
    """The encoded `state_dict` `node` of an instance of `cls`, with the current attribute names."""
    renames: dict[str, str] = {}
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("replaykit."):
            renames |= _load_renames().get(base.__name__, {})
    if not renames:
        return node
    tag, items = node
    return [tag, [[renames.get(name, name), value] for name, value in items]]
