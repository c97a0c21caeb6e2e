from pathlib import Path

import numpy as np
import pytest

import replaykit
from replaykit import Experiment, Study, UsageError
from replaykit.agents.dqn import DQN
from replaykit.replay import ReplayMethod, Sampler
from replaykit.sweep.execution_config import ExecutionConfig
from replaykit.sweep.fingerprint import Sources
from replaykit.sweep.inventory import RunInventory
from replaykit.sweep.pack import Pack
from replaykit.sweep.planner import UNLIMITED, WORKER_BYTES, ResourceBudget, plan_packs
from replaykit.sweep.store import Store

EXPERIMENT = Experiment(
    DQN(steps=2_000),
    methods={"plain": {}, "prioritized": {"replay": "per"}},
    grid={"n_step": [1, 3], "size": {"small": {"hidden": [8]}, "large": {"hidden": [16]}}},
    seeds=range(3),
)


def list_ids(settings):
    return [run.id for run in Experiment(settings, seeds=[0, 1]).create_runs()]


def create_overridden_runs(**overrides):
    return list(
        Study("mine", EXPERIMENT).select_experiments("quick", overrides=overrides)[0].create_runs()
    )


def create_plan(runs, workers=2, memory=UNLIMITED, disk=UNLIMITED):
    return plan_packs(
        runs, ResourceBudget(workers, memory, disk), lambda members: Pack(members, [], "cpu")
    )


def test_run_id_depends_only_on_settings_and_seed():
    assert (
        list_ids(DQN(n_step=3))
        == list_ids(DQN(n_step=3.0, gamma=0.99))
        == ["r5ff2b9d581b2bbba", "r36c708756a3b4c1e"]
    )
    assert (
        len(
            {
                *list_ids(DQN()),
                *list_ids(DQN(replay="per")),
                *list_ids(DQN(replay="per").replace(**{"replay.sampler.alpha": 1})),
            }
        )
        == 6
    )


def test_replace_accepts_dotted_names_and_does_not_mutate():
    original = DQN(replay="per")
    changed = original.replace(**{"replay.weights.0.beta": 0.9, "env_options.render_mode": None})
    assert (original.replay.weights[0].beta, changed.replay.weights[0].beta) == (0.4, 0.9)
    assert (original.env_options, changed.env_options) == ({}, {"render_mode": None})


def test_custom_constructor_is_rejected():
    with pytest.raises(UsageError, match="annotated attributes"):

        class Hidden(Sampler):
            def __init__(self, window):
                self.window = window


def test_overriding_an_axis_keeps_labels_consistent_with_settings():
    assert {
        (run.labels["n_step"], run.settings.n_step) for run in create_overridden_runs(n_step=5)
    } == {(5, 5)}
    assert {run.settings.hidden for run in create_overridden_runs(size="large")} == {(16,)}
    assert {run.labels["method"] for run in create_overridden_runs(method="plain")} == {"plain"}
    with pytest.raises(UsageError, match="size decides it"):
        create_overridden_runs(hidden=[4])


def test_runs_share_a_pack_only_where_shapes_agree():
    packs = create_plan(EXPERIMENT.create_runs())
    assert [len(pack.runs) for pack in packs] == [12, 12]
    assert [len({run.settings.hidden for run in pack.runs}) for pack in packs] == [1, 1]


def test_packs_are_split_across_all_workers():
    assert [len(pack.runs) for pack in create_plan(EXPERIMENT.create_runs(), workers=4)] == [
        6,
        6,
        6,
        6,
    ]


def test_costly_group_is_split_before_cheap_group():
    arms = {"learning": {"hidden": (256, 256)}, "playing": {"updates_per_step": 0}}
    packs = create_plan(Experiment(DQN(), arms, seeds=range(4)).create_runs())
    actual = [(pack.runs[0].labels["method"], len(pack.runs)) for pack in packs]
    assert actual == [("learning", 2), ("learning", 2), ("playing", 4)]


