import shutil
import warnings

import gymnasium as gym
import numpy as np
import pytest
from support import (
    add_random_steps,
    assert_pack_matches_alone,
    assert_resumes_exactly,
    run_cli_in_process,
    start_job,
)

import replaykit
from replaykit import UsageError
from replaykit.agents import get_agent
from replaykit.core.checkpoint import save_state
from replaykit.envs.make import make_env, register_envs
from replaykit.methods.prior_data import PriorData
from replaykit.replay import Field, ReplayBuffer, ReplayMethod
from replaykit.sweep.runs import create_runs

SHORT_RUN = {"steps": 120, "warmup_steps": 60, "hidden": [8], "batch_size": 16, "eval_episodes": 0}
CARTPOLE = get_agent("dqn").replace(**SHORT_RUN)
PENDULUM = get_agent("sac").replace(env="Pendulum-v1", **SHORT_RUN)


def save_buffer(path, env, step_count=100, capacity=1000, seed=0, **options):
    buffer = ReplayBuffer.from_env(env, capacity, **options)
    observation, _ = env.reset(seed=seed)
    env.action_space.seed(seed)
    add_random_steps(buffer, env, observation, step_count)
    buffer.save(path)
    return buffer


def sample_prior_rows(settings, row_count=200):
    job = start_job([settings])
    for _ in range(10):
        job.advance()
    return job.agent.replay.sample(2 * row_count)[0][row_count:]


def list_rows(batch):
    fields = ("observation", "action", "reward", "discount", "next_observation")
    columns = [np.ascontiguousarray(batch.get_field(name)) for name in fields]
    return {tuple(column[row].tobytes() for column in columns) for row in range(len(columns[0]))}


def compute_run_id(settings):
    return next(create_runs(settings, [0], {})).id


@pytest.fixture
def cartpole_path(tmp_path):
    save_buffer(tmp_path / "cartpole.npz", gym.make("CartPole-v1"))
    return tmp_path / "cartpole.npz"


@pytest.fixture
def minari_id(tmp_path, monkeypatch):
    """One terminated episode of Pendulum's spaces, whose torques are −2, 1 and 2."""
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    env = gym.make("Pendulum-v1")
    episode = minari.data_collector.EpisodeBuffer(
        observations=np.float32([[0.1], [0.2], [0.3], [0.4]]).repeat(3, axis=1),
        actions=np.float32([[-2], [1], [2]]),
        rewards=[1.0, 2.0, 8.0],
        terminations=[False, False, True],
        truncations=[False] * 3,
    )
    with warnings.catch_warnings(action="ignore"):
        minari.create_dataset_from_buffers(
            "toy-v0",
            [episode],
            observation_space=env.observation_space,
            action_space=env.action_space,
        )
    return "toy-v0"


def test_batch_of_256_has_128_prior_rows(tmp_path):
    prior = ReplayBuffer(10, Field((1,)))
    for step in range(10):
        prior.add([step], 0, 1.0, [step + 1])
    prior.save(tmp_path / "prior.npz")
    method = ReplayMethod(transforms=(PriorData(source=tmp_path / "prior.npz"),))
    buffer = ReplayBuffer(1000, Field((1,)), method=method)
    for step in range(1000):
        buffer.add([step], 0, 0.0, [step + 1])
    batch = buffer.sample(256)
    assert batch.reward.tolist() == [0] * 128 + [1] * 128
    assert set(batch.observation[128:, 0]) == set(range(10))


@pytest.mark.parametrize(
    ("create_env", "options"),
    [
        (lambda: gym.make("CartPole-v1"), {}),
        (lambda: gym.make_vec("CartPole-v1", 3, "sync"), {}),
        (lambda: gym.make("CartPole-v1"), {"observation": Field((4,), np.float16)}),
        *(
            (
                lambda padding=padding: gym.wrappers.FrameStackObservation(
                    gym.make("CartPole-v1", max_episode_steps=6), 3, padding_type=padding
                ),
                {"frame_stack": 3, "padding": name},
            )
            for padding, name in (("zero", "zero"), ("reset", "repeat"))
        ),
    ],
)
def test_prior_rows_equal_the_saved_buffers_own(create_env, options, tmp_path):
    path, options = tmp_path / "prior.npz", options | {"n_step": 3, "gamma": 0.5}
    expected = list_rows(save_buffer(path, create_env(), capacity=45, **options).sample(2000))
    method = ReplayMethod(transforms=(PriorData(source=path),))
    buffer = save_buffer(tmp_path / "online.npz", create_env(), seed=1, method=method, **options)
    actual = list_rows(buffer.sample(4000)[2000:])
    # The newest two steps of each environment are no items of the saved buffer yet.
    assert expected <= actual
    assert len(actual - expected) <= 3 * (buffer.num_envs or 1)


