"""Replay methods by name. Each module of this package registers its own in a `METHODS` dict."""

from replaykit.core.registry import collect_module_tables
from replaykit.errors import make_unknown_name_error
from replaykit.replay.components import ReplayMethod


def list_methods() -> dict[str, ReplayMethod]:
    """Every built-in method, by name."""
    return collect_module_tables(__name__, "METHODS")


def method_named(name: str) -> ReplayMethod:
    """The built-in method `name`, ignoring case."""
    methods = list_methods()
    if name.lower() not in methods:
        raise make_unknown_name_error("replay method", name, methods)
    return methods[name.lower()]
