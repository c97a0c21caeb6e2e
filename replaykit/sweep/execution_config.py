"""How runs are executed. None of these settings is part of a run's id."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from replaykit.core.settings import Count, Natural, Positive, Settings
from replaykit.sweep.cluster import DaskCluster
from replaykit.sweep.executor import Executor
from replaykit.sweep.pool import LocalPool


def _parse_shard(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"(\d+)/(\d+)", value)
    if not match or int(match[1]) > int(match[2]):
        raise ValueError("write it as I/N, with I from 0 to N − 1 or from 1 to N")
    return match.groups()


def _validate_cluster(value: Any) -> Any:
    if value not in (None, "slurm") and not re.fullmatch(r"(tcp|tls)://.+:\d+", str(value)):
        raise ValueError("give slurm, or a scheduler's address as tcp://HOST:PORT")
    return value


class ExecutionConfig(Settings):
    workers: Count | None = None
    """By default, one per core, or one per worker of the cluster."""
    device: str = "cpu"
    stale: Literal["stop", "rerun", "keep"] = "stop"
    """What to do with runs, results and checkpoints of other code or another precision."""
    eager: bool = False
    """Train with graph capture off."""
    checkpoint_seconds: Positive = 300.0
    keep_checkpoints: bool = False
    tensorboard: bool = False
    shard: Annotated[tuple[Natural, Count] | None, BeforeValidator(_parse_shard)] = None
    cluster: Annotated[str | None, BeforeValidator(_validate_cluster)] = None

    @property
    def local_device(self) -> str:
        """The device for checks and trials here. A cluster's devices are not this machine's."""
        return "cpu" if self.cluster else self.device

    def create_executor(self, store_root: Path, log_message: Callable[[str], None]) -> Executor:
        """Create the executor that these settings ask for."""
        if self.cluster:
            return DaskCluster(self.cluster, self.workers, store_root, log_message)
        return LocalPool(self.workers)
