"""The progress bar: live on a terminal, and one line for each 10% in a log."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from replaykit.sweep.pack import Pack
from replaykit.sweep.pack_progress import RATE_WINDOW_SECONDS
from replaykit.sweep.worker import Task

LOG_LINE_COUNT = 10


class SweepProgress:
    """Progress over `packs`, each weighted by its estimated cost."""

    def __init__(self, packs: Sequence[Pack], console: Console) -> None:
        self._console = console
        self._total_cost = sum(pack.estimated_cost for pack in packs)
        self._total_run_count = sum(len(pack.runs) for pack in packs)
        self._ended_cost, self._ended_run_count, self._logged_line_count = 0.0, 0, 0
        self._running_costs: dict[str, float] = {}
        """Pack id -> completed cost, which is retained while a preempted pack is queued."""
        self._is_live = console.is_terminal  # In a notebook, a live bar would need ipywidgets.
        self._time_column = TimeRemainingColumn()
        self._bar = Progress(
            BarColumn(),
            TextColumn("{task.description}"),
            self._time_column,
            console=console,
            speed_estimate_period=RATE_WINDOW_SECONDS,
            disable=not self._is_live,
        )
        self._task_id = self._bar.add_task("starting workers", total=1)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_live:
            self._bar.stop()

    def record_completion(self, task: Task) -> None:
        self._running_costs.pop(task.pack.id, None)
        self._ended_cost += task.pack.estimated_cost
        self._ended_run_count += len(task.pack.runs)

    def show(self, running: Iterable[Task]) -> None:
        for task in running:
            with suppress(FileNotFoundError):
                pack_fraction = json.loads(task.progress_file.read_bytes())
                if task.pack.id not in self._running_costs and task.checkpoint_path.exists():
                    self._bar.reset(self._task_id)  # Restarts the rate, to omit resumed work.
                self._running_costs[task.pack.id] = task.pack.estimated_cost * pack_fraction
        if not (completed_cost := self._ended_cost + sum(self._running_costs.values())):
            return
        fraction = completed_cost / self._total_cost
        text = f"{fraction:4.0%}  {self._ended_run_count}/{self._total_run_count} runs"
        # Rich omits the first update from its rate, so start-up and resumed work do not count.
        self._bar.update(self._task_id, completed=fraction, description=text)
        line_count = int(fraction * LOG_LINE_COUNT)
        if not self._is_live and line_count > self._logged_line_count:
            self._logged_line_count = line_count
            if (bar_task := self._bar.tasks[0]).time_remaining:
                text += f"  {self._time_column.render(bar_task)} left"
            self._console.print(f"[{'#' * line_count:{LOG_LINE_COUNT}}] {text}", markup=False)