def test_minari_steps_take_the_runs_units_and_returns(minari_id):
    settings = PENDULUM.replace(prior_data=minari_id, n_step=2, gamma=0.5, reward_clip=4)
    rows = sample_prior_rows(settings)
    columns = rows.observation[:, 0], rows.action, rows.reward, rows.discount
    actual = np.unique(np.column_stack([*columns, rows.next_observation[:, 0]]), axis=0)
    expected = [[0.1, -1, 1 + 1, 0.25, 0.3], [0.2, 0.5, 2 + 2, 0, 0.4], [0.3, 1, 4, 0, 0.4]]
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_minari_action_bounds_must_match(minari_id):
    rescaled = PENDULUM.replace(
        wrappers=lambda env: gym.wrappers.RescaleAction(env, *np.float32([-3, 3]))
    )
    with pytest.raises(UsageError, match=r"its actions are Box\(-2.0, 2.0"):
        rescaled.replace(prior_data=minari_id).check("cpu")


@pytest.mark.parametrize("env_id", ["replaykit/BitFlip-v0", "FrozenLake-v1"])
def test_recorded_observations_are_converted_like_online_ones(env_id, tmp_path):
    register_envs()
    save_buffer(tmp_path / "raw.npz", gym.make(env_id))
    save_buffer(tmp_path / "flat.npz", make_env(env_id))
    raw, flat = (
        list_rows(sample_prior_rows(CARTPOLE.replace(env=env_id, prior_data=tmp_path / name)))
        for name in ("raw.npz", "flat.npz")
    )
    assert raw == flat


def test_run_id_depends_on_content_and_not_on_path(cartpole_path, tmp_path):
    settings = CARTPOLE.replace(prior_data=cartpole_path)
    moved = PriorData(source=shutil.copy(cartpole_path, tmp_path / "moved.npz"))
    run_id = compute_run_id(settings)
    assert compute_run_id(CARTPOLE.replace(replay=ReplayMethod(transforms=(moved,)))) == run_id
    save_buffer(cartpole_path, gym.make("CartPole-v1"), seed=1)
    assert compute_run_id(CARTPOLE.replace(prior_data=cartpole_path)) != run_id
    with pytest.raises(UsageError, match="has changed since"):
        start_job([settings])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"env": "Acrobot-v1"}, r"its observations are \[4\], but \[6\] are expected"),
        ({"wrappers": gym.wrappers.NormalizeObservation}, "cannot be used with NormalizeObs"),
        (
            {
                "wrappers": lambda env: gym.wrappers.TransformAction(
                    env, int, gym.spaces.Discrete(1)
                )
            },
            r"its action 1 is outside Discrete\(1\)",
        ),
    ],
)
def test_mismatch_is_rejected_before_training(changes, message, cartpole_path):
    with pytest.raises(UsageError, match=message):
        CARTPOLE.replace(prior_data=cartpole_path, **changes).check("cpu")


def test_buffer_rejects_data_of_another_action_space(cartpole_path):
    method = ReplayMethod(transforms=(PriorData(source=cartpole_path),))
    env = gym.wrappers.TransformAction(gym.make("CartPole-v1"), int, gym.spaces.Discrete(1))
    with pytest.raises(UsageError, match="its action 1 is outside"):
        ReplayBuffer.from_env(env, 10, method=method)


def test_missing_and_damaged_sources_are_rejected(cartpole_path):
    with pytest.raises(UsageError, match="Nothing is downloaded"):
        CARTPOLE.replace(prior_data="mujoco/missing/expert-v0")
    cartpole_path.write_bytes(cartpole_path.read_bytes()[:-200])
    with pytest.raises(UsageError, match="not a readable saved ReplayBuffer"):
        CARTPOLE.replace(prior_data=cartpole_path)


def test_pack_shares_one_table_that_checkpoints_omit(tmp_path):
    save_buffer(tmp_path / "large.npz", gym.make("CartPole-v1"), 5000, capacity=5000)
    job = start_job([CARTPOLE.replace(prior_data=tmp_path / "large.npz")] * 2)
    first, second = (bound.component.table for bound in job.agent.replay.transforms)
    assert first is second
    save_state(job, tmp_path / "with.npz")
    save_state(start_job([CARTPOLE] * 2), tmp_path / "without.npz")
    sizes = [(tmp_path / name).stat().st_size for name in ("with.npz", "without.npz")]
    assert sizes[0] - sizes[1] < first.nbytes / 50


@pytest.mark.parametrize("base", [CARTPOLE, PENDULUM, get_agent("td3").replace(**SHORT_RUN)])
def test_packs_match_single_runs_and_resume_exactly(base, tmp_path):
    save_buffer(tmp_path / "prior.npz", gym.make(base.env))
    base = base.replace(prior_data=tmp_path / "prior.npz")
    runs = [base, base.replace(replay="per", n_step=3)]
    assert_resumes_exactly(runs, tmp_path)
    assert_pack_matches_alone(runs)


def test_command_trains_and_its_policy_loads_without_the_data(cartpole_path, tmp_path):
    settings = ["prior_data=cartpole.npz", "prior_data.fraction=0.25", "warmup_steps=50"]
    options = [item for setting in settings for item in ("--set", setting)]
    run_cli_in_process("train", "--steps", 100, "--workers", 1, *options, cwd=tmp_path)
    cartpole_path.unlink()
    (status,) = replaykit.status(tmp_path, quiet=True)
    assert replaykit.load_policy(status.run_id, tmp_path)(np.zeros(4)) in (0, 1)
