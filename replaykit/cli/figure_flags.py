"""The flags for paper-ready output, which `plot` and `compare` share."""

from typing import Annotated, Any

from typer import Option


def _create_option(flag: str, metavar: str | None, help: str) -> Any:
    return Option(flag, metavar=metavar, help=help, show_default=False)


Width = Annotated[
    float | None, _create_option("--width", "INCHES", "Of each figure, such as 3.25 or 6.75.")
]
Labels = Annotated[
    list[str] | None, _create_option("--label", "NAME=LABEL", "Rename a method, task or axis.")
]
Colors = Annotated[
    list[str] | None, _create_option("--color", "NAME=COLOR", "A method's color, such as black.")
]
Order = Annotated[
    list[str] | None, _create_option("--order", "NAME", "Repeat it: these methods come first.")
]
CaptionFile = Annotated[
    bool, _create_option("--caption-file", None, "Write each figure's footer to a file instead.")
]
