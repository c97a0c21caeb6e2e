"""Connects an agent's replay to the histograms that are stored with each of its runs."""

from typing import Any

import numpy as np

from replaykit.core.histogram_format import TABLE_NAME
from replaykit.core.jobs import Table
from replaykit.replay.histograms import PrioritySource, ReplayHistograms
from replaykit.replay.prioritised import Prioritised
from replaykit.training.agent import Agent


def enable_histograms(agent: Agent[Any]) -> None:
    """Make `agent.replay` count its samples. Call this before loading a checkpoint."""
    replay = agent.replay
    # An episode limit leaves the length unknown, so those intervals start at one step and grow.
    expected_steps = [
        1 if run.episodes else -(-run.steps // run.envs) * run.envs for run in agent.runs
    ]
    has_weights = np.zeros(len(agent.runs), bool)
    for bound in replay.weights:
        has_weights[bound.view.runs] = True
    sources = [
        PrioritySource(bound.component, bound.view.runs)
        for bound in replay.samplers
        if isinstance(bound.component, Prioritised) and hasattr(bound.component, "trees")
    ]
    replay.items.histograms = ReplayHistograms(
        agent.steps, np.array(expected_steps), has_weights, sources
    )


def get_histogram_tables(agent: Agent[Any], run: int) -> dict[str, Table]:
    """`run`'s histograms by table name. A run resumed from a checkpoint without them has none."""
    histograms = agent.replay.items.histograms
    return {TABLE_NAME: histograms.get_table(run)} if histograms else {}
