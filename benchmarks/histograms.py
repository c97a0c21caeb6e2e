"""What the replay histograms cost the cheapest agent: `python -m benchmarks.histograms`.

Two processes differ by more than this cost, so one pack of DQN on CartPole alternates between
counting its samples and not counting them.
"""

import time

import numpy as np

from benchmarks.agents import create_workload, start_pack
from replaykit.agents.dqn import DQN

RUNS, PAIR_COUNT = 48, 2_000


def measure_cost_ratios(replay: str) -> np.ndarray:
    """A step's time with histograms over its time without, for each pair of steps."""
    settings = DQN(steps=100_000, warmup_steps=100, eval_episodes=0).replace(replay=replay)
    training = start_pack(settings, RUNS)
    create_workload(training)()
    items = training.agent.replay.items
    variants, seconds = (items.histograms, None), np.zeros((PAIR_COUNT, 2))
    for pair in range(PAIR_COUNT):
        for index in (pair % 2, 1 - pair % 2):
            items.histograms, started = variants[index], time.process_time()
            training.advance()  # One acts, and the other updates.
            training.advance()
            seconds[pair, index] = time.process_time() - started
    return seconds[:, 0] / seconds[:, 1]


if __name__ == "__main__":
    for replay in ("uniform", "per"):
        costs = np.log(measure_cost_ratios(replay))
        print(f"{replay}: {costs.mean():.1%} ± {1.96 * costs.std(ddof=1) / PAIR_COUNT**0.5:.1%}")
