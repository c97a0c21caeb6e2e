"""Print the power of the RAER and Atari 100k claims at desk scale, if the published values hold.

python scripts/compute_power.py
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from replaykit.stats import aggregates
from replaykit.stats.atari import load_published_scores

sys.path.insert(0, str(Path(__file__).parents[1]))

from analysis.dyna import atari_claims
from analysis.raer.contrasts import REPLACEMENT_CONTRAST, RIVAL_CONTRASTS
from analysis.raer.published import DESK_TASKS

TRIAL_COUNT = 1_000
FULL_SIZE_SEED_COUNT = 6
ATARI_SEED_COUNT = 2
ATARI_RELATIVE_SD = 0.35
"""Of a game's score above random play, between seeds."""


def print_raer_power() -> None:
    """Print the power of each claim on final returns, with 7 seeds and with 10."""
    for contrast in [*RIVAL_CONTRASTS.values(), REPLACEMENT_CONTRAST]:
        powers = [contrast.compute_power(DESK_TASKS, seed_count) for seed_count in (7, 10)]
        if np.isfinite(powers).all():
            print(f"{contrast.first} / {contrast.second}: {powers[0]:.0%}, {powers[1]:.0%}")
    for rival in ("SAC", "LFIW"):
        power = RIVAL_CONTRASTS[rival].compute_power(["Walker2d"], FULL_SIZE_SEED_COUNT)
        print(f"RAER / {rival}, full size: {power:.0%}")


def simulate_atari() -> pd.DataFrame:
    """Return each trial's outcomes, with gamma-distributed scores around Rainbow's published."""
    games = load_published_scores().dropna().rename_axis("task").reset_index()
    runs = games.loc[games.index.repeat(ATARI_SEED_COUNT)].reset_index(drop=True)
    rng, shape, trials = np.random.default_rng(0), ATARI_RELATIVE_SD**-2, []
    published = aggregates(atari_claims.normalize_column(games, "der")).set_index("metric")
    for _ in range(TRIAL_COUNT):
        factors = rng.gamma(shape, 1 / shape, len(runs))
        runs["score"] = runs["random"] + factors * (runs["der"] - runs["random"])
        intervals = aggregates(atari_claims.normalize_column(runs, "score"), reps=500)
        intervals = intervals.set_index("metric").loc[["median", "mean"]]
        expected = published["estimate"][intervals.index]
        is_covered = expected.between(intervals["ci_low"], intervals["ci_high"])
        trials.append(
            {
                "power, most games": atari_claims.judge_win_rate(runs).verdict == "supported",
                "power, published score": (
                    atari_claims.judge_replication(runs).verdict == "supported"
                ),
                **is_covered.add_prefix("bootstrap coverage, "),
            }
        )
    return pd.DataFrame(trials)


if __name__ == "__main__":
    print_raer_power()
    print(simulate_atari().mean().map("{:.0%}".format).to_string())
