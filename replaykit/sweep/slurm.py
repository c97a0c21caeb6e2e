"""A Dask cluster of one-core Slurm jobs."""

import logging
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

from replaykit.errors import UsageError, import_optional
from replaykit.sweep.pool import WORKER_ENVIRONMENT

DEFAULT_JOB_MEMORY = "4GB"


def _filter_expiry_errors(record: logging.LogRecord) -> bool:
    """Drops Dask's errors about an expired job's task, which `DaskCluster` resubmits or reports."""
    return not re.search("marked as failed because|Couldn't gather keys", str(record.msg))


def create_slurm_cluster(job_count: int | None, log_directory: Path) -> Any:
    """A `SLURMCluster` that keeps `job_count` jobs submitted, replacing those that expire.

    The queue, account, wall time and memory come from Dask's `jobqueue.slurm` configuration.
    """
    jobqueue = import_optional("dask_jobqueue", "dask")
    if not job_count:
        raise UsageError("--cluster slurm needs --workers, the number of one-core jobs to submit")
    if not shutil.which("sbatch"):
        raise UsageError("--cluster slurm needs sbatch, which is not on this machine's PATH")
    config = import_optional("dask.config", "dask").get("jobqueue.slurm")
    exports = [f"export {name}={value}" for name, value in WORKER_ENVIRONMENT.items()]
    log_directory.mkdir(parents=True, exist_ok=True)
    cluster = jobqueue.SLURMCluster(
        cores=1,
        processes=1,
        nanny=False,
        memory=config["memory"] or DEFAULT_JOB_MEMORY,
        # The job ends when its script exits, so the shell must outlast SIGTERM while the worker
        # writes its checkpoint.
        job_script_prologue=["trap true TERM", *config["job-script-prologue"], *exports],
        log_directory=str(log_directory),
        # A scheduler runs any code that it receives, so connections need a fresh TLS key.
        security=True,
        shared_temp_directory=str(log_directory),
        scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0"}
        | config["scheduler-options"],
    )
    # Dask would silently resubmit a rejected job forever.
    validation = subprocess.run(
        ["sbatch", "--test-only"], input=cluster.job_script(), capture_output=True, text=True
    )
    if validation.returncode:
        cluster.close()
        raise UsageError(f"Slurm rejects the workers' jobs: {validation.stderr.strip()}")
    logging.getLogger("distributed.scheduler").addFilter(_filter_expiry_errors)
    cluster.adapt(minimum=job_count, maximum=job_count)
    return cluster
