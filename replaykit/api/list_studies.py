"""`list`: the built-in studies, agents and replay methods."""

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table

from replaykit.agents import list_agents
from replaykit.api.study_loader import load_study
from replaykit.core import registry
from replaykit.methods import list_methods
from replaykit.ranking.suite import list_suite_names
from replaykit.sweep.study import Experiment


def list_studies(*, quiet: bool = False) -> pd.DataFrame:
    """The built-in studies and their figures, with the runs that each needs at each scale."""
    rows = []
    table = Table(
        "Study or figure", *(f"{scale} runs" for scale in registry.SCALES), box=box.SIMPLE
    )
    for name in registry.list_study_names():
        study, analysis, _ = load_study(name)
        assert analysis is not None
        scales = [
            [(experiment.figures, _get_run_keys(experiment)) for experiment in experiments]
            for experiments in (study.scales.get(scale, []) for scale in registry.SCALES)
        ]
        for figure in [None, *analysis.figures]:
            counts = [
                len(set().union(*(keys for figures, keys in scale if figure in (None, *figures))))
                for scale in scales
            ]
            rows.append([name, figure, *counts])
            label = f"  {figure}" if figure else f"[bold]{name}[/]: {study.title}"
            table.add_row(label, *(f"{count:,}" for count in counts))
    console = Console(quiet=quiet, highlight=False)
    console.print(table)
    console.print(f"Suites, for rank and tune: {', '.join(list_suite_names())}")
    console.print(f"Agents: {', '.join(sorted(list_agents()))}")
    console.print(f"Replay methods: {', '.join(sorted(list_methods()))}")
    return pd.DataFrame(rows, columns=["study", "figure", *registry.SCALES])


def _get_run_keys(experiment: Experiment) -> set[object]:
    """A key per run, equal for shared runs. Independent runs are many, and need no id."""
    if experiment.independent:
        return {(experiment.name, index) for index in range(experiment.count_runs())}
    return {run.id for run in experiment.create_runs()}
