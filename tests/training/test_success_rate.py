import gymnasium as gym
import pytest
from support import train_pack

from replaykit.agents.dqn import DQN

BASE = DQN(steps=80, warmup_steps=70, log_every=40, eval_episodes=2, hidden=(8,))


class EveryFourthSucceeds(gym.Wrapper):
    """Episodes last one step. Only a successful one has `is_success`."""

    episode_count = 0

    def step(self, action):
        self.episode_count += 1
        info = {"is_success": True} if self.episode_count % 4 == 0 else {}
        return self.env.step(action)[0], 0.0, True, False, info

    def state_dict(self):
        return {"episode_count": self.episode_count}

    def load_state_dict(self, state):
        self.episode_count = state["episode_count"]


@pytest.mark.parametrize(("eval_episodes", "expected"), [(2, 0), (64, 0.25)])
def test_success_rate_is_of_the_evaluation_episodes(eval_episodes, expected):
    (result,) = train_pack(
        [BASE.replace(wrappers=EveryFourthSucceeds, eval_episodes=eval_episodes)]
    )
    assert result.curves["train_success_rate"] == [0.25, 0.25]
    assert result.curves["success_rate"] == [expected, expected]
    assert result.scores["success_rate"] == expected


def test_run_without_evaluation_is_scored_on_its_final_episodes():
    (result,) = train_pack([BASE.replace(wrappers=EveryFourthSucceeds, eval_episodes=0)])
    assert result.scores["success_rate"] == 6 / 21  # Episodes 60 to 80.


def test_environment_without_is_success_has_no_column():
    (result,) = train_pack([BASE])
    assert not [name for name in [*result.curves, *result.scores] if "success" in name]
