"""The `replaykit` command. Each subcommand imports what it needs, so that --help is instant."""

import atexit
import gc
import sys
from pathlib import Path
from typing import Annotated, NoReturn

import typer
from typer import Argument, Option

import replaykit
from replaykit.cli import compare, figure_flags, ranking, record, sweeps
from replaykit.errors import RunsFailed, UsageError

app = typer.Typer(
    help="Study experience replay: reproduce papers, and try methods of your own.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command("list")
def list_studies() -> None:
    """Show the studies, their figures and their run counts."""
    replaykit.list_studies()


app.command("reproduce", help="Train the missing runs of a figure or study, then plot it.")(
    sweeps.run
)
app.command("run", help="Train a built-in study, or your own from its file.")(sweeps.run)
app.command("train")(sweeps.train)
app.command("rank")(ranking.rank)
app.command("tune")(ranking.tune)
app.command("compare")(compare.compare)
app.command("record")(record.record)


@app.command("status")
def show_status(output_directory: Annotated[Path, Argument(metavar="[DIR]")] = Path()) -> None:
    """Show the state of the runs in an --out directory."""
    if any(run.state == "failed" for run in replaykit.status(output_directory)):
        raise typer.Exit(1)


@app.command("plot")
def plot_results(
    target: Annotated[str | None, Argument(metavar="[FIGURE|STUDY|DIRECTORY]")] = None,
    scale: Annotated[str | None, Option(help="The largest with results by default.")] = None,
    results: Annotated[Path | None, Option(help="./results, else the shipped copy.")] = None,
    out: Annotated[Path | None, Option(help="Beside the CSVs by default.")] = None,
    width: figure_flags.Width = None,
    labels: figure_flags.Labels = None,
    colors: figure_flags.Colors = None,
    order: figure_flags.Order = None,
    caption_file: figure_flags.CaptionFile = False,
) -> None:
    """Draw figures and verdicts from CSVs alone; of every study if none is named."""
    replaykit.plot(**locals())


def _skip_final_collection() -> None:
    if "triton" not in sys.modules:  # It would report its uncollected objects as leaks.
        gc.freeze()


def main() -> None:
    # Garbage collection over the libraries' objects, at import and at exit, would take a second.
    gc.set_threshold(100_000)
    atexit.register(_skip_final_collection)
    try:
        exit_code = app(standalone_mode=False)
    except UsageError as error:
        _exit_with_error(str(error), 2)
    except (RunsFailed, OSError) as error:
        _exit_with_error(str(error), 1)
    except typer.TyperException as error:
        if not sys.argv[1:]:
            app(["--help"])
        _exit_with_error(error.format_message(), 2)
    if exit_code == 130 and sys.argv[1] not in ("compare", "record"):  # How typer reports Ctrl-C.
        print("Stopped. Progress is saved: run the same command to resume.", file=sys.stderr)
    sys.exit(exit_code)


def _exit_with_error(message: str, exit_code: int) -> NoReturn:
    print(f"replaykit: {' '.join(message.splitlines())}", file=sys.stderr)
    sys.exit(exit_code)
