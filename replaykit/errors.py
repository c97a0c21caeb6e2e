"""Errors that the user can put right, each told in one line."""

import importlib
import importlib.metadata
import shlex
import sys
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class UsageError(ValueError):
    """Bad input. The command line prints the message without a traceback."""


class RunsFailed(RuntimeError):
    """Some runs failed. The results of the others were written."""


def make_unknown_name_error(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a name that is not among `known`, with its near matches."""
    by_lower_case = {option.lower(): option for option in sorted(known)}
    near = get_close_matches(name.lower(), by_lower_case, n=3)
    if near:
        hint = f"did you mean {' or '.join(by_lower_case[match] for match in near)}?"
    elif 0 < len(by_lower_case) <= 40:
        hint = f"choose from {', '.join(by_lower_case.values())}"
    else:
        hint = "nothing similar exists"
    return UsageError(f"unknown {kind} {name!r}: {hint}")


def import_optional(module: str, extra: str) -> Any:
    """Import an optional module, or give the line that installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        command = format_install_command(extra)
        raise UsageError(f"{error.name} is not installed: run {command}") from None


def format_install_command(extra: str) -> str:
    """The shell command that installs the requirements of `extra`, from any directory."""
    pip = [sys.executable, "-m", "pip", "install"]
    requirements = [line.partition(";") for line in importlib.metadata.requires("replaykit") or ()]
    commands = [pip + [name for name, _, marker in requirements if f"'{extra}'" in marker]]
    if extra == "control":  # dm_control requires labmaze, which does not build on Python 3.14.
        commands.append([*pip, "--no-deps", "dm_control"])
    return " && ".join(map(shlex.join, commands))
