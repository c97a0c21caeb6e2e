import numpy as np
import pytest
import torch
from agent_cases import SHORT_RAINBOW
from support import (
    run_to_completion,
    start_job,
    train_pack,
)

from replaykit.agents import get_agent
from replaykit.agents.rainbow import Rainbow, project_distribution
from replaykit.backend.tensors import TensorBatch
from replaykit.core.rng import BatchedRNG
from replaykit.replay import Batch


@pytest.mark.parametrize(
    ("reward", "discount", "expected"),
    [
        (0, 1, [0.1, 0.2, 0.3, 0.15, 0.25]),  # Every atom maps to itself.
        (1, 1, [0, 0.1, 0.2, 0.3, 0.4]),  # Each maps to the next, and the last is clipped.
        (0, 0.5, [0, 0.2, 0.475, 0.325, 0]),  # −1, −½, 0, ½, 1.
        (0.25, 0, [0, 0, 0.75, 0.25, 0]),  # After termination only the reward remains.
        (2, 0, [0, 0, 0, 0, 1]),
        (-2, 0, [1, 0, 0, 0, 0]),
        (-7, 1, [1, 0, 0, 0, 0]),
    ],
)
def test_projection_splits_mass_between_adjacent_atoms(reward, discount, expected):
    probabilities, support = torch.tensor([[0.1, 0.2, 0.3, 0.15, 0.25]]), torch.linspace(-2, 2, 5)
    actual = project_distribution(
        torch.tensor([reward * 1.0]), torch.tensor([discount * 1.0]), probabilities, support
    )
    assert actual[0].tolist() == pytest.approx(expected, abs=1e-6)


def set_distributions(network, masses):
    """Make the network ignore its input and give these masses [actions, atoms]."""
    for parameter in network.parameters():
        parameter.data.zero_()
    logits = torch.tensor(masses).log()
    network.advantage[0].bias.data[0, 0] = logits.flatten() + 5  # The network subtracts the mean.
    network.value[0].bias.data[0, 0] = logits.mean(0)


@pytest.mark.parametrize(
    ("rule", "expected_target"),
    [
        ("double", [0.6, 0.3, 0.1]),
        ("target_q", [0.2, 0.2, 0.6]),
        ("q", [0.1, 0.2, 0.7]),
        ("inverse_double", [0.5, 0.25, 0.25]),
    ],
)
def test_loss_is_cross_entropy_with_the_distribution_of_the_target_rule(rule, expected_target):
    agent = start_job([SHORT_RAINBOW.replace(hidden=(), atoms=3, target=rule)]).agent
    set_distributions(agent.policy_network, [[0.5, 0.25, 0.25], [0.1, 0.2, 0.7]])
    set_distributions(agent.target.network, [[0.2, 0.2, 0.6], [0.6, 0.3, 0.1]])
    zeros, ones = np.zeros((1, 1, 4), np.float32), np.ones((1, 1), np.float32)
    action = np.array([[0]])
    batch = Batch(
        observation=zeros, action=action, reward=0 * ones, discount=ones, next_observation=zeros
    )
    loss, priority = agent.compute_losses(TensorBatch(batch, agent.device))
    assert (
        loss.item()
        == priority.item()
        == pytest.approx(-np.log([0.5, 0.25, 0.25]) @ expected_target)
    )
    assert agent.compute_q(zeros).ravel() == pytest.approx([-2.5, 6])


def test_noise_explores_in_training_and_is_off_in_evaluation():
    agent = start_job([SHORT_RAINBOW.replace(noise_scale=2, eval_epsilon=0)]).agent
    observation, first, active = (
        np.ones((1, 1, 4), np.float32),
        np.ones((1, 1), bool),
        np.ones(1, bool),
    )
    assert {agent.act(observation, first, active).item() for _ in range(40)} == {0, 1}
    policy = agent.make_evaluation_policy(BatchedRNG([0], "test"))
    assert len({policy(observation, first).item() for _ in range(40)}) == 1


def test_rainbow_learns_the_values_of_a_corridor():
    settings = SHORT_RAINBOW.replace(env="replaykit/FourRooms-v0", env_options={"layout": "S..G"})
    job = start_job(
        [
            settings.replace(
                steps=400, gamma=0.5, value_limit=1, max_eval_steps=3, n_step=2, learning_rate=0.02
            )
        ]
    )
    assert run_to_completion(job)[0].scores["score"] == 1
    q = job.agent.compute_q(np.eye(4, dtype=np.float32)[None, :3])[0]
    assert q.argmax(axis=1).tolist() == [1, 1, 1]
    assert q.max(axis=1) == pytest.approx([0.25, 0.5, 1], abs=0.05)


@pytest.mark.parametrize(
    ("name", "layers"), [("rainbow", [576, 256]), ("rainbow-canonical", [3136, 512])]
)
def test_preset_has_the_published_network_and_trains_on_pixels(name, layers):
    preset = get_agent(name)
    assert preset.get_stream_sizes() == [[*layers, 51], [*layers, 6 * 51]]
    (result,) = train_pack([preset.replace(steps=29, warmup_steps=24, eval_episodes=0)])
    assert result.status == "finished"
    # An untrained network is near uniform over its 51 atoms.
    assert np.nanmean(result.curves["abs_td_error"]) == pytest.approx(np.log(51), abs=0.05)


def test_life_loss_is_terminal_unless_disabled():
    def is_terminal(**overrides):
        return Rainbow(**overrides).make_env().unwrapped.life_loss_terminal

    assert is_terminal()
    assert not is_terminal(life_loss_terminal=False)
    assert not is_terminal(env_options={"life_loss_terminal": False})
