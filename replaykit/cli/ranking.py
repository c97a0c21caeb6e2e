"""The `rank` and `tune` subcommands."""

from typing import Annotated, Any

from typer import Argument, Option

import replaykit
from replaykit.cli.options import parse_settings
from replaykit.cli.sweeps import Tuned, add_shared_flags, parse_shared_flags

_SUITE_HELP = "discrete, continuous, or a file that defines SUITE."
_SEARCH_HELP = "Values such as 1,2,4, or a range LOW..HIGH or LOW..HIGH:log. May be repeated."


@add_shared_flags()
def rank(
    sources: Annotated[list[str], Argument(metavar="FILE.py|METHOD...")],
    suite: Annotated[str, Option(help=_SUITE_HELP)] = "discrete",
    tuned: Tuned = None,
    **flags: Any,
) -> None:
    """Train your replay methods, and rank them among a suite's stored baselines."""
    replaykit.rank(*sources, suite=suite, tuned=tuned, **parse_shared_flags(**flags))


@add_shared_flags(excluded=("seeds", "settings"))
def tune(
    sources: Annotated[list[str], Argument(metavar="FILE.py|METHOD|STUDY...")],
    suite: Annotated[str | None, Option(help=f"{_SUITE_HELP} Omit it to tune in a study.")] = None,
    scale: Annotated[str | None, Option(help="Of a study; its smallest by default.")] = None,
    search: Annotated[
        list[str] | None, Option(metavar="METHOD:KEY=VALUES", help=_SEARCH_HELP)
    ] = None,
    budget: Annotated[int, Option(help="Runs on each task, for each tuned method.")] = 40,
    trials: Annotated[int, Option(help="The most settings to try for a method.")] = 8,
    **flags: Any,
) -> None:
    """Search methods' settings on equal budgets, with seeds from 1000."""
    flags |= {"suite": suite, "scale": scale, "budget": budget, "trials": trials}
    replaykit.tune(*sources, search=parse_settings(search, "--search"), **flags)
