"""Environments, run lengths, files and refusals of the Stable-Baselines3 classes."""

import io
import runpy
import sys

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3
import torch
from gymnasium import spaces
from sb3_support import ALGORITHMS, create_env, create_model
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from replaykit.errors import UsageError
from replaykit.integrations import sb3

IMAGE = spaces.Box(0, 255, (36, 36, 1), np.uint8)
MIXED = spaces.Dict(image=IMAGE, state=spaces.Box(-1, 1, (3,), np.float64), mode=spaces.Discrete(4))


class RandomEnv(gym.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {}

    def step(self, action):
        reward, terminated, truncated = self.np_random.random(3)
        return self.observation_space.sample(), reward, terminated < 0.1, truncated < 0.1, {}


def create_random_env(algorithm, observation_space, env_count=2):
    action_space = spaces.Discrete(3) if algorithm == "DQN" else spaces.Box(-3, 3, (2, 2))
    return make_vec_env(lambda: RandomEnv(observation_space, action_space), env_count)


def assert_samples_match(model, original, monkeypatch):
    """The model's samples equal the same steps as read from the buffer of `original`."""
    actual = model.replay_buffer.sample(200, model.get_vec_normalize_env())
    steps, env_indices = np.divmod(model.replay_buffer.latest_batch.ids, model.n_envs)
    buffer = original.replay_buffer
    monkeypatch.setattr(np.random, "randint", lambda *args, **kwargs: env_indices)
    expected = buffer._get_samples(steps % buffer.buffer_size, original.get_vec_normalize_env())
    discounts = model.gamma if expected.discounts is None else expected.discounts
    expected = expected._replace(discounts=(1 - expected.dones) * discounts)
    torch.testing.assert_close(actual._asdict(), expected._asdict())


@pytest.mark.parametrize("algorithm", ["DQN", "SAC"])
@pytest.mark.parametrize("n_steps", [1, 3])
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("handle_timeouts", [False, True])
def test_samples_match_the_original(algorithm, n_steps, normalize, handle_timeouts, monkeypatch):
    models = []
    for method in ("uniform", None):
        env = create_random_env(algorithm, spaces.Box(-5, 5, (3,)), env_count=3)
        model = create_model(
            algorithm,
            method,
            VecNormalize(env, clip_reward=0.3) if normalize else env,
            n_steps=n_steps,
            buffer_size=100,
            learning_starts=1000,
            replay_buffer_kwargs={"handle_timeout_termination": handle_timeouts},
        )
        models.append(model.learn(96 if n_steps > 1 else 240))
    assert_samples_match(*models, monkeypatch)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(
    ("policy", "space"),
    [
        ("CnnPolicy", IMAGE),
        ("MultiInputPolicy", MIXED),
        ("MlpPolicy", spaces.Discrete(5)),
        ("MlpPolicy", spaces.MultiDiscrete([2, 3])),
        ("MlpPolicy", spaces.MultiBinary(3)),
    ],
)
def test_observation_spaces(algorithm, policy, space, monkeypatch):
    model, original = (
        create_model(
            algorithm,
            method,
            create_random_env(algorithm, space),
            policy=policy,
            learning_starts=40,
        ).learn(40)
        for method in ("relo", None)
    )
    assert_samples_match(model, original, monkeypatch)
    model.train(2)
    assert model.replay_buffer.reports["target_errors"].shape == (16, 1 + (algorithm != "DQN"))


def test_dict_observations_with_n_steps_and_normalization():
    env = VecNormalize(
        create_random_env("SAC", spaces.Dict(a=MIXED["state"], b=MIXED["mode"])),
        norm_obs_keys=["a"],
    )
    model = create_model("SAC", "per", env, policy="MultiInputPolicy", n_steps=3, gamma=0.5)
    discounts = model.learn(100).replay_buffer.sample(500, env).discounts
    assert discounts.unique().tolist() == [0, 0.125, 0.25, 0.5]


def test_frame_stack_stores_each_frame_once(monkeypatch):
    model, original = (
        create_model(
            "DQN",
            method,
            VecFrameStack(create_random_env("DQN", IMAGE), 4),
            policy="CnnPolicy",
            learning_starts=1000,
            replay_buffer_kwargs=options,
        ).learn(80)
        for method, options in (("per", {"frame_stack": 4}), (None, {}))
    )
    assert_samples_match(model, original, monkeypatch)
    assert model.replay_buffer.replay.pack.store.frames.shape[-1] == 36 * 36


def test_changed_gamma_applies_to_stored_steps():
    model = create_model("SAC", "per", n_steps=2, optimize_memory_usage=True).learn(30)
    model.gamma = 0.5
    model.learn(10, reset_num_timesteps=False)
    assert set(model.replay_buffer.latest_batch.discount) <= {0.25, 0.5}
    assert (model.replay_buffer.pos, model.replay_buffer.full) == (40, False)


def test_updates_wait_for_the_first_complete_transition():
    model = create_model("SAC", "per", n_steps=5, learning_starts=0).learn(10)
    assert model._n_updates == 6


@pytest.mark.parametrize("reset_num_timesteps", [False, True])
def test_second_learn_call_extends_the_run(reset_num_timesteps):
    model = create_model("DQN", "lfiw", buffer_size=10**6).learn(100)
    bound = model.replay_buffer.replay.pack.weights[0]
    assert (bound.view.total_steps, bound.component.recent) == (100, 10)
    model.learn(200, reset_num_timesteps=reset_num_timesteps)
    assert model.replay_buffer.size() == 300
    assert (bound.view.total_steps, bound.component.recent) == (300, 30)


def test_reset_by_a_second_learn_call_ends_n_step_returns():
    model = create_model("SAC", "per", env_count=2, n_steps=3, gamma=0.5, learning_starts=100)
    batch = model.learn(10).learn(10).replay_buffer.replay.sample(200)
    # Step 4 is the last before the reset, in both environments.
    assert set(batch.discount[batch.ids // 2 == 4]) == {0.5}


def test_eviction_rule_needs_the_length_of_all_learn_calls():
    model = create_model("DQN", "sem").learn(98)  # Rounded up to whole rollouts of 4 steps.
    assert model.replay_buffer.size() == 10
    with pytest.raises(UsageError, match="storage for 100 steps, but this run reaches 200"):
        model.learn(100)
    model = create_model("DQN", "sem", replay_buffer_kwargs={"total_steps": 200})
    assert model.learn(100).learn(100).replay_buffer.size() == 20


@pytest.mark.parametrize("train_freq", [1, 4, (1, "episode")])
def test_ere_updates_at_episode_ends(train_freq, monkeypatch):
    model = create_model("TD3", "ere", train_freq=train_freq, gradient_steps=-1, learning_starts=0)
    train_step, update_steps = model._train_step, []

    def record_step(*args):
        update_steps.append(model.num_timesteps)
        return train_step(*args)

    monkeypatch.setattr(model, "_train_step", record_step)
    model.learn(60)
    assert (set(update_steps), len(update_steps)) == ({15, 30, 45, 60}, 60)


def test_replay_metrics_are_logged(capsys):
    create_model("SAC", "raer", verbose=1).learn(40, log_interval=1)
    assert "re_attention" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("algorithm", "method"), [("DQN", "per"), ("SAC", "raer"), ("TD3", "discor")]
)
def test_saved_model_and_buffer_give_the_same_updates(algorithm, method, tmp_path):
    model = create_model(algorithm, method, n_steps=2).learn(40).learn(20)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    loaded = getattr(sb3, algorithm).load(tmp_path / "model", create_env(algorithm))
    loaded.load_replay_buffer(tmp_path / "buffer")
    loaded.set_logger(model.logger)
    for learner in (model, loaded):
        torch.manual_seed(1)
        learner.train(3)
    torch.testing.assert_close(
        loaded.policy.state_dict(), model.policy.state_dict(), atol=0, rtol=0
    )
    assert loaded.learn(20, reset_num_timesteps=False).replay_buffer.size() == 79


def test_original_class_loads_a_model_with_buffer_options(tmp_path):
    options = {"total_steps": 90, "frame_stack": 1}
    create_model("DQN", "per", replay_buffer_kwargs=options).learn(10).save(tmp_path / "model")
    assert stable_baselines3.DQN.load(tmp_path / "model").num_timesteps >= 10
    model = sb3.DQN.load(tmp_path / "model", create_env("DQN")).learn(10)
    assert model.replay_buffer.total_steps >= options["total_steps"]


def test_checkpoint_callback_and_buffer_inside_the_model_file(tmp_path):
    callback = CheckpointCallback(30, tmp_path, save_replay_buffer=True)
    model = create_model("SAC", "per").learn(40, callback)
    model.save(file := io.BytesIO(), include=["replay_buffer"])
    assert sb3.SAC.load(file).replay_buffer.size() == 40
    model.load_replay_buffer(tmp_path / "rl_model_replay_buffer_30_steps.pkl")
    assert model.replay_buffer.size() == 29  # The callback runs before its step is stored.


@pytest.mark.parametrize(("space", "n_steps"), [(MIXED, 1), (spaces.Discrete(5), 2)])
def test_files_of_the_original_classes_load(space, n_steps, tmp_path, monkeypatch):
    env, policy = (
        create_random_env("DQN", space),
        "MultiInputPolicy" if space is MIXED else "MlpPolicy",
    )
    original = create_model("DQN", None, env, policy=policy, n_steps=n_steps, buffer_size=40)
    original.learn(80).save(tmp_path / "model")
    original.save_replay_buffer(tmp_path / "buffer")
    model = sb3.DQN.load(tmp_path / "model", env, replay_method="per")
    model.load_replay_buffer(tmp_path / "buffer")
    assert_samples_match(model, original, monkeypatch)
    model.learn(40).save(tmp_path / "model")
    reloaded = stable_baselines3.DQN.load(tmp_path / "model")
    torch.testing.assert_close(reloaded.policy.state_dict(), model.policy.state_dict())


@pytest.mark.parametrize("options", [{"method": "lap"}, {"n_steps": 2}, {"env_count": 2}])
def test_mismatched_buffer_is_refused_and_the_current_one_kept(options, tmp_path):
    create_model("DQN", "per").learn(20).save_replay_buffer(tmp_path / "buffer")
    model = create_model("DQN", **{"method": "per"} | options).learn(40)
    with pytest.raises(UsageError, match=r"the buffer has (\w+)=.*, but the model has \1="):
        model.load_replay_buffer(tmp_path / "buffer")
    assert model.replay_buffer.step_count == 40


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("rear", {}, "did you mean .*raer"),
        (3, {}, "replay_method=3: must be a name or a ReplayMethod"),
        ("curious-td", {}, "needs step_td_error, which Stable-Baselines3 does not supply"),
        ("per", {"replay_buffer_class": stable_baselines3.HerReplayBuffer}, "replay_method='her'"),
        ("per", {"replay_buffer_kwargs": {"total_step": 1}}, "did you mean total_steps"),
        ("per", {"replay_buffer_kwargs": {"total_steps": -1}}, "total_steps=-1"),
    ],
)
def test_invalid_arguments_are_refused(method, options, message):
    with pytest.raises(UsageError, match=message):
        create_model("DQN", method, **options)


def test_import_without_the_library_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "stable_baselines3", None)
    with pytest.raises(UsageError, match=r"stable_baselines3 is not installed: run .*pip install"):
        runpy.run_path(sb3.__file__)
