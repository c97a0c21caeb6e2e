"""A study whose runs start quickly, need no torch, and inject faults on request."""

import signal
import subprocess
import time

import pandas as pd
import pytest
from support import build_command, run_cli_in_process

import replaykit

WALK_SOURCE = """
import os, time
from pathlib import Path

from replaykit import Experiment
from replaykit import Study
from replaykit.core.jobs import Job, RunResult, RunSettings
from replaykit.core.rng import BatchedRNG
from replaykit.report import Analysis

HERE = Path(__file__).parent


class WalkJob(Job):
    checkpoint_exclude = ("runs", "seeds")

    def __init__(self, runs, seeds):
        self.runs, self.seeds, self.rng = runs, seeds, BatchedRNG(seeds, "walk")
        self.samples = []

    def advance(self):
        for run in self.runs:
            if (HERE / f"raise-{run.name}").exists():
                raise KeyError("no such thing")
            if (HERE / f"die-{run.name}").exists():
                os._exit(1)
        time.sleep(self.runs[0].step_seconds)
        if len(self.samples) == 3 and (HERE / "block").exists():
            time.sleep(0.01)
            return {}
        self.samples.append([generator.random() for generator in self.rng.generators])
        with (HERE / "steps.log").open("a") as log:
            log.write("." * len(self.runs))
        return {index: self.get_result(index) for index in range(len(self.runs)) if self.done}

    def get_result(self, index):
        curves = self.get_curves(index)
        episodes = {"length": [len(self.samples)]}
        return RunResult({"score": sum(curves["draw"])}, curves, {"episodes": episodes})

    def get_curves(self, index):
        return {"step": range(len(self.samples)), "draw": [row[index] for row in self.samples]}

    done = property(lambda self: len(self.samples) == self.runs[0].steps)
    progress = property(lambda self: len(self.samples) / self.runs[0].steps)


class Walk(RunSettings):
    name: str = "a"
    steps: int = 5
    step_seconds: float = 0.0

    @classmethod
    def start(cls, runs, seeds, device="cpu"):
        return WalkJob(runs, seeds)


STUDY = Study("walk", Experiment(Walk(), {name: {"name": name} for name in "ab"}, seeds=[0, 1]))
ANALYSIS = Analysis()
"""
HANG_TIMEOUT_SECONDS = 600


def restore_sigint():
    """A background shell job ignores SIGINT, and its children would inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


class WalkStudy:
    def __init__(self, directory):
        self.directory, self.processes = directory, []
        (directory / "walk.py").write_text(WALK_SOURCE)

    def start(self, *flags, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        options.setdefault("preexec_fn", restore_sigint)
        arguments = build_command("run", "walk.py", "--workers", 2, *flags)
        self.processes.append(subprocess.Popen(arguments, cwd=self.directory, **pipes, **options))
        return self.processes[-1]

    def start_blocked(self, *flags, pack_count=2, **options):
        """Returns once `pack_count` packs are training. They cannot end until `unblock`."""
        (self.directory / "block").touch()
        process = self.start(*flags, **options)

        def is_training():
            assert process.poll() is None, process.stdout.read()
            return len(list(self.directory.glob("runs/packs/*/progress.json"))) == pack_count

        self.wait_until(is_training)
        return process

    def pause(self, *flags):
        """Leave two packs with a checkpoint."""
        process = self.start_blocked(*flags)
        process.terminate()
        process.wait()
        self.unblock()

    def edit(self, old, new):
        path = self.directory / "walk.py"
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def list_states(self):
        statuses = replaykit.status(self.directory, quiet=True)
        return sorted(status.state for status in statuses)

    def read_frame(self, name="runs", directory="quick"):
        return pd.read_csv(self.directory / "results/walk" / directory / f"{name}.csv")

    def read_results(self):
        """File name -> content, of the unchanged protocol's results."""
        paths = self.directory.glob("results/walk/quick/*.*")
        return {path.name: path.read_bytes() for path in paths}

    def unblock(self):
        (self.directory / "block").unlink()

    def run(self, *flags, expect=0):
        return run_cli_in_process(
            "run", "walk.py", "--workers", 2, *flags, cwd=self.directory, expect=expect
        )

    @property
    def step_count(self):
        log = self.directory / "steps.log"
        return log.stat().st_size if log.exists() else 0

    @staticmethod
    def wait_until(condition):
        deadline = time.monotonic() + HANG_TIMEOUT_SECONDS
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)

    def read_table(self, name, out="."):
        return (self.directory / out / "results/walk/quick" / f"{name}.csv").read_text()


@pytest.fixture
def walk_study(tmp_path):
    walk_study = WalkStudy(tmp_path)
    yield walk_study
    for process in walk_study.processes:
        process.kill()
        process.wait()
        process.stdout.close()
