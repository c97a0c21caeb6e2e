"""Averaging the rows of replay_histograms.csv over the seeds of each arm."""

import numpy as np
import pandas as pd

from replaykit.core.histogram_format import (
    BIN_COLUMNS,
    BIN_COUNT,
    LOG_BINS,
    QUANTITIES,
    TABLE_NAME,
)
from replaykit.errors import UsageError
from replaykit.report.results import Results
from replaykit.report.scores import label_runs_by_arm

ARM_COLUMNS = ["task", "method"]
_KEY_COLUMNS = [*ARM_COLUMNS, "quantity", "step", "interval"]


def read_histograms(results: Results, experiment: str = "") -> pd.DataFrame:
    """Return replay_histograms.csv, with each run's `task` and its arm's label as `method`."""
    table = results.read_table(TABLE_NAME, experiment)
    path = results.directory / experiment / f"{TABLE_NAME}.csv"
    for column in ("quantity", "step", "interval", "uniform_share", *BIN_COLUMNS):
        if column not in table:
            raise UsageError(f"{path} has no {column} column")
        if column == "quantity":
            is_valid, expected = table[column].isin(QUANTITIES), f"one of {', '.join(QUANTITIES)}"
        else:
            numbers = pd.to_numeric(table[column], errors="coerce")
            is_valid, expected = table[column].isna() | numbers.between(0, 1e18), "empty or >= 0"
            if column in ("step", "interval"):
                is_valid, expected = numbers.between(1, 1e18), "a number >= 1"
        if not is_valid.all():
            value, row = table[column][~is_valid].iloc[0], is_valid.argmin() + 1
            raise UsageError(f"{path}: {column}={value!r} in data row {row} must be {expected}")
    if not (table["step"] / table["interval"]).between(1, BIN_COUNT - 1).all():
        raise UsageError(f"{path}: step / interval must be from 1 to {BIN_COUNT - 1}")
    return label_runs_by_arm(results, experiment)[["run_id", *ARM_COLUMNS]].merge(table)


def average_histograms(histograms: pd.DataFrame) -> pd.DataFrame:
    """Average the rows of `read_histograms` over the runs of each arm, with equal weights.

    For the `collected` quantities, a bin holds its share of the samples of the run's own steps,
    divided by that under uniform sampling; `bin_0` holds the share of prior data. For the others,
    it holds its share of the samples. `n_runs` counts the runs that sampled in the interval.
    """
    counts = histograms[BIN_COLUMNS].fillna(0).to_numpy(float, copy=True)
    is_linear = ~histograms["quantity"].isin(LOG_BINS).to_numpy()
    expected = _compute_uniform_shares(histograms) * counts[:, 1:].sum(axis=1, keepdims=True)
    # Runs that end at an episode limit differ in interval width, by powers of two.
    widths = histograms.groupby(ARM_COLUMNS, sort=False)["interval"].transform("max")
    factors = np.where(is_linear, widths // histograms["interval"], 1)
    counts, expected = _merge_bins(counts, factors), _merge_bins(expected, factors)
    steps = -(-histograms["step"] // widths) * widths
    keys = histograms[["run_id", *_KEY_COLUMNS]].assign(step=steps, interval=widths)

    shares = []
    totals = None
    for values in (counts, expected):
        frame = pd.DataFrame(values, pd.MultiIndex.from_frame(keys), BIN_COLUMNS)
        sums = frame.groupby(level=list(keys), sort=False).sum()
        totals = sums.sum(axis=1) if totals is None else totals
        groups = sums.div(totals, axis=0).groupby(level=_KEY_COLUMNS, sort=False)
        shares.append(groups.mean())
    table, uniform = shares
    is_ratio = ~table.index.get_level_values("quantity").isin(LOG_BINS)
    ratios = (table / uniform.where(uniform > 0)).assign(bin_0=table["bin_0"])
    table.loc[is_ratio] = ratios.loc[is_ratio]
    table.insert(0, "n_runs", groups.size())
    return table.reset_index()


def _compute_uniform_shares(histograms: pd.DataFrame) -> np.ndarray:
    """[rows, bins]: `uniform_share` for each earlier interval, and the rest for the current one."""
    current_bin = (histograms["step"] // histograms["interval"]).to_numpy()[:, None]
    share, bins = histograms[["uniform_share"]].fillna(0).to_numpy(float), np.arange(BIN_COUNT)
    remainder = (1 - share * (current_bin - 1)).clip(min=0)
    return share * ((bins > 0) & (bins < current_bin)) + remainder * (bins == current_bin)


def _merge_bins(counts: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Move bin k of each row of `counts` to ⌈k / that row's factor⌉."""
    merged = np.zeros_like(counts)
    target_bins = -(-np.arange(BIN_COUNT) // factors.astype(int)[:, None])
    np.add.at(merged, (np.arange(len(counts))[:, None], target_bins), counts)
    return merged
