"""Writing one experiment's tables to its results directory."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from replaykit.core.files import write_json
from replaykit.core.tables import write_csv

FORMAT = 1
TABLE_DIGITS = 6
"""Of every table but runs.csv. A float32 measurement has about 7, and the store keeps them."""


def write_experiment(
    directory: Path, tables: Mapping[str, pd.DataFrame], metadata: dict[str, Any]
) -> None:
    """Write each of `tables` to <name>.csv, and `metadata` to experiment.json."""
    # runs.csv is last, since a row in it counts as a run whose curves are there too.
    for name in sorted(tables, key="runs".__eq__):
        if name == "runs":
            write_csv(tables[name], directory / "runs.csv")
        else:
            write_csv(_convert_counts(tables[name]), directory / f"{name}.csv", TABLE_DIGITS)
    write_json(directory / "experiment.json", {"format": FORMAT, **metadata})


def round_as_written(table: pd.DataFrame) -> pd.DataFrame:
    """`table` with the values that `write_experiment` gives a table other than runs.csv."""
    round_values = np.vectorize(lambda value: float(f"{value:.{TABLE_DIGITS}g}"), [float])
    names = _convert_counts(table).select_dtypes("float")
    return table.assign(**{name: round_values(table[name]) for name in names})


def _convert_counts(table: pd.DataFrame) -> pd.DataFrame:
    """Convert columns of long integers that are floats, because of empty cells, to integers."""
    dtypes = {}
    for name in table.select_dtypes("float"):
        values = table[name].dropna().abs()
        if 10**TABLE_DIGITS <= values.max() < 2**53 and (values % 1 == 0).all():
            dtypes[name] = "Int64"
    return table.astype(dtypes)


def list_run_tables(directory: Path) -> list[Path]:
    """The CSV files in `directory`, other than runs.csv, that have a `run_id` column."""
    paths = []
    for path in sorted(directory.glob("*.csv")):
        with path.open("rb") as file:
            # A spreadsheet may have saved the header in UTF-16 or in another case.
            if path.stem != "runs" and b"run_id" in file.readline().replace(b"\0", b"").lower():
                paths.append(path)
    return paths
