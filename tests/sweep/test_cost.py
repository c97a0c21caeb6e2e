import sys

import cloudpickle
import pytest

import replaykit
from replaykit import Experiment, Study
from replaykit.core import execution_mode
from replaykit.core.jobs import Computation, select_evenly_spaced
from replaykit.sweep.cost import MAX_TRIALS_PER_AGENT, OVERHEAD_SECONDS

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # Workers cannot import a test.


class FixedCost(Computation):
    """Its trial reports a fixed duration, so that no test depends on a clock."""

    length: int = 1
    seconds_per_step: float = 1.0

    def get_step_count(self):
        return self.length

    def get_max_pack_size(self):
        return 2

    @classmethod
    def estimate_seconds(cls, runs, device):
        slowdown = 3 if execution_mode.EAGER_MODE.get() else 1
        return slowdown * sum(run.length * run.seconds_per_step for run in runs)


class HighCost(FixedCost):
    seconds_per_step: float = 1_000.0


def estimate_cost(tmp_path, methods, seeds, workers, **options):
    study = Study("cost", quick=[Experiment(FixedCost(), methods, seeds=range(seeds))])
    return replaykit.run(study, out=tmp_path, dry_run=True, quiet=True, workers=workers, **options)


def test_trial_includes_every_run_of_its_pack(tmp_path):
    methods = {"cheap": {}, "costly": {"seconds_per_step": 10}}
    cost = estimate_cost(tmp_path, methods, seeds=1, workers=1)
    assert (cost.packs, cost.core_seconds) == (1, 11)


def test_untimed_packs_are_extrapolated_per_agent(tmp_path):
    seeds = 6 * MAX_TRIALS_PER_AGENT
    cost = estimate_cost(
        tmp_path, {"long": {"length": 50}, "expensive": HighCost()}, seeds, workers=1
    )
    assert cost.core_seconds == pytest.approx(seeds * (50 + 1_000))


def test_only_first_trials_start_after_the_timeout(tmp_path, monkeypatch):
    monkeypatch.setattr("replaykit.sweep.cost.TRIAL_TIMEOUT_SECONDS", -1)
    methods = {"long": {"length": 50}, "untimed": {"seconds_per_step": 7}, "expensive": HighCost()}
    cost = estimate_cost(tmp_path, methods, seeds=2, workers=1)
    assert cost.core_seconds == pytest.approx(2 * (50 + 1 + 1_000))


def test_wall_time_is_the_makespan(tmp_path):
    cost = estimate_cost(tmp_path, {"only": {"length": 100}}, seeds=3, workers=2)
    assert cost.seconds == OVERHEAD_SECONDS + 200  # The mean load would be 150.


def test_evenly_spaced_selection_takes_interval_midpoints():
    assert select_evenly_spaced(range(12), 3) == [2, 6, 10]
    assert select_evenly_spaced("ab", 3) == ["a", "b"]
    assert select_evenly_spaced([], 3) == []


def test_trials_run_in_eager_mode_on_request(tmp_path):
    assert estimate_cost(tmp_path, {"only": {}}, seeds=1, workers=1, eager=True).core_seconds == 3
