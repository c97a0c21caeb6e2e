"""tuned.json: the best settings of each tuned method, which `rank` and `run` apply."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from replaykit.errors import UsageError
from replaykit.report.drawing import write_text

FILE_NAME = "tuned.json"
FORMAT = 1


class Winner(BaseModel):
    """The best `settings` among `trial_count` trials, each of which ran with `seeds`."""

    settings: dict[str, Any]
    trial_count: int
    seeds: list[int]

    def describe(self) -> str:
        values = ", ".join(f"{path}={value}" for path, value in self.settings.items())
        return f"{values}; the best of {self.trial_count} trials of {len(self.seeds)} seeds"


class _WinnerFile(BaseModel):
    format: int
    methods: dict[str, Winner]


def save_winners(winners: Mapping[str, Winner], path: Path) -> None:
    document = _WinnerFile(format=FORMAT, methods=dict(winners))
    write_text(path, document.model_dump_json(indent=1) + "\n")


def load_winners(path: Path) -> dict[str, Winner]:
    """The winners by method, from the file `path`."""
    if not path.is_file():
        raise UsageError(f"--tuned {path} is not a file: give the {FILE_NAME} that `tune` wrote")
    try:
        document = _WinnerFile.model_validate_json(path.read_text("utf-8-sig", "replace"))
    except ValidationError as error:
        details = error.errors()[0]
        cause = " ".join([*map(str, details["loc"]), details["msg"]])
        raise UsageError(f"{path} is not a valid {FILE_NAME}: {cause}") from None
    if document.format > FORMAT:
        raise UsageError(f"{path} was written by a newer replaykit: upgrade to read it")
    return document.methods


def format_overrides(winners: Mapping[str, Winner]) -> dict[str, Any]:
    """The `winners` as `--set` changes, each addressed to its method."""
    return {
        f"{method}:{path}": value
        for method, winner in winners.items()
        for path, value in winner.settings.items()
    }


def validate_fresh_seeds(winners: Mapping[str, Winner], seeds: Sequence[int]) -> None:
    """Raise UsageError if one of `seeds` selected a winner, whose score there is optimistic."""
    for method, winner in winners.items():
        if reused := set(seeds).intersection(winner.seeds):
            raise UsageError(f"{method} was tuned on seed {min(reused)}: evaluate on other seeds")
