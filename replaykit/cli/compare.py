"""The `compare` subcommand."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import replaykit
from replaykit.cli import figure_flags

Text = str | None
Texts = list[str] | None
_READING, _SCORING = "Reading the files", "Scoring and comparing"


def _create_option(metavar: str, help: str, panel: str = _READING) -> Any:
    return Option(metavar=metavar, help=help, show_default=False, rich_help_panel=panel)


def _create_switch(flag: str, help: str) -> Any:
    return Option(flag, help=help, show_default=False, rich_help_panel=_SCORING)


def compare(
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="Log files or directories.")],
    out: Annotated[Path, Option(metavar="DIR", help="The output directory.")] = Path("comparison"),
    metric: Annotated[
        Texts, _create_option("NAME", "The column or tag of scores. May have a *.")
    ] = None,
    step: Annotated[Text, _create_option("NAME", "The column of steps, or `row`.")] = None,
    step_scale: Annotated[
        Texts, _create_option("NAME=FACTOR", "Multiply a step column, as in frames=0.25.")
    ] = None,
    pattern: Annotated[
        Texts, _create_option("TEXT", "Such as '{method}/{task}/{seed}.txt'.")
    ] = None,
    method_column: Annotated[Texts, _create_option("NAME", "A column naming the method.")] = None,
    task_column: Annotated[Texts, _create_option("NAME", "A column naming the task.")] = None,
    seed_column: Annotated[
        Texts, _create_option("NAME", "A column naming the run, or `row`.")
    ] = None,
    ignore_column: Annotated[Texts, _create_option("NAME", "A column to disregard.")] = None,
    wide: Annotated[
        Text, _create_option("TEXT", "What each column is, such as '{method}_{seed}'.")
    ] = None,
    axes: Annotated[Text, _create_option("NAMES", "The axes of arrays, such as run,task.")] = None,
    decimal: Annotated[Text, _create_option("SEP", ". or , where 1.234 could be either.")] = None,
    restarts: Annotated[
        str, _create_option("HOW", "If steps start over: stop (the default), replace or append.")
    ] = "stop",
    final: Annotated[
        Text,
        _create_option(
            "RULE", "last (the default), last:K, at:STEP, window:A:B, auc or best.", _SCORING
        ),
    ] = None,
    unequal_lengths: Annotated[
        bool, _create_switch("--unequal-lengths", "Score each run at its own end.")
    ] = False,
    unscored: Annotated[
        Text, _create_option("HOW", "For runs without a score: drop or worst.", _SCORING)
    ] = None,
    normalize: Annotated[
        str,
        _create_option(
            "HOW", "none (the default), atari, minmax, method:NAME, or a file of bounds.", _SCORING
        ),
    ] = "none",
    baseline: Annotated[
        Text, _create_option("NAME", "Give each method's difference from this one.", _SCORING)
    ] = None,
    paired: Annotated[
        bool | None,
        _create_switch("--paired/--no-paired", "Whether equal seeds share random numbers."),
    ] = None,
    method: Annotated[Texts, _create_option("NAME", "Compare only this method.", _SCORING)] = None,
    task: Annotated[Texts, _create_option("NAME", "Compare only on this task.", _SCORING)] = None,
    shared_tasks: Annotated[
        bool, _create_switch("--shared-tasks", "Leave out tasks that a method lacks.")
    ] = False,
    merge_tasks: Annotated[
        Texts, _create_option("NAME=OTHER", "Count two tasks as one.", _SCORING)
    ] = None,
    reps: Annotated[int, Option(help="Bootstrap resamples.")] = 50_000,
    seed: Annotated[int, Option(help="The bootstrap's seed.")] = 0,
    figures: Annotated[bool, Option(help="Draw the figures.")] = True,
    width: figure_flags.Width = None,
    labels: figure_flags.Labels = None,
    colors: figure_flags.Colors = None,
    order: figure_flags.Order = None,
    caption_file: figure_flags.CaptionFile = False,
) -> None:
    """Turn the logs of any library into statistics, figures, tables and report.html.

    --metric, --pattern, --method, --task, --step-scale, --merge-tasks, --label, --color, --order
    and the column flags may be given several times.
    """
    flags = dict(locals())
    replaykit.compare(flags.pop("paths"), **flags)
