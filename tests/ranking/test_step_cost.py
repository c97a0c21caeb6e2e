"""The cost of a training step, on a simulated clock."""

from types import SimpleNamespace

import pytest

from replaykit.agents.dqn import DQN
from replaykit.ranking import step_cost


@pytest.mark.parametrize("method", ["uniform", "ere"])
@pytest.mark.parametrize(("updates_per_step", "expected"), [(1, 11), (0.5, 6)])
def test_a_step_costs_the_same_whether_updates_come_in_bursts(
    method, updates_per_step, expected, monkeypatch
):
    # Each episode lasts 200 steps, so that a burst of `ere` outlasts the timed interval.
    settings = DQN(
        env="MountainCar-v0",
        replay=method,
        steps=2_000,
        capacity=100,
        hidden=(4,),
        updates_per_step=updates_per_step,
    )
    loop = step_cost._start_with_full_replay(settings, 2, "cpu")
    agent = loop.agent
    clock = SimpleNamespace(process_time=lambda: agent.steps.sum() + 2 * 10 * agent.updates)
    monkeypatch.setattr(step_cost, "time", clock)
    timer = step_cost.StepTimer(loop)
    timer.advance_until(100)
    assert timer.compute_seconds_per_step() == pytest.approx(expected)
