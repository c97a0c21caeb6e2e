"""Bootstrap statistics beside rliable, and `replaykit compare` from files to report."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.harness import Case, Side, Timing, measure_rate

RUNS, TASKS, CHECKPOINTS = 10, 26, 20
LOG_METHODS, LOG_TASKS, LOG_POINTS = 5, 20, 1_000


def make_score_matrices() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Two methods' final scores, and one's curves."""
    curves = np.random.default_rng(0).gamma(2, 0.4, (RUNS, TASKS, CHECKPOINTS))
    return curves[..., 0], curves[..., 1], curves


def measure_replaykit(statistic: str, reps: int) -> Timing:
    from replaykit import stats

    tasks = [str(task) for task in range(TASKS)]
    x, y, curves = (stats.Scores.from_matrix(matrix, tasks) for matrix in make_score_matrices())
    calls: dict[str, Callable[[], object]] = {
        "aggregates": lambda: stats.aggregates(x, reps=reps),
        "improvement": lambda: stats.probability_of_improvement(x, y, reps=reps),
        "curve": lambda: stats.curve(curves, range(CHECKPOINTS), reps=reps),
    }
    return measure_resampling(calls[statistic], reps)


def measure_rliable(statistic: str, reps: int) -> Timing:
    """Its cost grows with the resamples alone, so fewer of them give the same rate."""
    from rliable import library, metrics

    x, y, curves = make_score_matrices()
    iqm, gap = metrics.aggregate_iqm, metrics.aggregate_optimality_gap
    aggregate_functions = iqm, metrics.aggregate_median, metrics.aggregate_mean, gap
    scores, function = {
        "aggregates": (x, lambda s: np.array([metric(s) for metric in aggregate_functions])),
        "improvement": ((x, y), metrics.probability_of_improvement),
        "curve": (curves, lambda s: np.array([iqm(s[..., i]) for i in range(CHECKPOINTS)])),
    }[statistic]
    return measure_resampling(
        lambda: library.get_interval_estimates({"": scores}, function, reps=reps), reps
    )


def measure_resampling(call: Callable[[], object], reps: int) -> Timing:
    def run_workload() -> float:
        call()
        return reps

    return measure_rate(run_workload)


def write_logs(directory: Path, runs: int) -> None:
    rng, steps = np.random.default_rng(0), 1_000 * np.arange(1, LOG_POINTS + 1)
    for run in range(runs):
        seed, cell = divmod(run, LOG_METHODS * LOG_TASKS)
        path = directory / f"method{cell % LOG_METHODS}/task{cell // LOG_METHODS}/{seed}.csv"
        path.parent.mkdir(parents=True, exist_ok=True)
        rows = zip(steps.tolist(), rng.normal(0.1, 1, LOG_POINTS).cumsum().tolist(), strict=True)
        path.write_text("step,return\n" + "".join(f"{step},{score:.4f}\n" for step, score in rows))


def measure_files_to_report(runs: int) -> Timing:
    """One cold call, imports included, as a user waits for it."""
    import replaykit

    with tempfile.TemporaryDirectory() as directory:
        write_logs(logs := Path(directory, "logs"), runs)
        started = time.process_time()
        pattern = "{method}/{task}/{seed}.csv"
        replaykit.compare(logs, pattern=pattern, out=Path(directory, "out"), quiet=True)
        return Timing([runs / (time.process_time() - started)], started)


def make_case(statistic: str, work: str, reps: int, rliable_reps: int) -> Case:
    return Case(
        f"compare-{statistic}",
        f"{work}, {RUNS} runs × {TASKS} tasks",
        "resamples",
        Side(f"{reps:,} resamples", measure_replaykit, {"statistic": statistic, "reps": reps}),
        [
            Side(
                "rliable",
                measure_rliable,
                {"statistic": statistic, "reps": rliable_reps},
                peer="rliable",
            )
        ],
    )


CASES = [
    make_case("aggregates", "Four aggregates", 50_000, 2_000),
    make_case("improvement", "Probability of improvement", 2_000, 100),
    make_case("curve", f"IQM at {CHECKPOINTS} checkpoints", 2_000, 300),
    Case(
        "compare-files",
        f"CSV files of {LOG_POINTS:,} points to report.html",
        "runs",
        Side("10,000 runs", measure_files_to_report, {"runs": 10_000}),
        [Side("replaykit, 1,000 runs", measure_files_to_report, {"runs": 1_000})],
    ),
]
