import numpy as np
import pytest

from replaykit.envs.make import make_env
from replaykit.envs.memory import Flicker
from replaykit.errors import UsageError


def run_episode(env, policy, seed=0):
    """`policy` maps the symbol history to an action. Returns that history and the rewards."""
    history, rewards, terminated = [int(env.reset(seed=seed)[0].argmax())], [], False
    while not terminated:
        observation, reward, terminated, _, _ = env.step(policy(history))
        history.append(int(observation.argmax()))
        rewards.append(reward)
    return history, rewards


def recall_delayed_symbol(history):
    return history[-4] if len(history) > 3 else 0


@pytest.mark.parametrize("env_id", ["replaykit/RepeatPrevious-v0", "popgym-RepeatPreviousEasy-v0"])
def test_repeat_previous_follows_the_same_rules_as_popgym(env_id):
    if env_id.startswith("popgym"):
        pytest.importorskip("popgym")
    env = make_env(env_id)
    history, rewards = run_episode(env, recall_delayed_symbol)
    assert np.bincount(history).tolist() == [13] * 4
    assert rewards == [0] * 3 + [1 / 48] * 48
    assert (
        run_episode(env, lambda history: (recall_delayed_symbol(history) + 1) % 4)[1]
        == [0] * 3 + [-1 / 48] * 48
    )


def test_t_maze_rewards_only_the_cued_action():
    env, corridors, cues = make_env("replaykit/TMaze-v0"), set(), set()
    for seed in range(200):
        (cue, *corridor, junction, _), rewards = run_episode(env, lambda history: history[0], seed)
        assert (set(corridor), junction) == ({2}, 3)
        assert rewards == [0] * (len(corridor) + 1) + [1]
        assert sum(run_episode(env, lambda history: 1 - history[0], seed)[1]) == -1
        corridors.add(len(corridor))
        cues.add(cue)
    assert (corridors, cues) == (set(range(2, 31)), {0, 1})


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("RepeatPrevious", {"delay": 51}, "delay=51"),
        ("TMaze", {"longest": 1}, "shortest=2, longest=1"),
    ],
)
def test_invalid_options_are_rejected(name, options, cause):
    with pytest.raises(UsageError, match=cause):
        make_env(f"replaykit/{name}-v0", options)


def test_flicker_zeroes_observations_with_given_probability():
    env = make_env("replaykit/RepeatPrevious-v0", wrappers=[Flicker(probability=0.25)])
    is_zeroed = [not env.reset(seed=seed)[0].any() for seed in range(1000)]
    assert np.mean(is_zeroed) == pytest.approx(0.25, abs=0.04)


def test_zeroed_frame_stays_zero_throughout_the_stack():
    env = make_env("replaykit/Pong-pixels-v0", wrappers=[Flicker()])

    def collect_stacks():
        return np.array([env.reset(seed=0)[0], *(env.step(0)[0] for _ in range(30))])

    stacks = collect_stacks()
    assert 5 < stacks[:, -1].any(axis=(1, 2)).sum() < 26
    np.testing.assert_array_equal(stacks[1:, :-1], stacks[:-1, 1:])
    np.testing.assert_array_equal(collect_stacks(), stacks)
