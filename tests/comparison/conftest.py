import sys

import pytest

import replaykit
from replaykit.cli.main import main
from replaykit.comparison.result import TABLE_NAMES
from replaykit.core.tables import read_csv


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `replaykit compare`, and gives the tables that it wrote or else its message."""

    def run_command(*arguments):
        line = ["replaykit", "compare", "--no-figures", "--reps", "200", *map(str, arguments)]
        monkeypatch.setattr(sys, "argv", line)
        with pytest.raises(SystemExit) as exit_info:
            main()
        if exit_info.value.code:
            assert exit_info.value.code == 2
            return capsys.readouterr().err
        return {name: read_csv(tmp_path / "comparison" / f"{name}.csv") for name in TABLE_NAMES}

    return run_command


@pytest.fixture
def compare(tmp_path):
    """Writes files into logs/, and compares that directory."""

    def compare_files(files, **flags):
        for name, contents in files.items():
            path = tmp_path / "logs" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return replaykit.compare("logs", **{"reps": 20, "quiet": True, **flags})

    return compare_files
