"""Tabular forward Dyna in stochastic four rooms."""

import os

from benchmarks.harness import Case, Side, Timing, measure_rate


def measure_dyna(compiled: bool) -> Timing:
    os.environ["NUMBA_DISABLE_JIT"] = "0" if compiled else "1"
    from replaykit.agents.tabular_dyna import TabularDyna

    episodes = 4_000 if compiled else 10
    run = TabularDyna(env="replaykit/FourRoomsStochastic-v0", model="forward", episodes=episodes)
    return measure_rate(lambda: run.compute(0).scores["updates"])


CASES = [
    Case(
        "tabular-dyna",
        "Forward Dyna in stochastic four rooms",
        "updates",
        Side("Numba", measure_dyna, {"compiled": True}),
        [Side("the same code, interpreted", measure_dyna, {"compiled": False})],
    )
]
