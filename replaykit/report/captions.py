"""Figure captions: the protocol, and the runs that the numbers omit."""

from collections.abc import Collection

from replaykit.report.arms import describe_arms, flag_runs, format_counts
from replaykit.report.results import Results


def describe_runs(results: Results, experiments: Collection[str]) -> str:
    """Count the runs of `experiments`, as in `40 runs, 2 diverged, 1 stale`."""
    runs = results.collect_runs(experiments)
    counts = format_counts(flag_runs(runs).sum().to_dict()) or "all finished"
    return f"{len(runs):,} run{'' if len(runs) == 1 else 's'}, {counts}"


def format_caption(results: Results, experiments: Collection[str]) -> str:
    """Describe the study, scale, overrides and run counts of `experiments`."""
    names, parts = sorted(experiments), []
    for name in names:
        metadata = results.load_metadata(name)
        scale = f", {metadata['scale']} scale" if metadata.get("scale") else ""
        parts.append(metadata.get("study", "") + scale)
    if names and (changes := results.get_changes(names[0])):
        parts.append(f"with {', '.join(changes)}")
    parts.append(describe_runs(results, names))
    parts.append(describe_arms(results.get_flagged_arms(names)))
    return " · ".join(dict.fromkeys(filter(None, parts)))
