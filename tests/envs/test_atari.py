import cv2
import gymnasium as gym
import numpy as np
import psutil
import pytest
from gymnasium.utils.env_checker import check_env
from support import run_to_completion, start_job

from replaykit.agents.dqn import DQN
from replaykit.envs.atari import MINIMAL_ACTION_COUNTS, Atari
from replaykit.envs.make import find_spec, make_env
from replaykit.envs.migrations import get_env_id_salt
from replaykit.errors import UsageError
from replaykit.replay import Field, ReplayBuffer
from replaykit.stats.atari import load_published_scores

RANDOM_AGENT = DQN(
    updates_per_step=0, epsilon=1, eval_epsilon=1, hidden=(), convolutions=((1, 8, 8),)
).replace(eval_episodes=0, log_episodes=True)


def collect_rollout(env, seed, steps):
    """The observations and rewards of a random policy, until the episode ends or `steps`."""
    observations, rewards = [env.reset(seed=seed)[0]], []
    for action in np.random.default_rng(0).integers(env.action_space.n, size=steps):
        observation, reward, terminated, truncated, _ = env.step(action)
        observations.append(observation)
        rewards.append(reward)
        if terminated or truncated:
            break
    return np.array(observations), rewards


def test_frames_and_rewards_match_gymnasium_preprocessing():
    raw = gym.make("ale_py:ALE/Alien-v5", frameskip=1, repeat_action_probability=0)
    reference = gym.wrappers.FrameStackObservation(
        gym.wrappers.AtariPreprocessing(raw, noop_max=0), 4, padding_type="zero"
    )
    (observations, rewards), expected = (
        collect_rollout(Atari("alien", max_noops=0), 0, 300),
        collect_rollout(reference, 0, 300),
    )
    np.testing.assert_array_equal(observations, expected[0])
    assert rewards == expected[1]
    assert max(rewards) >= 10


@pytest.mark.parametrize("obs_type", ["pixels", "ram"])
def test_gymnasium_env_checker_passes(obs_type):
    check_env(make_env(f"replaykit/Pong-{obs_type}-v0").unwrapped)


@pytest.mark.parametrize("game", ["qbert", "road_runner"])
def test_episode_is_deterministic_given_seed_and_actions(game):
    env = Atari(game, sticky_actions=0.25)
    first, other, repeated = (collect_rollout(env, seed, 100)[0] for seed in (1, 2, 1))
    np.testing.assert_array_equal(first, repeated)
    assert not np.array_equal(first, other)


def test_every_ale_id_gets_the_protocol_with_its_sticky_action_probability():
    specs = [s for s in gym.registry.values() if s.entry_point == "ale_py.env:AtariEnv"]
    assert len(specs) > 300
    assert {find_spec(s.id).entry_point for s in specs} == {"replaykit.envs.atari:make_ale_env"}
    for env_id, probability in {
        "Pong-v0": 0.25,
        "Pong-v4": 0,
        "PongNoFrameskip-v0": 0.25,
        "ale_py:PongNoFrameskip-v4": 0,
        "ALE/Pong-v5": 0.25,
        "replaykit/Pong-pixels-v0": 0,
    }.items():
        env = make_env(env_id)
        assert env.unwrapped.options.sticky_actions == probability
        assert (env.unwrapped.options.frameskip, env.observation_space.shape) == (4, (4, 84, 84))


def test_only_pre_v5_ids_salt_the_run_id():
    salted = ["Pong-v0", "PongNoFrameskip-v4", "ale_py:MsPacman-v4"]
    unsalted = ["ALE/Pong-v5", "replaykit/Pong-ram-v0", "Hopper-v4", "Unknown-v0"]
    assert [env_id for env_id in salted + unsalted if get_env_id_salt(env_id)] == salted


def test_worker_registration_preserves_both_forms_of_an_ale_id(monkeypatch):
    monkeypatch.setitem(gym.registry, "Pong-v4", find_spec("Pong-v4"))
    assert make_env("Pong-v4").observation_space.shape == (4, 84, 84)
    assert make_env("Pong-v4", {"atari_protocol": False}).observation_space.shape == (3, 210, 160)
    assert get_env_id_salt("Pong-v4")


@pytest.mark.parametrize(
    "options",
    [
        {"mode": 8, "difficulty": 1, "frameskip": 5},
        {"frameskip": 1, "full_action_space": True, "max_num_frames_per_episode": 150},
    ],
)
def test_ale_keywords_match_ale_py(options):
    options = options | {"obs_type": "ram", "repeat_action_probability": 0}
    env = make_env("ALE/Breakout-v5", options | {"max_noops": 0})
    reference = gym.make("ALE/Breakout-v5", **options)
    for seed in (0, 1):
        np.testing.assert_equal(collect_rollout(env, seed, 200), collect_rollout(reference, 0, 200))


