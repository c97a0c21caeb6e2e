"""The arguments of `replaykit record`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import replaykit


def record(
    run_id: Annotated[str, Argument(metavar="RUN_ID", help="From the run_id column of runs.csv.")],
    path: Annotated[
        Path | None,
        Argument(metavar="[FILE]", help="A .gif or .mp4; videos/RUN_ID.gif in --out by default."),
    ] = None,
    out: Annotated[Path, Option(help="The directory that holds runs/.")] = Path(),
    episodes: int = 1,
    max_steps: Annotated[int, Option(help="Of each episode.")] = 1_000,
    seed: Annotated[int, Option(help="Of the first episode.")] = 0,
    fps: Annotated[float | None, Option(help="Steps per second; the environment's.")] = None,
    study: Annotated[
        Path | None, Option(help="The file that defines the run's environment, wrappers or agent.")
    ] = None,
) -> None:
    """Write a GIF or video of a finished run's policy."""
    replaykit.record(
        run_id,
        path,
        out=out,
        episodes=episodes,
        max_steps=max_steps,
        seed=seed,
        fps=fps,
        study=study,
    )
