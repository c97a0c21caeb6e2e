"""The subcommands that train. Their parameters are the flags, passed to the API by name."""

import inspect
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import replaykit
from replaykit.cli.options import parse_seeds, parse_settings

type Command = Callable[..., None]
Tuned = Annotated[Path | None, Option(metavar="FILE", help="Apply the winners that `tune` wrote.")]


def _declare_shared_flags(
    seeds: Annotated[str | None, Option(help="Seeds to run, such as 0-4 or 0,3,7.")] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="[METHOD:]KEY=VALUE", help="Change a setting. May be repeated."),
    ] = None,
    out: Annotated[Path, Option(help="The directory for runs/ and results/.")] = Path(),
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print the runs, steps, memory and time.")
    ] = False,
    workers: Annotated[
        int | None, Option(help="Worker processes; one per core by default.")
    ] = None,
    device: Annotated[str, Option(help="cpu, cuda or cuda:N.")] = "cpu",
    eager: Annotated[
        bool, Option("--eager", help="Run updates as ordinary torch, without capture.")
    ] = False,
    stale: Annotated[
        str, Option(help="For stored runs whose code has changed: stop, rerun or keep.")
    ] = "stop",
    checkpoint_seconds: Annotated[float, Option(help="Time between checkpoints.")] = 300,
    keep_checkpoints: Annotated[
        bool, Option("--keep-checkpoints", help="Keep each pack's final state.")
    ] = False,
    tensorboard: Annotated[
        bool, Option("--tensorboard", help="Write live curves to runs/tensorboard.")
    ] = False,
    shard: Annotated[
        str | None, Option(metavar="I/N", help="Train one of N shards of the runs.")
    ] = None,
    cluster: Annotated[
        str | None, Option(help="A Dask scheduler's tcp://HOST:PORT, or slurm.")
    ] = None,
) -> None:
    """Never called: its signature declares the flags of every command that trains."""


def add_shared_flags(excluded: Collection[str] = ()) -> Callable[[Command], Command]:
    """A decorator that replaces `**flags` by the shared flags in the signature that Typer reads."""

    def decorate(command: Command) -> Command:
        *specific, _ = inspect.signature(command).parameters.values()
        shared = inspect.signature(_declare_shared_flags).parameters.values()
        parameters = [*specific, *(flag for flag in shared if flag.name not in excluded)]
        vars(command)["__signature__"] = inspect.Signature(parameters)
        return command

    return decorate


@add_shared_flags()
def run(
    target: Annotated[str, Argument(metavar="FIGURE|STUDY|FILE.py")],
    scale: Annotated[str | None, Option(help="quick (the default), desk or paper.")] = None,
    tuned: Tuned = None,
    **flags: Any,
) -> None:
    replaykit.run(target, scale=scale, tuned=tuned, **parse_shared_flags(**flags))


@add_shared_flags()
def train(
    agent: Annotated[str, Option(help="See `replaykit list`.")] = "dqn",
    env: Annotated[str | None, Option(help="A Gymnasium id.")] = None,
    replay: Annotated[str | None, Option(help="See `replaykit list`.")] = None,
    steps: Annotated[int | None, Option(help="Environment steps per run.")] = None,
    **flags: Any,
) -> None:
    """Train one configuration on any environment that fits the agent."""
    replaykit.train(agent, env, replay, steps, **parse_shared_flags(**flags))


def parse_shared_flags(
    seeds: str | None, settings: list[str] | None, **flags: Any
) -> dict[str, Any]:
    return flags | {"seeds": parse_seeds(seeds), "settings": parse_settings(settings)}
