"""An agent's return on HalfCheetah at 100,000 steps, over three seeds in one worker.

    python -m benchmarks.returns sac|td3 [DIRECTORY]

It takes up to an hour of one core, and fails if the mean is too low.
"""

import sys

import replaykit
from replaykit.report import Report

SEED_COUNT = 3
REFERENCES = {
    "sac": ("about 4,700 (read from the RAER paper's plot) and 6,515 ± 514 (Tianshou)", 3_500),
    "td3": ("4,339 ± 424 (LA3P's TD3) and 5,514 ± 584 (its authors)", 3_067),
}
"""The published returns, and the lowest acceptable mean."""


def check_returns(agent: str, out: str = "runs/returns") -> None:
    """Train `agent` into the directory `out`, and exit if its mean return is too low."""
    published, minimum = REFERENCES[agent]
    report = replaykit.train(
        agent,
        "HalfCheetah-v4",
        steps=100_000,
        seeds=range(SEED_COUNT),
        settings={"log_every": 25_000, "eval_episodes": 10},
        out=out,
        workers=1,
    )
    assert isinstance(report, Report)
    scores = report.results.runs()["score"]
    print(f"Returns {scores.round().tolist()}, mean {scores.mean():,.0f}. Published: {published}.")
    if len(scores) < SEED_COUNT or not scores.mean() >= minimum:
        sys.exit(f"A missing run or a mean under {minimum:,} points to a fault.")


if __name__ == "__main__":
    check_returns(*sys.argv[1:])