def test_pack_size_respects_memory_and_disk_budget():
    runs = list(Experiment(DQN(steps=10**6), seeds=range(12)).create_runs())
    run_bytes = runs[0].settings.estimate_memory_bytes()
    assert {
        len(pack.runs) for pack in create_plan(runs, memory=2 * (WORKER_BYTES + 2 * run_bytes))
    } == {2}
    assert {len(pack.runs) for pack in create_plan(runs, disk=2 * 2 * 3 * run_bytes)} == {3}
    with pytest.raises(UsageError, match=r"needs 0\.9 GB of memory, but 0\.3 GB is free"):
        create_plan(runs, memory=300_000_000)
    with pytest.raises(UsageError, match="MB more for the results"):
        create_plan(runs, disk=run_bytes)


def test_override_that_makes_arms_identical_is_rejected():
    arms = Experiment(DQN(), {"short": DQN(n_step=1), "long": DQN(n_step=3)})
    with pytest.raises(UsageError, match="make different arms the same"):
        list(arms.apply_overrides({"n_step": 5}, None).create_runs())


def test_distinct_classes_with_one_name_are_rejected(tmp_path):
    def create_method(fraction):
        class Mine(Sampler):
            def sample(self, replay, batch_size):
                return [int(fraction * replay.size)] * batch_size

        return {"replay": ReplayMethod(sampler=Mine())}

    runs = list(
        Experiment(
            DQN(), {"a": create_method(0.1), "b": create_method(0.9)}, seeds=[0]
        ).create_runs()
    )
    with pytest.raises(UsageError, match="different classes called Mine"):
        RunInventory(runs, Store(tmp_path), ExecutionConfig())
    first, second = (
        Sources().compute_fingerprint(run.settings.get_code_dependencies()) for run in runs
    )
    assert first != second


def test_unserializable_default_is_rejected_before_training(tmp_path):
    class Mine(Sampler):
        needs: set[str] = {"td_error"}  # noqa: RUF012
        directory: Path = tmp_path

    assert list(Mine.fields) == ["directory"]
    with pytest.raises(UsageError, match="a setting must be a number"):
        RunInventory(
            list(Experiment(DQN(replay=ReplayMethod(sampler=Mine()))).create_runs()),
            Store(tmp_path),
            ExecutionConfig(),
        )


def test_experiment_accepts_arrays_and_rejects_invalid_arguments():
    assert (
        Experiment(DQN(), grid={"gamma": np.linspace(0, 1, 3)}, seeds=np.arange(2)).count_runs()
        == 6
    )
    for arguments, cause in [
        ({"seeds": 5}, "list of distinct"),
        ({"grid": {"stale": {"yes": {}}}}, "'stale' is also a column of runs.csv"),
        ({"grid": {"version": {"1.1": {}, "1.10": {}}}}, "'1.1' and '1.10', which are equal"),
        ({"methods": {"x": "per"}}, "'replay'"),
    ]:
        with pytest.raises(UsageError, match=cause):
            Experiment(DQN(), **arguments)


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        (DQN(hidden=(8_000, 8_000), steps=2_000), r"lower hidden=\(8000, 8000\)$"),
        (DQN(steps=10**8, capacity=10**8), "lower steps=100000000 or capacity=100000000$"),
    ],
)
def test_memory_error_names_the_setting_that_causes_it(settings, advice):
    with pytest.raises(UsageError, match=advice):
        create_plan(Experiment(settings, seeds=[0]).create_runs(), memory=WORKER_BYTES + 10**8)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"seeds": range(10**30)}, "seeds has more values than the limit of 100,000"),
        ({"grid": {"n_step": range(1, 10**9)}}, "999,999,999 of n_step.*limit of 1,000,000"),
    ],
)
def test_oversized_experiment_is_rejected_at_construction(arguments, message):
    with pytest.raises(UsageError, match=message):
        Experiment(DQN(), **arguments)


def test_run_limit_is_checked_before_runs_are_created(tmp_path, monkeypatch):
    monkeypatch.delattr(Experiment, "create_runs")
    study = Study("large", Experiment(DQN(), grid={"n_step": range(1, 12)}))
    with pytest.raises(UsageError, match="100,000 seeds make 1,100,000 runs, over the limit"):
        replaykit.run(study, seeds=range(100_000), out=tmp_path, dry_run=True)
