"""`--cluster slurm` against a mock sbatch, whose jobs are local processes on loopback."""

import os
import signal
import sys
from contextlib import suppress

import psutil
import pytest

pytest.importorskip("dask_jobqueue")

# As in Slurm, a job's remaining processes are killed when its script exits.
SBATCH = """#!{python}
import pathlib, subprocess, sys

if sys.argv[1] != "--test-only":
    script = pathlib.Path(sys.argv[1]).read_text()
    job = subprocess.Popen(
        ["bash", "-c", 'trap true TERM; bash -c "$0"; kill -KILL 0', script],
        start_new_session=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
    )
    with open("jobs.log", "a") as log:
        print(job.pid, file=log)
    print("Submitted batch job", job.pid)
"""
DASK_CONFIG = """
distributed:
  scheduler: {allowed-failures: 0}  # Dask gives up at the first lost worker, not the fourth.
  deploy: {lost-worker-timeout: 100ms}
  adaptive: {interval: 100ms}
jobqueue:
  slurm:
    scheduler-options: {host: 127.0.0.1}
    worker-extra-args: [--host, 127.0.0.1, --no-dashboard, --dashboard-address, "127.0.0.1:0"]
"""
STUDY = """
import time
from pathlib import Path

from replaykit import Experiment, Study
from replaykit.core.jobs import Job, RunResult, RunSettings
from replaykit.report import Analysis

DIRECTORY = Path(__file__).parent


class CounterJob(Job):
    '''Counts to 9, but never past the number of `allow` files.'''

    def __init__(self):
        self.count = 0

    def advance(self):
        time.sleep(0.01)
        (DIRECTORY / "alive").touch()
        if self.count < len(list(DIRECTORY.glob("allow-*"))):
            self.count += 1
            with (DIRECTORY / "steps.log").open("a") as log:
                log.write(str(self.count))
        return {0: RunResult({"score": self.count})} if self.done else {}

    done = property(lambda self: self.count == 9)
    progress = property(lambda self: self.count / 9)


class Counter(RunSettings):
    @classmethod
    def start(cls, runs, seeds, device="cpu"):
        return CounterJob()


STUDY = Study("walk", Experiment(Counter(), seeds=[0]))
ANALYSIS = Analysis()
"""


class MockSlurm:
    def __init__(self, study):
        self.study, self.directory = study, study.directory
        for name, text in {
            "sbatch": SBATCH.format(python=sys.executable),
            "scancel": "#!/bin/bash\nkill -TERM -- -$1\n",
            "dask.yaml": DASK_CONFIG,
            "walk.py": STUDY,
            "jobs.log": "",
        }.items():
            (self.directory / name).write_text(text)
            (self.directory / name).chmod(0o700)
        environment = os.environ | {
            "PATH": f"{self.directory}{os.pathsep}{os.environ['PATH']}",
            "DASK_CONFIG": str(self.directory / "dask.yaml"),
        }
        self.command = study.start("--cluster", "slurm", "--workers", 1, env=environment)

    def list_job_ids(self):
        return [int(line) for line in (self.directory / "jobs.log").read_text().split()]

    def wait_until(self, condition):
        self.study.wait_until(lambda: condition() or self.command.poll() is not None)
        assert condition(), self.command.stdout.read()

    def run_until(self, count):
        """Return once a worker is running the pack, and has counted to `count`."""
        for index in range(count):
            (self.directory / f"allow-{index}").touch()
        self.wait_until(lambda: self.study.step_count >= count)
        self.wait_until((self.directory / "alive").exists)

    def expire_job(self):
        job_ids = self.list_job_ids()
        os.killpg(job_ids[-1], signal.SIGTERM)
        self.study.wait_until(lambda: not is_running(job_ids[-1]))
        (self.directory / "alive").unlink()


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


@pytest.fixture
def slurm(walk_study):
    slurm = MockSlurm(walk_study)
    yield slurm
    slurm.command.kill()
    for job_id in filter(is_running, slurm.list_job_ids()):
        with suppress(ProcessLookupError):
            os.killpg(job_id, signal.SIGKILL)


def test_advancing_pack_survives_expiries_without_repeating_steps(slurm):
    for count in (3, 6):
        slurm.run_until(count)
        slurm.expire_job()
    slurm.run_until(9)
    output = slurm.command.communicate(timeout=600)[0]
    assert slurm.command.returncode == 0 and "failed" not in output, output
    # No periodic checkpoint was due, so only SIGTERM can have saved these steps.
    assert (slurm.directory / "steps.log").read_text() == "123456789"


def test_stalled_pack_fails_at_an_expiry(slurm):
    for _ in range(2):
        slurm.run_until(3)
        slurm.expire_job()
    assert slurm.command.wait(600) == 1
    assert "checkpoint did not advance: raise their walltime" in slurm.command.stdout.read()
