"""Default sizes and schedules scale with a run's length; explicit ones do not."""

import pickle

import numpy as np
import pytest
from support import start_job, train_pack

from replaykit import Experiment, Study
from replaykit.agents.dqn import DQN
from replaykit.agents.r2d2 import R2D2
from replaykit.errors import UsageError
from replaykit.methods import list_methods, method_named
from replaykit.methods.on_policiness import LFIW
from replaykit.methods.staged import Staged
from replaykit.replay import Field, ReplayBuffer, ReplayMethod, Sequences

SCALED_SETTINGS = {
    "sem": ("capacity", 100_000),
    "lfiw": ("weights.0.recent", 100_000),
    "lfiw-ratio": ("weights.0.recent", 10_000),
    "raer": ("weights.0.episode_steps", 1_000),
    "raer-dagger": ("weights.0.episode_steps", 1_000),
    "remern": ("weights.0.recent", 100_000),
    "remert": ("weights.0.recent", 100_000),
    "remert-linear": ("weights.0.recent", 100_000),
    "remert-adaptive": ("weights.1.narrowing_updates", 1_000_000),
    "ere": ("sampler.fewest", 5_000),
    "rank-per": ("sampler.sort_every", 1_000),
    "swd": ("sampler.decay_steps", 80_000),
}
FORMAT_1_IDS = [
    ("sem", 3_000, "re5bb6eca028b0620"),
    ("sem", 1_000_000, "r488024b69a4035fe"),
    ("lfiw-ratio", 3_000, "r92a87ac8ab2deef3"),
    ("lfiw-ratio", 2_000_000, "r167d862a26a562f3"),
    ("raer", 50_000, "ra0c46f27e8a59dc2"),
    ("raer", 1_000_000, "r06ebe08a2770b215"),
]
"""Ids of DQN(replay=name, steps=steps) with seed 0, at commit 5df52b0."""


def get_setting(settings, path):
    for name in path.split("."):
        settings = settings[int(name)] if name.isdecimal() else getattr(settings, name)
    return settings


def create_buffer(method, total_steps, capacity=1_000_000):
    return ReplayBuffer(capacity, Field(), Field((1,)), method=method, total_steps=total_steps)


@pytest.mark.parametrize("name", SCALED_SETTINGS)
def test_default_is_proportional_to_run_length_up_to_one_million_steps(name):
    path, reference = SCALED_SETTINGS[name]
    method = pickle.loads(pickle.dumps(method_named(name)))
    for total_steps, divisor in {20_000: 50, 10**6: 1, 10**7: 1, 0: 1}.items():
        scaled = method.scale_to_run(total_steps, 10**6)
        assert get_setting(scaled, path) == reference // divisor
        assert scaled.scale_to_run(5, 10**6) == scaled
    assert get_setting(method.scale_to_run(1, 10**6), path) == 1


@pytest.mark.parametrize("name", SCALED_SETTINGS)
def test_explicit_value_equal_to_the_default_is_not_scaled(name):
    path, reference = SCALED_SETTINGS[name]
    method = method_named(name).replace(**{path: reference})
    assert get_setting(method.scale_to_run(20_000, 10**6), path) == reference


def test_other_methods_do_not_depend_on_run_length():
    methods = list_methods()
    scaled = {name for name in methods if methods[name].scale_to_run(20, 10**6) != methods[name]}
    assert scaled == {*SCALED_SETTINGS, "truncated-geometric"}


@pytest.mark.parametrize(("capacity", "expected"), [(10**6, 300), (3_000, 300), (500, 500)])
def test_sem_keeps_a_buffer_capacity_that_already_causes_eviction(capacity, expected):
    assert create_buffer(method_named("sem"), 3_000, capacity).pack.items.capacity == expected


@pytest.mark.parametrize(
    ("total_steps", "capacity", "expected"), [(3_000, 10**6, 300), (3_000, 100, 10), (0, 100, 10)]
)
def test_buffer_scales_recent_steps_to_the_size_it_reaches(total_steps, capacity, expected):
    buffer = create_buffer(method_named("lfiw"), total_steps, capacity)
    assert buffer.pack.weights[0].component.recent == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [("lfiw", 500), ("raer", 5), ("ere", 25), ("rank-per", 1_000), ("remert-adaptive", 10**6)],
)
def test_small_capacity_scales_recent_ranges_but_not_schedules(name, expected):
    method = DQN(replay=name, steps=10**6, capacity=5_000).resolve_defaults().replay
    assert get_setting(method, SCALED_SETTINGS[name][0]) == expected