def test_single_frame_actions_are_not_pooled_with_older_screens():
    env = make_env("Pong-v4", {"frameskip": 1, "obs_type": "grayscale", "render_mode": "rgb_array"})
    observations, _ = collect_rollout(env, 0, 100)
    screen = env.unwrapped.ale.getScreenGrayscale()
    expected = cv2.resize(screen, (84, 84), interpolation=cv2.INTER_AREA)
    np.testing.assert_array_equal(observations[-1, -1], expected)
    assert env.render().shape == (210, 160, 3)


def test_frameskip_range_excludes_its_upper_bound():
    env, frame_numbers = Atari("pong", "ram", frameskip=(2, 5), max_noops=0), [0]
    env.reset(seed=0)
    for _ in range(40):
        env.step(0)
        frame_numbers.append(env.ale.getEpisodeFrameNumber())
    assert set(np.diff(frame_numbers)) == {2, 3, 4}


def test_no_ops_are_single_frames_and_the_frame_cap_truncates():
    env, starts = Atari("pong", "ram", max_noops=3, max_frames=40), set()
    for seed in range(20):
        env.reset(seed=seed)
        starts.add(env.ale.getEpisodeFrameNumber())
    assert starts == {1, 2, 3}
    assert [env.step(0)[2:4] for _ in range(10)] == [(False, False)] * 9 + [(False, True)]


def test_replayed_stacks_match_observations_across_life_loss_and_game_over():
    options = {"life_loss_terminal": True}
    settings = RANDOM_AGENT.replace(env="replaykit/Breakout-pixels-v0", env_options=options)
    job, steps = start_job([settings.replace(episodes=2, capacity=250)]), []
    observe = job.agent.observe
    job.agent.observe = lambda step, active: (steps.append(step), observe(step, active))
    run_to_completion(job)
    assert sum(step.terminal.item() for step in steps) == 10  # Two games of five lives.
    assert sum(step.last.item() for step in steps) == 2
    assert len(steps) > 250, "the buffer should have wrapped"

    ids = np.arange(len(steps) - 250, len(steps))
    replay = job.agent.replay
    batch = replay.windows.gather(replay.store, replay.run_indices, ids[None])[0]
    for name in ("observation", "next_observation"):
        observations = [getattr(steps[i], name)[0, 0] for i in ids]
        np.testing.assert_array_equal(getattr(batch, name), observations)
    assert (batch.discount == 0).tolist() == [steps[i].terminal.item() for i in ids]
    (new_game,) = [i + 1 for i in ids[:-1] if steps[i].last]
    assert not steps[new_game].observation[0, 0, :3].any()


def test_reported_scores_cover_full_games_and_are_unclipped():
    settings = RANDOM_AGENT.replace(
        env="replaykit/Qbert-ram-v0", env_options={"life_loss_terminal": True}
    )
    job = start_job([settings.replace(episodes=1, eval_episodes=1, reward_clip=1)])
    (result,) = run_to_completion(job).values()
    stored = job.agent.replay.store.columns
    assert stored["reward"].max() == 1
    assert np.count_nonzero(stored["flags"]) >= 4  # Lives.
    assert result.scores["total_episodes"] == 1
    assert result.scores["train_return"] >= 25 * stored["reward"].sum() > 0  # 25 per cube.
    assert result.scores["score"] >= 25


def test_million_frames_need_under_7_3_gb_and_are_allocated_lazily():
    full = DQN(env="replaykit/Pong-pixels-v0", replay="per", steps=2_000_000, hidden=(1,))
    assert 7.056e9 < full.estimate_memory_bytes() < 7.3e9
    initial_rss = psutil.Process().memory_info().rss
    buffer = ReplayBuffer(200_000, Field((4, 84, 84), np.uint8), frame_stack=4)
    assert buffer.pack.store.frames.nbytes > 1.4e9
    assert psutil.Process().memory_info().rss - initial_rss < 50e6


def test_spaces_are_known_without_loading_the_rom():
    assert set(MINIMAL_ACTION_COUNTS) == set(load_published_scores().index)
    env = Atari("breakout")
    assert (env.action_space.n, Atari("breakout", full_action_space=True).action_space.n) == (4, 18)
    assert "ale" not in vars(env)
    assert Atari("tetris").action_space.n == 5


def test_action_count_table_matches_emulator():
    for game, count in MINIMAL_ACTION_COUNTS.items():
        assert len(Atari(game).ale.getMinimalActionSet()) == count, game


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"sticky_actions": 2}, "sticky_actions"),
        ({"max_noops": -1}, "max_noops"),
        ({"max_frames": "many"}, "max_frames"),
        ({"obs_type": "rgb"}, "obs_type='rgb'.*atari_protocol=false"),
        ({"obs_type": "screen"}, "obs_type"),
        ({"mode": 7}, r"mode=7: pong has only \[0, 1\]"),
        ({"frameskip": (4, 4)}, "low < high"),
        ({"sticky_actions": 0, "repeat_action_probability": 0}, "give only one"),
        ({"game": "pung"}, "pong"),
    ],
)
def test_invalid_options_are_rejected(options, cause):
    with pytest.raises(UsageError, match=cause):
        make_env("PongNoFrameskip-v4", options)
