"""`train`: one configuration, as a study of one arm."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from replaykit.agents import get_agent
from replaykit.api.run import format_changes, run_experiments
from replaykit.replay.components import ReplayMethod
from replaykit.report.analysis import Report
from replaykit.sweep.cost import Cost
from replaykit.sweep.execution_config import ExecutionConfig
from replaykit.sweep.runs import create_runs
from replaykit.sweep.study import Experiment
from replaykit.training.settings import AgentSettings


def train(
    agent: str | AgentSettings = "dqn",
    env: str | None = None,
    replay: str | ReplayMethod | None = None,
    steps: int | None = None,
    *,
    seeds: Sequence[int] | None = None,
    settings: Mapping[str, Any] | None = None,
    out: str | Path = ".",
    dry_run: bool = False,
    quiet: bool = False,
    **execution: Any,
) -> Report | Cost | None:
    """Train one agent with one replay method on any Gymnasium environment that fits it.

    Each configuration has one directory in `out`/results/train, to which other `seeds` add rows.
    """
    base = get_agent(agent) if isinstance(agent, str) else agent
    arguments = {"env": env, "replay": replay, "steps": steps}
    base = base.replace(**{name: value for name, value in arguments.items() if value is not None})
    base = base.replace(**settings or {})
    method = agent if isinstance(agent, str) else type(agent).__name__
    method += f"-{replay}" if isinstance(replay, str) else ""
    first_id = next(create_runs(base, [0], {})).id  # Of seed 0, whichever seeds are requested.
    return run_experiments(
        [Experiment(base, {method: {}}, seeds=[0] if seeds is None else seeds)],
        {"study": "train", "changes": format_changes(settings)},
        Path(out),
        re.sub(r"[^\w-]+", "-", f"{method}-{base.env}-{first_id[1:7]}"),
        ExecutionConfig(**execution),
        dry_run=dry_run,
        quiet=quiet,
    )
