"""`status` and the export of CSVs, over as many tiny finished runs as the largest study has."""

import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from benchmarks.harness import Case, Side, Timing

if TYPE_CHECKING:
    from replaykit.sweep.runs import Run

RUNS, CURVE_ROWS, METRICS = 57_456, 20, 10


def write_runs(root: Path, count: int) -> list["Run"]:
    """Records of DQN with synthetic results. All but one are copies, written quickly."""
    from replaykit import Experiment
    from replaykit.agents.dqn import DQN
    from replaykit.core.jobs import RunResult
    from replaykit.sweep.fingerprint import Sources
    from replaykit.sweep.pack import Pack
    from replaykit.sweep.record import create_record
    from replaykit.sweep.store import Store

    first, *copies = runs = list(Experiment(DQN(), seeds=range(count)).create_runs())
    values = np.random.default_rng(0).random((METRICS, CURVE_ROWS))
    curves = {f"metric_{i}": column.tolist() for i, column in enumerate(values)}
    scores = {name: column[-1] for name, column in curves.items()}
    pack = Pack(
        [first], [Sources().compute_fingerprint(first.settings.get_code_dependencies())], "cpu"
    )
    Store(root).save(
        create_record(pack, 0), RunResult(scores, {"step": range(CURVE_ROWS), **curves})
    )
    for path in list(root.glob("*/*.json")):
        text = path.read_text()
        for run in copies:
            path.with_stem(run.id).write_text(text.replace(first.id, run.id))
    return runs


def measure_store_command(command: str, count: int) -> Timing:
    from replaykit import status
    from replaykit.sweep.export import export_tables
    from replaykit.sweep.results_writer import write_experiment
    from replaykit.sweep.store import Store

    with tempfile.TemporaryDirectory() as directory:
        runs = write_runs(root := Path(directory, "runs"), count)
        started = time.process_time()
        if command == "status":
            status(directory, quiet=True)
        else:
            write_experiment(Path(directory, "results"), export_tables(runs, Store(root)), {})
        return Timing([count / (time.process_time() - started)], started)


def make_case(command: str, work: str) -> Case:
    all_runs, tenth_of_runs = (
        Side(f"{count:,} runs", measure_store_command, {"command": command, "count": count})
        for count in (RUNS, RUNS // 10)
    )
    return Case(f"store-{command}", work, "runs", all_runs, [tenth_of_runs])


CASES = [
    make_case("status", "`status` of finished runs"),
    make_case("export", f"Stored runs to CSVs, with {CURVE_ROWS} rows × {METRICS} metrics each"),
]
