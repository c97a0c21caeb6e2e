"""How a replay step's cost grows with the number of items, and with the age of the run.

`python -m benchmarks.cases.growth [METHOD...]` prints each method's figures.
"""

import sys
import time
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np

from benchmarks.harness import Case, Side, Timing

if TYPE_CHECKING:
    from replaykit.replay import ReplayMethod

SIZES = (1_000, 100_000, 1_000_000, 10_000_000)
BATCH, EPISODE, STEPS, LOG_EVERY = 32, 200, 2_000, 1_000
FILL_CHUNK_ITEMS = 100_000
LONG_RUN, LONG_RUN_ITEMS = 100_000, 1_000


def list_methods_without_networks() -> dict[str, "ReplayMethod"]:
    """Every sampler, eviction rule and loss weight that has no network."""
    from replaykit.methods import list_methods
    from replaykit.methods.learnt import LearntWeight
    from replaykit.methods.target_accuracy import Temporal
    from replaykit.replay import ReplayMethod

    named = list_methods() | {"temporal": ReplayMethod(weights=(Temporal(),))}
    return {
        name: method.replace(capacity=None)
        for name, method in sorted(named.items())
        if not any(isinstance(weight, LearntWeight) for weight in method.weights)
        and not method.transforms
    }


class ReplayWorkload:
    """Steps of CartPole's size through a full buffer, with synthetic errors."""

    def __init__(self, method: "ReplayMethod", items: int, steps: int) -> None:
        from replaykit.replay import Field, ReplayBuffer

        # Twice the steps taken, so that methods that anneal are timed before they have finished.
        self.buffer = ReplayBuffer(
            items, Field((4,)), method=method, total_steps=2 * (items + steps)
        )
        self.rng = np.random.default_rng(0)
        self.states = self.rng.random((EPISODE + 1, 4), np.float32)
        self._fill(items)

    def measure_microseconds(self, steps: int) -> float:
        """The mean CPU time to add, sample, weigh and update."""
        buffer, states = self.buffer, self.states
        errors = self.rng.standard_normal((steps, BATCH * buffer.pack.batch_multiple), np.float32)
        started = time.process_time()
        for step, error in enumerate(errors):
            t = step % EPISODE
            buffer.add(states[t], 0, error[0], states[t + 1], t == EPISODE - 1)
            batch, critics = buffer.sample(BATCH), error[:, None]
            available = {"td_error": error, "loss": error, "step_td_error": error}
            available |= {"critic_errors": critics, "target_errors": critics[::-1]}
            reported = {name: available[name] for name in buffer.pack.needs & available.keys()}
            buffer.loss_weights(batch, **reported)
            buffer.update(batch, **reported)
            if step % LOG_EVERY == 0:
                buffer.diagnostics()
        return 1e6 * (time.process_time() - started) / steps

    def _fill(self, items: int) -> None:
        """Write whole episodes straight into the arrays: ten million adds would take minutes."""
        from replaykit.replay.append_kernel import LAST

        pack, steps, episodes = self.buffer.pack, np.arange(items), items // EPISODE
        store = pack.store
        store.frames[0, :items] = np.tile(self.states[:-1], (episodes, 1))
        for column in store.columns.values():
            column[0, :items] = 0  # Memory that was never written costs nothing to read.
        store.columns["episode"][0, :items] = steps // EPISODE
        store.columns["flags"][0, EPISODE - 1 : items : EPISODE] = LAST
        store.step_counts[0], store.episode_counts[0] = items, episodes
        store.final_frames = np.tile(self.states[-1], (1, 2 * episodes, 1))
        store.episode_starts = EPISODE * np.arange(2 * episodes)[None]
        store.episode_returns = self.rng.normal(size=(1, 2 * episodes))
        for ids in np.array_split(steps, -(-items // FILL_CHUNK_ITEMS)):
            slots = pack.items.insert(ids[None])
            for bound in (*pack.samplers, *pack.weights, *pack.evictions):
                bound.component.added(bound.view, slots[bound.view.index])


def measure_at_size(method: "ReplayMethod", items: int) -> float:
    from replaykit.methods.td_error import Rank

    steps = STEPS
    if isinstance(method.sampler, Rank):  # So that it includes one sort.
        steps = max(steps, int(method.sampler.get_sort_interval(np.array(items))))
    workload = ReplayWorkload(method, items, steps + EPISODE)
    workload.measure_microseconds(EPISODE)
    return workload.measure_microseconds(steps)


def measure_first_and_last_tenth(method: "ReplayMethod") -> tuple[float, float]:
    workload = ReplayWorkload(method, LONG_RUN_ITEMS, LONG_RUN)
    workload.measure_microseconds(EPISODE)
    first, *_, last = (workload.measure_microseconds(LONG_RUN // 10) for _ in range(10))
    return first, last


def measure_all_methods(items: int) -> Timing:
    started = time.process_time()
    methods = list_methods_without_networks().values()
    return Timing([1e6 / fmean(measure_at_size(method, items) for method in methods)], started)


CASES = [
    Case(
        "replay-growth",
        f"Add, sample {BATCH}, weigh, update: the mean over the methods without a network",
        "cycles",
        Side("10M items", measure_all_methods, {"items": SIZES[-1]}),
        [Side("1,000 items", measure_all_methods, {"items": SIZES[0]})],
    )
]

if __name__ == "__main__":
    tenths = [f"{position} tenth of {LONG_RUN:,} steps" for position in ("First", "Last")]
    print("| µs a step", *(f"{size:,} items" for size in SIZES), *tenths, sep=" | ", end=" |\n")
    print("|---" * (len(SIZES) + 3), end="|\n")
    for name, method in list_methods_without_networks().items():
        if name in sys.argv[1:] or not sys.argv[1:]:
            costs = [
                *(measure_at_size(method, size) for size in SIZES),
                *measure_first_and_last_tenth(method),
            ]
            print(
                f"| `{name}`", *(f"{cost:.0f}" for cost in costs), sep=" | ", end=" |\n", flush=True
            )
