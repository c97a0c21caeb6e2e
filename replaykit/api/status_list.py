"""How the result of `status` displays in a notebook."""

from collections import Counter

from replaykit.sweep.status import STATES, RunStatus

MAX_ROWS = 50
_MEAN_TITLES = {"steps": "Steps", "recent_return": "Return", "seconds_left": "Seconds left"}


class StatusList(list[RunStatus]):
    """Displays a row for the runs of each arm that share a state and a cause."""

    def _repr_html_(self) -> str:
        import pandas as pd  # Too slow to import for the terminal's output.

        from replaykit.report.html import render_notebook_output, render_paragraph, render_table

        counts = Counter(run.state for run in self)
        parts = [render_paragraph(", ".join(f"{counts[state]} {state}" for state in STATES))]
        if self:
            runs = pd.DataFrame(sorted(self, key=lambda run: run.state == "finished"))
            groups = runs.groupby(["state", "method", "task", "detail"], sort=False)
            table = groups["run_id"].agg(runs="size", example="first")
            for column, title in _MEAN_TITLES.items():
                if column in runs and runs[column].notna().any():
                    table[title] = groups[column].mean().astype(float).round(2)
            parts.append(
                render_table(table.reset_index().rename(columns=str.capitalize)[:MAX_ROWS])
            )
            if len(table) > MAX_ROWS:
                parts.append(render_paragraph(f"and {len(table) - MAX_ROWS} more rows"))
        return render_notebook_output(parts)
