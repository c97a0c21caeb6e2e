"""The table of unfinished packs that `status` prints."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from rich.table import Table
from rich.text import Text

from replaykit.sweep.status import UNFINISHED_STATES, RunStatus

MAX_ARMS_PER_PACK = 6
MAX_IDLE_PACKS = 10
"""Every running pack is listed, and this many that are queued or paused."""


def build_pack_table(statuses: Sequence[RunStatus]) -> Table:
    """One row per arm of each started pack, since the returns of arms are not pooled."""
    packs: dict[tuple[str, str], list[RunStatus]] = defaultdict(list)
    for run in statuses:
        if run.pack_id and (run.method or run.state == "paused"):  # Otherwise it is starting.
            packs[run.state, run.pack_id].append(run)
    table = Table(box=None, pad_edge=False, collapse_padding=True, caption_justify="left")
    for header in ("Pack", "State", "Method, task"):
        table.add_column(header, overflow="fold", no_wrap=header != "Method, task")
    for header in ("Runs", "Steps", "Return", "Left"):
        table.add_column(header, justify="right", no_wrap=True)
    keys = sorted(packs, key=lambda key: (UNFINISHED_STATES.index(key[0]), key[1]))
    limit = sum(state == "running" for state, _ in keys) + MAX_IDLE_PACKS
    for state, pack_id in keys[:limit]:
        arms: dict[str, list[RunStatus]] = defaultdict(list)
        for run in packs[state, pack_id]:
            arms[", ".join(filter(None, (run.method, run.task)))].append(run)
        pack_cells = [pack_id[:6], state]
        time_left = format_duration(packs[state, pack_id][0].seconds_left)
        for label in sorted(arms)[:MAX_ARMS_PER_PACK]:
            table.add_row(*pack_cells, Text(label or "-"), *_format_arm(arms[label]), time_left)
            pack_cells, time_left = ["", ""], ""
        if len(arms) > MAX_ARMS_PER_PACK:
            table.add_row("", "", f"and {len(arms) - MAX_ARMS_PER_PACK} more arms")
    if len(keys) > limit:
        table.caption = f"and {len(keys) - limit} more packs"
    return table


def format_duration(seconds: float | None) -> str:
    """The two largest units of `seconds`, as in `3h 05m`."""
    if seconds is None:
        return "-"
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d {hours:02}h"
    return f"{hours}h {minutes:02}m" if hours else f"{minutes}m {seconds:02}s"


def _format_arm(runs: Sequence[RunStatus]) -> tuple[str, str, str]:
    """The run count, mean steps and mean recent return of one arm's `runs`."""
    steps = [run.steps for run in runs if run.steps is not None]
    steps_text = _format_count(fmean(steps)) if steps else "-"
    if runs[0].total_steps:
        steps_text += f"/{_format_count(runs[0].total_steps)}"
    returns = [run.recent_return for run in runs if run.recent_return is not None]
    return str(len(runs)), steps_text, f"{fmean(returns):.4g}" if returns else "-"


def _format_count(count: float) -> str:
    """Three significant digits, as in `12.5k`."""
    for suffix in ("", "k", "M", "G"):
        if count < 999.5:
            return f"{count:.3g}{suffix}"
        count /= 1000
    return f"{count:.3g}T"
