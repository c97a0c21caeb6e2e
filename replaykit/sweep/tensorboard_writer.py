"""Live curves for TensorBoard."""

import math
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from replaykit.core.jobs import Job
from replaykit.errors import import_optional
from replaykit.sweep.runs import Run


class TensorBoardWriter:
    """Writes each run's rows of curves.csv to <directory>/<task>/<method>/<seed>-<run id>."""

    def __init__(self, directory: Path, runs: Sequence[Run]) -> None:
        self.writers, self.row_counts = [], [0] * len(runs)
        for run in runs:
            names = (re.sub(r"[^\w-]+", "_", str(run.labels[key])) for key in ("task", "method"))
            run_directory = directory.joinpath(*names, f"{run.seed}-{run.id}")
            shutil.rmtree(
                run_directory, ignore_errors=True
            )  # A resumed run writes all its rows again.
            self.writers.append(
                import_optional("tensorboard.summary", "tensorboard").Writer(str(run_directory))
            )

    def write(self, job: Job) -> None:
        for index, writer in enumerate(self.writers):
            curves = dict(job.get_curves(index))
            steps = curves.pop("step", ())
            for row in range(self.row_counts[index], len(steps)):
                for name, column in curves.items():
                    if math.isfinite(column[row]):
                        writer.add_scalar(name, column[row], steps[row])
                writer.flush()
            self.row_counts[index] = len(steps)

    def close(self) -> None:
        for writer in self.writers:
            writer.close()
