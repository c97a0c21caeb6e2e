import json

import pandas as pd
import pytest
from support import run_cli_in_process

from replaykit.core.histogram_format import BIN_COLUMNS
from replaykit.core.tables import write_csv

DIRECTORY = "out/results/mine/quick-steps=9"


@pytest.fixture(autouse=True)
def changed_protocol(tmp_path):
    run = {"run_id": "r", "method": "A", "task": "t", "seed": 0, "status": "finished"}
    histogram = {"run_id": "r", "quantity": "age", "step": 9, "interval": 9, "uniform_share": None}
    tables = {"runs": run, "replay_histograms": histogram | dict.fromkeys(BIN_COLUMNS, 1)}
    for name, row in tables.items():
        write_csv(pd.DataFrame([row]), tmp_path / DIRECTORY / f"{name}.csv")
    metadata = {"format": 1, "study": "mine", "scale": "quick", "changes": ["steps=9"]}
    (tmp_path / DIRECTORY / "experiment.json").write_text(json.dumps(metadata))


@pytest.mark.parametrize("root", ["out", "out/results", "out/results/mine"])
@pytest.mark.parametrize(
    ("target", "flag"), [([], f"--results {DIRECTORY}"), (["mine"], "--scale quick-steps=9")]
)
def test_error_names_the_changed_protocols_under_results(tmp_path, root, target, flag):
    output = run_cli_in_process("plot", *target, "--results", root, cwd=tmp_path, expect=2)
    assert output.endswith(f"for a changed protocol, pass {flag}\n")


def test_plot_redraws_the_replay_figure(tmp_path):
    arguments = "mine", "--results", "out/results/mine", "--scale", "quick-steps=9"
    run_cli_in_process("plot", *arguments, cwd=tmp_path)
    assert (tmp_path / DIRECTORY / "figures/replay.png").exists()
