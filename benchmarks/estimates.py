"""Time sweeps on every core, beside what `--dry-run` said they would take.

`python -m benchmarks.estimates [WORD...]` times the rows that contain any WORD.
"""

import sys
import tempfile
import time
from functools import partial

import replaykit
from replaykit.core.registry import list_study_names
from replaykit.sweep.cost import Cost

TRAINING = [
    ("dqn", "Acrobot-v1", "per", 30_000, 13),
    ("sac", "Ant-v5", "uniform", 12_000, 2),
    ("r2d2", "CartPole-v1", "uniform", 20_000, 5),
    ("dreamer", "Pendulum-v1", "curious", 2_500, 3),
]
SWEEPS = {
    f"`{study}` at `quick`": partial(replaykit.reproduce, study) for study in list_study_names()
}
SWEEPS |= {
    f"`train`: {agent} on {env}, {replay}, {steps:,} steps{note}": partial(
        replaykit.train, agent, env, replay, steps, seeds=range(seeds), settings=settings
    )
    for agent, env, replay, steps, seeds in TRAINING
    for note, settings in {"": {}, ", unevaluated": {"eval_episodes": 0}}.items()
}

if __name__ == "__main__":
    print("| Sweep | Runs | Estimate, s | Real, s | Error |\n|---|---|---|---|---|")
    for name, sweep in SWEEPS.items():
        if not any(word in name for word in sys.argv[1:] or [""]):
            continue
        with tempfile.TemporaryDirectory() as out:
            cost = sweep(out=out, dry_run=True, quiet=True)
            assert isinstance(cost, Cost)
            started = time.perf_counter()
            sweep(out=out, quiet=True)
            real = time.perf_counter() - started
        cells = [cost.runs, round(cost.seconds), round(real), f"{cost.seconds / real - 1:+.0%}"]
        print(f"| {name}", *cells, sep=" | ", end=" |\n", flush=True)
