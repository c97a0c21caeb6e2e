import json

import pandas as pd
import pytest

from replaykit.core.tables import write_csv
from replaykit.report import Results


@pytest.fixture
def runs():
    """Five runs each of methods A, B and C on task t, with mean scores 12, 22 and 32."""
    rows = [
        {"run_id": f"{method}{seed}", "method": method, "task": "t", "seed": seed}
        | {"status": "finished", "score": 10.0 * (index + 1) + seed}
        for index, method in enumerate("ABC")
        for seed in range(5)
    ]
    return pd.DataFrame(rows).set_index("run_id", drop=False)


@pytest.fixture
def write_results(tmp_path):
    """Write `runs` as an experiment whose evaluations at steps 1 to 3 equal each run's score."""

    def write(runs, experiment="", directory=tmp_path, **metadata):
        complete_runs = runs[runs["status"].isin(["finished", "diverged"])]
        curves = complete_runs[["run_id", "score"]].rename(columns={"score": "eval_return"})
        curves = curves.merge(pd.DataFrame({"step": [1, 2, 3]}), how="cross")
        write_csv(runs, directory / experiment / "runs.csv")
        write_csv(curves, directory / experiment / "curves.csv")
        metadata_path = directory / experiment / "experiment.json"
        metadata_path.write_text(json.dumps({"format": 1, **metadata}))
        return Results(directory)

    return write
