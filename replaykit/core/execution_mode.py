"""The switch behind `--eager`, which turns graph capture off. It needs no torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

EAGER_MODE = ContextVar("eager_mode", default=False)


@contextmanager
def use_eager_mode(enabled: bool = True) -> Iterator[None]:
    """If `enabled`, agents and replay components built in this block run as plain torch."""
    token = EAGER_MODE.set(enabled)
    try:
        yield
    finally:
        EAGER_MODE.reset(token)
