"""Time every command that trains nothing, and `compare` on each log format, small and large.

`python -m benchmarks.commands [WORD...]` prints CPU seconds for the rows that contain any WORD.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import replaykit
from benchmarks.cases.store import write_runs
from replaykit.core.registry import DATA_ROOT, list_study_names

POINTS = (1_000, 1_000_000)
METHODS, TASKS, SEEDS = 2, 5, 5
RUN = ["method", "task", "seed"]
PATTERN = "{method}/{task}/{seed}"


def make_points(count: int) -> pd.DataFrame:
    steps = 1_000 * np.arange(1, count // (METHODS * TASKS * SEEDS) + 1)
    axes = [[f"method{i}" for i in range(METHODS)], [f"task{i}" for i in range(TASKS)]]
    index = pd.MultiIndex.from_product([*axes, range(SEEDS), steps], names=[*RUN, "step"])
    return pd.DataFrame({"score": np.random.default_rng(0).normal(size=count)}, index).reset_index()


def write_run_records(table: pd.DataFrame, path: Path) -> None:
    runs = table.groupby(RUN, as_index=False).agg(list)
    runs.to_json(path, orient="records")


def write_monitor(run: pd.DataFrame, path: Path) -> None:
    episodes = pd.DataFrame({"r": run["score"], "l": 1_000, "t": run["step"] / 1e3})
    path.write_text(f"#{json.dumps({'t_start': 0})}\n{episodes.to_csv(index=False)}")


def write_progress(run: pd.DataFrame, path: Path) -> None:
    """Most of a training log's columns go unused."""
    unused = {f"loss_{i}": run["score"].round(4) for i in range(10)}
    run.assign(**unused).to_csv(path, index=False)


def write_events(run: pd.DataFrame, path: Path) -> None:
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    with path.open("wb") as file:
        writer = RecordWriter(file)
        for step, score in run.itertuples(index=False):
            event = Event(step=step, summary={"value": [{"tag": "score", "simple_value": score}]})
            writer.write(event.SerializeToString())


type Writer = Callable[[pd.DataFrame, Path], object]
SINGLE_FILE_WRITERS: dict[str, Writer] = {
    "long.csv": lambda table, path: table.to_csv(path, index=False),
    "long.csv.gz": lambda table, path: table.to_csv(path, index=False),
    "decimal-commas.csv": lambda table, path: table.to_csv(path, index=False, sep=";", decimal=","),
    "rows.jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    "runs.json": write_run_records,
}
PER_RUN_WRITERS: dict[str, Writer] = {
    "progress.csv": write_progress,
    "progress.txt": lambda run, path: np.savetxt(path, run, "%.10g"),
    "monitor.csv": write_monitor,
    "evaluations.npz": lambda run, path: np.savez(path, timesteps=run.step, results=run.score),
    "events.out.tfevents.0": write_events,
}


def write_logs(directory: Path, name: str, count: int) -> list[str]:
    """Returns the patterns that the files need."""
    directory.mkdir(parents=True)
    if name in SINGLE_FILE_WRITERS:
        SINGLE_FILE_WRITERS[name](make_points(count), directory / name)
        return []
    for labels, run in make_points(count).groupby(RUN):
        (run_directory := directory.joinpath(*map(str, labels))).mkdir(parents=True)
        PER_RUN_WRITERS[name](run[["step", "score"]], run_directory / name)
    return [PATTERN]


def measure_command_seconds(arguments: list[str], directory: Path) -> float:
    def get_child_cpu_seconds() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before, command = get_child_cpu_seconds(), [sys.executable, "-m", "replaykit", *arguments]
    subprocess.run(command, cwd=directory, stdout=subprocess.DEVNULL, check=True)
    return get_child_cpu_seconds() - before


def main(directory: Path, filters: list[str]) -> None:
    def is_requested(row: str) -> bool:
        return any(substring in row for substring in filters or [""])

    write_runs(directory / "runs", 100)
    write_logs(directory / "logs", "long.csv", POINTS[0])
    commands = ["--help", "list", "status", "compare logs", "compare logs --no-figures"]
    commands += [f"run {study} --scale paper --dry-run" for study in list_study_names()]
    commands += [f"plot {desk.parent.name}" for desk in sorted(DATA_ROOT.glob("results/*/desk"))]
    print("| Command | Seconds |\n|---|---|")
    for command in filter(is_requested, commands):
        print(
            f"| `{command}` | {measure_command_seconds(command.split(), directory):.2f} |",
            flush=True,
        )

    if formats := list(filter(is_requested, SINGLE_FILE_WRITERS | PER_RUN_WRITERS)):
        time_readers(directory, formats)


def time_readers(directory: Path, formats: list[str]) -> None:
    compare = replaykit.compare  # Imported here, before the clock starts.
    print("\n| `replaykit.compare`", *(f"{n:,} points" for n in POINTS), sep=" | ", end=" |\n")
    print("|---" * (1 + len(POINTS)), end="|\n")
    for name in formats:
        seconds = []
        for count in POINTS:
            pattern = write_logs(logs := directory / name / str(count), name, count)
            started = time.process_time()
            compare(logs, pattern=pattern, quiet=True)
            seconds.append(f"{time.process_time() - started:.2f}")
        print(f"| `{name}`", *seconds, sep=" | ", end=" |\n", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), sys.argv[1:])
