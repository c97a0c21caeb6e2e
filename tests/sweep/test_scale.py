"""Shards, Dask clusters and TensorBoard output."""

import os
import shutil
import signal
import subprocess
import sys

import pytest


def test_shards_partition_the_runs(walk_study):
    for shard in ("1/2", "2/2"):
        assert "Training 2 of 2 runs" in walk_study.run("--shard", shard)
    assert not (walk_study.directory / "results").exists()
    assert "Training" not in walk_study.run()
    assert walk_study.read_table("runs").count("finished") == 4


def test_tensorboard_and_keep_checkpoints_flags_write_their_files(walk_study):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    walk_study.run("--tensorboard", "--keep-checkpoints", "--workers", 1)
    log_directory = next(walk_study.directory.glob("runs/tensorboard/Walk/b/1-*"))
    points = events.EventAccumulator(str(log_directory)).Reload().Tensors("draw")
    assert [point.step for point in points] == list(range(5))
    assert len(list(walk_study.directory.glob("runs/checkpoints/*.npz"))) == 1


STUDY = """
import time
from pathlib import Path
from replaykit import Experiment
from replaykit import Study
from replaykit.agents.dqn import DQN
from replaykit.replay import ReplayMethod, Sampler
from replaykit.report import Analysis

DIRECTORY = Path(__file__).parent

class CyclicSampler(Sampler):
    def start(self, replay):
        self.calls = 0

    def sample(self, replay, batch_size):
        self.calls += 1
        if self.calls == 100:
            time.sleep(0.5)  # Long enough that a checkpoint is due after this update.
        while self.calls == 200 and (DIRECTORY / "block").exists():
            time.sleep(0.01)
        return (self.calls + replay.rng.integers(50, size=batch_size)) % replay.size

replay = ReplayMethod(sampler=CyclicSampler())
base = DQN(steps=300, warmup_steps=20, hidden=[8], eval_episodes=1, replay=replay)
STUDY = Study("walk", Experiment(base, seeds=[0, 1]))
ANALYSIS = Analysis()
"""
FREQUENT_CHECKPOINTS = ("--checkpoint-seconds", 0.01)


@pytest.fixture
def cluster():
    distributed = pytest.importorskip("distributed")
    options = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(
        n_workers=0, host="127.0.0.1", dashboard_address=None, scheduler_kwargs=options
    ) as cluster:
        cluster.worker_processes = []
        yield cluster
        for worker in cluster.worker_processes:
            worker.kill()
            worker.wait()


def start_worker(cluster, *prefix):
    flags = (
        "--nthreads 1 --no-nanny --no-dashboard --host 127.0.0.1 --dashboard-address 127.0.0.1:0"
    )
    worker = [sys.executable, "-m", "dask", "worker", cluster.scheduler_address, *flags.split()]
    cluster.worker_processes.append(subprocess.Popen([*prefix, *worker], stderr=subprocess.DEVNULL))
    cluster.wait_for_workers(len(cluster.worker_processes), timeout=600)


def test_curves_are_identical_after_killing_local_or_dask_workers(walk_study, cluster):
    def count_checkpoints(out):
        return len(list(walk_study.directory.glob(f"{out}/runs/packs/*/checkpoint.npz")))

    (walk_study.directory / "walk.py").write_text(STUDY)
    walk_study.run("--out", "uninterrupted")

    # No run can end while `block` exists, so each kill interrupts training whatever the load.
    (walk_study.directory / "block").touch()
    process = walk_study.start("--out", "killed", *FREQUENT_CHECKPOINTS, start_new_session=True)
    walk_study.wait_until(lambda: count_checkpoints("killed") == 2)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    for pack_directory in walk_study.directory.glob("killed/runs/packs/*"):
        (pack_directory / ".checkpoint.npz.0.partial").write_bytes(b"an interrupted write")
    walk_study.unblock()
    walk_study.run("--out", "killed", "--workers", 1)
    assert walk_study.read_table("curves", "killed") == walk_study.read_table(
        "curves", "uninterrupted"
    )

    start_worker(cluster)
    start_worker(cluster)
    (walk_study.directory / "block").touch()
    process = walk_study.start(
        "--out", "dask", "--cluster", cluster.scheduler_address, *FREQUENT_CHECKPOINTS
    )
    walk_study.wait_until(lambda: count_checkpoints("dask") == 2)
    cluster.worker_processes[0].kill()
    walk_study.unblock()
    assert process.wait(600) == 0, process.stdout.read()
    assert walk_study.read_table("curves", "dask") == walk_study.read_table(
        "curves", "uninterrupted"
    )


def test_worker_without_the_output_directory_is_reported_before_training(walk_study, cluster):
    namespace_prefix = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        f'mount -t tmpfs none "{walk_study.directory}" && exec "$@"',
        "-",
    ]
    if (
        not shutil.which("unshare")
        or subprocess.run([*namespace_prefix, "true"], capture_output=True).returncode
    ):
        pytest.skip("hiding a directory from one process needs a mount namespace")
    start_worker(cluster, *namespace_prefix)
    assert "cannot see" in walk_study.run("--cluster", cluster.scheduler_address, expect=2)
    assert walk_study.step_count == 0