def test_sem_holds_a_tenth_of_the_windows_of_a_run():
    run = R2D2(replay="sem", envs=1, steps=20_000, stride=10)
    assert run.resolve_defaults().get_item_capacity() == 200
    assert run.replace(**{"replay.capacity": 700}).resolve_defaults().get_item_capacity() == 700
    buffer = ReplayBuffer(
        10**5, Field(), method=method_named("sem"), windows=Sequences(20), total_steps=20_000
    )
    assert buffer.pack.items.capacity == 200


def test_buffer_saved_with_unscaled_recent_steps_loads_and_keeps_them(tmp_path):
    saved = create_buffer(ReplayMethod(weights=(LFIW(recent=100_000),), capacity=50), 0, 100)
    saved.save(tmp_path / "buffer.npz")
    loaded = create_buffer(method_named("lfiw").replace(capacity=50), 0, 100)
    assert loaded.method.weights[0].recent == 5
    loaded.load(tmp_path / "buffer.npz")
    assert loaded.pack.weights[0].component.recent == 100_000


def test_buffer_saved_with_unscaled_sizes_loads_and_keeps_them(tmp_path):
    # This has the description that format 1 gave to `sem`.
    saved = create_buffer(ReplayMethod(eviction=Staged(), capacity=100_000), 100, capacity=1_000)
    for t in range(30):
        saved.add(t, [0], 0.0, t + 1)
    saved.save(tmp_path / "buffer.npz")
    loaded = create_buffer(method_named("sem"), 100, capacity=1_000)
    loaded.load(tmp_path / "buffer.npz")
    assert len(loaded) == 30
    np.testing.assert_array_equal(loaded.sample(9).ids, saved.sample(9).ids)
    with pytest.raises(UsageError, match="saved from capacity=1000"):
        create_buffer(method_named("sem"), 100, capacity=2_000).load(tmp_path / "buffer.npz")


def create_run(settings):
    return next(Experiment(settings, seeds=[0]).create_runs())


@pytest.mark.parametrize(
    ("experiment", "overrides"),
    [
        (Experiment(DQN(replay="lfiw", steps=3_000)), {}),
        (Experiment(DQN(replay="lfiw", steps=10**6).replace(steps=3_000)), {}),
        (Experiment(DQN(replay="lfiw"), grid={"steps": [3_000]}), {}),
        (Experiment(DQN(steps=10**6), {"LFIW": {"replay": "lfiw"}}), {"steps": 3_000}),
    ],
)
def test_run_id_and_settings_follow_steps_however_it_is_set(experiment, overrides):
    run = next(
        Study("scaling", experiment)
        .select_experiments("quick", overrides=overrides)[0]
        .create_runs()
    )
    explicit = DQN(replay=ReplayMethod(weights=(LFIW(recent=300),)), steps=3_000)
    assert run.settings.replay.weights[0].recent == 300
    assert run.id == create_run(explicit).id


@pytest.mark.parametrize(("name", "steps", "format_1_id"), FORMAT_1_IDS)
def test_run_id_changes_only_if_training_changes(name, steps, format_1_id):
    settings, (path, reference) = DQN(replay=name, steps=steps), SCALED_SETTINGS[name]
    assert (create_run(settings).id == format_1_id) == (steps >= 10**6)
    assert create_run(settings.replace(**{f"replay.{path}": reference})).id == format_1_id


def test_sem_and_lfiw_differ_from_uniform_in_a_short_run():
    base = DQN(steps=300, warmup_steps=100, hidden=(8,), batch_size=8, eval_episodes=0)
    uniform, sem = (train_pack([base.replace(replay=name)])[0] for name in ("uniform", "sem"))
    assert sem.curves["replay_age"][-1] < 0.5 * uniform.curves["replay_age"][-1]
    assert start_job([base.replace(replay="lfiw")]).agent.replay.weights[0].component.recent == 30
