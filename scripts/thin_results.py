"""Reduce the built-in studies' desk results to the rows, columns and digits that are committed.

    python scripts/thin_results.py [STUDY...]

Run it after training, and then `make figures`. It is idempotent, leaves runs.csv alone, and changes
nothing in a study if a verdict or an estimate would change. The complete tables stay in runs/.
"""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from replaykit.core import registry
from replaykit.core.tables import read_csv, write_csv
from replaykit.ranking.leaderboard_output import load_leaderboard
from replaykit.ranking.suite import CHECK_EXPERIMENT, list_suite_names
from replaykit.report import Results
from replaykit.sweep.results_writer import list_run_tables

SCALE = "desk"
DIGITS = 4
COLUMN_DIGITS = dict.fromkeys(["eval_return", "return", "ball_loss", "no_ball_loss"], 6)
COLUMN_DIGITS |= dict.fromkeys(["max_abs_q", "stored_median", "fresh_median"], 5)
"""More digits for the columns that claims read, or that figures rank or compare with a bound."""
TOLERANCE = 5e-4
"""Half a unit in the third significant digit, the last that is printed, of an interval's ends."""

DROPPED_COLUMNS = {
    "triad/**/curves.csv": "episodes|updates|abs_td_error|replay_.*",
    "recurrent/*/curves.csv": "episodes|abs_td_error|discrepancy_.*|replay_.*",
    "recurrent/*/discrepancy.csv": ".*_mean",
    "raer/*/episodes.csv": "length",
    **{f"{name}/curves.csv": "(?!run_id$|step$|eval_return$).*" for name in list_suite_names()},
}
"""<study>/<path under the scale> -> a regular expression of columns that no analysis reads."""

ROW_FILTERS: dict[str, Callable[[pd.DataFrame], pd.Series]] = {
    "triad/examples/values.csv": lambda rows: rows["update"] % 10 == 0,
    "recurrent/*/discrepancy.csv": lambda rows: rows["step"] > rows["total_steps"] / 2,
    # Walker2d's are also in the memory experiment, which is the only one whose episodes are drawn.
    "raer/comparison/episodes.csv": lambda rows: rows["task"] != "Walker2d",
    "dyna/lookahead/curves.csv": lambda rows: rows["episodes"] % 10 == 0,
    "dyna/rooms/curves.csv": lambda rows: (rows["episodes"] <= 400) | (rows["episodes"] % 160 == 0),
    "dyna/two-state/values.csv": lambda rows: rows["update"] % 10 == 0,
    "curious/adaptation/curves.csv": lambda rows: (
        rows["ball_loss"].notna() | (rows["step"] % 2_000 == 0)
    ),
    "curious/interaction/path.csv": lambda rows: rows["seed"] == rows["seed"].min(),
}
"""<study>/<path under the scale> -> the mask of rows to keep, given the columns of runs.csv too."""


def thin_table(table: pd.DataFrame, runs: pd.DataFrame, key: Path) -> pd.DataFrame:
    """Return `table` after the rules whose patterns match `key`, with its floats rounded."""
    for pattern, select_rows in ROW_FILTERS.items():
        if key.full_match(pattern):
            labels = runs.drop_duplicates("run_id").set_index("run_id")
            labels = labels.drop(columns=table.columns, errors="ignore")
            table = table[select_rows(table.join(labels, on="run_id"))]
    for pattern, names in DROPPED_COLUMNS.items():
        if key.full_match(pattern):
            table = table.loc[:, ~table.columns.str.fullmatch(names)]
    for name in table.select_dtypes("float"):
        if not (table[name].dropna() % 1 == 0).all():  # A count with empty cells is read as floats.
            digits = COLUMN_DIGITS.get(name, DIGITS)
            table = table.assign(**{name: [float(f"{value:.{digits}g}") for value in table[name]]})
    return table


def find_changed_claims(before: pd.DataFrame, after: pd.DataFrame) -> list[str]:
    """Return the claims whose verdict, run count or interval differs between two claims tables."""
    exact_columns, interval = ["claim", "verdict", "n_runs"], ["estimate", "ci_low", "ci_high"]
    after = after.reindex(before.index)
    old, new = before[interval].to_numpy(float), after[interval].to_numpy(float)
    tolerance = TOLERANCE * np.nan_to_num(abs(old)).max(axis=1, keepdims=True)
    is_close = np.isclose(new, old, rtol=0, atol=tolerance, equal_nan=True).all(axis=1)
    is_equal = (before[exact_columns] == after[exact_columns]).all(axis=1)
    return before["claim"][~(is_close & is_equal)].tolist()


def evaluate_claims(study: str, results: Results) -> pd.DataFrame:
    """Return the claims table of `study`, or a suite's leaderboard with the same columns."""
    if study not in list_suite_names():
        return registry.load_built_in_analysis(study).evaluate_claims(results)
    columns = {"method": "claim", "best_rank": "verdict", "n_seeds": "n_runs"}
    return load_leaderboard(results).rename(columns=columns)


def thin_study(study: str, directory: Path) -> list[Path]:
    """Thin the results of `study` in `directory`, and return the files that changed."""
    results, changed_paths = Results(directory), []
    with tempfile.TemporaryDirectory() as temporary_directory:
        copy = Path(temporary_directory, SCALE)
        shutil.copytree(directory, copy, ignore=shutil.ignore_patterns("figures"))
        for experiment in set(results.list_experiments()) - {CHECK_EXPERIMENT}:
            runs = results.read_table("runs", experiment)
            for path in list_run_tables(directory / experiment):
                name = path.relative_to(directory)
                write_csv(thin_table(read_csv(path), runs, study / name), copy / name)
                if (copy / name).read_bytes() != path.read_bytes():
                    changed_paths.append(name)
        if not changed_paths:
            return []
        before, after = (evaluate_claims(study, item) for item in (results, Results(copy)))
        if claims := find_changed_claims(before, after):
            sys.exit(f"{directory} is unchanged, since thinning would alter: {'; '.join(claims)}")
        for name in changed_paths:
            shutil.copyfile(copy / name, directory / name)
    return changed_paths


def main() -> None:
    """Thin the studies named on the command line, or all of them, under ./results."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    names = registry.list_study_names() + list_suite_names()
    parser.add_argument("studies", nargs="*", choices=names)
    for study in parser.parse_args().studies or names:
        directory = Path("results", study, SCALE)
        if not directory.is_dir():
            parser.error(f"{directory} does not exist")
        print(f"{directory}: {len(thin_study(study, directory))} files thinned")


if __name__ == "__main__":
    main()
