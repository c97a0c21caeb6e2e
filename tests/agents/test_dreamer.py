import gymnasium as gym
import numpy as np
import pytest
import torch
from agent_cases import MIXED_PACKS, SHORT_DREAMER, SHORT_MODEL, SHORT_PLAN2EXPLORE, SMALL_MODEL
from support import (
    run_to_completion,
    start_job,
    train_pack,
)

from replaykit.agents.dreamer import (
    TINY_DREAMER,
    TINY_MODEL,
    HeldOut,
)
from replaykit.backend.tensors import TensorBatch
from replaykit.core.rng import BatchedRNG
from replaykit.errors import UsageError

TRAINING_DREAMER = TINY_DREAMER.replace(
    **SMALL_MODEL,
    horizon=5,
    imagine_every=2,
    gamma=0.8,
    actor_critic_rate=3e-3,
    warmup_steps=400,
    steps=600,
    updates_per_step=1,
    eval_every=600,
    eval_episodes=16,
)


def test_world_model_predicts_a_deterministic_task_open_loop():
    held_out = HeldOut(sets={"corridor": {}}, windows=32, context=2, imagined=4)
    settings = TINY_MODEL.replace(**SMALL_MODEL, env="test/Corridor-v0", held_out=held_out)
    settings = settings.replace(warmup_steps=400, steps=600, updates_per_step=1, log_every=200)
    errors = train_pack([settings])[0].curves["corridor_open_loop"]
    # A wrong cell costs 2 ln²2 = 0.96, and the best guess that ignores the actions about 0.3.
    assert errors[0] > 0.5 and errors[-1] < 0.1


def test_dreamer_learns_a_discrete_task_from_imagination():
    job = start_job([TRAINING_DREAMER.replace(env="test/Corridor-v0")])
    (result,) = run_to_completion(job).values()
    assert result.scores["score"] == 1  # A random policy succeeds in 40% of episodes.
    assert np.mean(result.tables["episodes"]["length"][-10:]) < 5  # The shortest path is 4.


def test_dreamer_learns_a_control_task_from_imagination():
    (result,) = train_pack([TRAINING_DREAMER.replace(env="test/Slider-v0")])
    assert (
        result.scores["score"] > 6
    )  # A random policy scores about −3, and the optimal policy 10.5.


def test_explorer_prefers_the_action_absent_from_the_data():
    settings = SHORT_PLAN2EXPLORE.replace(env="test/Corridor-v0", learn_task=False)
    job = start_job([settings.replace(horizon=1, ensemble_rate=1e-2, actor_critic_rate=1e-2)])
    agent = job.agent
    for _ in range(20):
        agent.observe(job.envs.step(np.zeros((1, 1), int), job.active[:, None]), job.active)
    for _ in range(60):
        job.update()
    batch = agent.model.prepare_batch(TensorBatch(agent.replay.sample(8), agent.device))
    features = agent.model.compute_losses(batch, agent.posterior_rng).states.features
    known_reward, novel_reward = (
        agent.compute_intrinsic_reward(features, a.expand(1, 48, 2), None).mean()
        for a in torch.eye(2)
    )
    assert novel_reward > 1.5 * known_reward
    action = agent.get_training_actor().sample_action(
        features, torch.linspace(0, 1, 48).view(1, 48, 1)
    )
    assert action[..., 1].mean() > 0.8


def test_world_model_learns_resized_images():
    settings = SHORT_DREAMER.replace(env="test/PixelCorridor-v0")
    settings = settings.replace(model_rate=1e-2, updates_per_step=1, log_every=4, eval_episodes=0)
    losses = train_pack([settings])[0].curves["model_loss"]
    assert losses[-1] < 0.7 * losses[5]


def test_saved_policy_reproduces_the_trained_actions():
    settings = MIXED_PACKS["plan2explore"][0]
    trained_job, loaded_agent = start_job([settings]), start_job([settings], [9]).agent
    weights = {
        name: torch.from_numpy(array)
        for name, array in run_to_completion(trained_job)[0].policy.items()
    }
    loaded_agent.policy_network.load_state_dict(weights)
    observation, first = np.float32([[[0.5]]]), np.array([[True]])
    expected, actual = (
        agent.make_evaluation_policy(BatchedRNG([0], ""))(observation, first)
        for agent in (trained_job.agent, loaded_agent)
    )
    assert actual == expected


def test_reported_loss_includes_kl_only_with_report_kl():
    base = MIXED_PACKS["dreamer"][0]
    job, reported_losses = start_job([base, base.replace(report_kl=True)], [5, 5]), []
    job.agent.replay.update = lambda batch, loss: reported_losses.append(loss)
    while not reported_losses:
        job.advance()
    without_kl, with_kl = reported_losses[0]
    assert without_kl.shape == (3, 6)
    assert (with_kl - without_kl).min() > 0.599  # The free nat, at weights 0.5 and 0.1.


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"size": "XXL"}, "did you mean XL"),
        ({"predict_rewards": False}, "without a reward"),
        ({"action_correlation": 0.9}, "needs continuous actions"),
        ({"steps": 90, "warmup_steps": 0}, "before any window can be replayed"),
        ({"n_step": 3}, "does not apply"),
    ],
)
def test_invalid_settings_are_rejected(overrides, message):
    with pytest.raises(UsageError, match=message):
        start_job([TINY_DREAMER.replace(**overrides)])


def test_held_out_sets_refuse_a_wrapper_with_state():
    wrappers = (gym.wrappers.NormalizeObservation,)
    settings = SHORT_MODEL.replace(wrappers=wrappers, held_out=HeldOut(sets={"test": {}}))
    with pytest.raises(UsageError, match=r"held_out .* NormalizeObservation"):
        settings.check("cpu")
