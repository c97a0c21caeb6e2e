import numpy as np
import pytest
import torch
from agent_cases import MIXED_PACKS, SHORT_R2D2
from support import (
    run_to_completion,
    start_job,
    train_pack,
)

from replaykit.agents.r2d2 import R2D2
from replaykit.agents.r2d2.actors import compute_actor_epsilons
from replaykit.agents.r2d2.discrepancy import compute_discrepancy
from replaykit.agents.r2d2.targets import (
    compute_n_step_returns,
    invert_rescaling,
    rescale_value,
)
from replaykit.backend.tensors import TensorBatch
from replaykit.envs.memory import Flicker
from replaykit.envs.pack import Step
from replaykit.errors import UsageError
from replaykit.networks.recurrent import RecurrentInputs

# Episodes of 12 to 45 steps, a replay that wraps, and weights that never change.
FROZEN = SHORT_R2D2.replace(
    env="replaykit/TMaze-v0",
    env_options={"shortest": 10, "longest": 43},
    updates_per_step=0,
    steps=400,
    log_every=200,
    eval_episodes=0,
    discrepancy_every=1,
)


def fill_replay(settings, steps=60):
    job = start_job([settings])
    while job.agent.steps[0] < steps:
        job.act(job.active)
    return job


def test_value_rescaling_is_invertible():
    x = torch.tensor([-1e6, -3.0, -1e-3, 0.0, 0.5, 8.0, 1e4], dtype=torch.float64)
    assert rescale_value(x)[[1, 5]].tolist() == pytest.approx([-1.003, 2.008])
    torch.testing.assert_close(invert_rescaling(rescale_value(x)), x, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize(
    ("last_discount", "expected"),
    [(0.5, [9.5, 14, 24]), (0.0, [9.5, 4, 4])],
    ids=["truncated", "terminated"],
)
def test_returns_shorten_at_the_end_and_bootstrap_unless_terminated(last_discount, expected):
    reward, value = torch.tensor([1.0, 2, 4, 99, 99]), torch.tensor([10.0, 20, 30, 40, 99])
    discount, mask = torch.tensor([0.5, 0.5, last_discount, 1, 1]), torch.arange(5) < 3
    # 1 + 2/2 + 30/4, then 2 + 4/2 + 40/4, then one step only: 4 + 40/2.
    assert compute_n_step_returns(reward, discount, value, mask, 2)[:3].tolist() == expected


def compute_td_errors(agent, batch):
    return agent.compute_td_errors(
        TensorBatch(agent.prepare_batch(batch, batch.slots), agent.device)
    )


def test_double_q_target_is_computed_in_rescaled_space():
    agent = fill_replay(FROZEN.replace(n_step=1, gamma=0.5, reward_scale=2)).agent
    for network, q in ((agent.policy_network, [1.0, 3.0]), (agent.target.network, [9.0, 2.008])):
        network.heads.weight.data.zero_()
        network.heads.bias.data[0, :, 0] = torch.tensor([np.mean(q), *q])
    batch = agent.replay.sample(1)
    batch.reward[:], batch.action[:], batch.terminal[:] = 5.5, 0, False
    # g⁻¹(2.008) = 8, and g(2 · 5.5 + 8/2) = 3.015. The target network's argmax would give 8.2.
    assert compute_td_errors(agent, batch)[0, 0, 0].item() == pytest.approx(3.015 - 1, abs=1e-4)


def test_no_gradient_flows_through_burn_in_or_padding():
    agent = fill_replay(FROZEN.replace(width=16), 200).agent
    batch = agent.replay.sample(200)
    # The encoder's first row then learns only from burn-in steps, and its second from padding.
    padding = ~batch.mask
    assert padding[:, :, 3:-1].any()
    batch.observation[..., 0], batch.observation[..., 1] = np.arange(8) < 3, padding
    weight = next(agent.policy_network.encoder.parameters())
    td_error = compute_td_errors(agent, batch)
    gradient = torch.autograd.grad(td_error.square().sum(), weight)[0][0]
    assert gradient.any(dim=1).tolist() == [False, False, True, True]

    batch.observation[:, :, :3, 0] = 5
    assert not torch.equal(compute_td_errors(agent, batch), td_error)


def test_discrepancy_is_the_distance_divided_by_the_maximum_q():
    replayed, reference = np.array([[-9.0, -2], [-4, -7], [50, 0]]), np.array([[-6.0, 2]] * 3)
    actual = compute_discrepancy(replayed, reference, np.array([True, True, False]))
    np.testing.assert_allclose(actual, [5 / 2, 85**0.5 / 2, np.nan])


@pytest.mark.parametrize(
    ("overrides", "is_zero"),
    [
        ({"stored_state": True, "burn_in": 0}, True),
        ({"stored_state": True, "burn_in": 3}, True),
        ({"stored_state": True, "env": SHORT_R2D2.env, "env_options": {}}, True),
        ({"stored_state": False, "burn_in": 45}, True),
        ({"stored_state": False, "burn_in": 0}, False),
        ({"stored_state": False, "burn_in": 1}, False),
    ],
)
def test_discrepancy_with_frozen_weights_requires_truncated_history(overrides, is_zero):
    table = train_pack([FROZEN.replace(**overrides)])[0].tables["discrepancy"]
    assert table["position"] == [0, 1, 2, 3] * 2
    for reference in ("stored_mean", "fresh_mean"):
        assert max(table[reference]) < 1e-5 if is_zero else min(table[reference]) > 1e-4
        assert np.isfinite(table[reference]).all()


def test_probe_does_not_change_training():
    probed, unprobed = (train_pack([SHORT_R2D2.replace(discrepancy_every=k)])[0] for k in (2, None))
    assert probed.curves["discrepancy_stored_last"][-1] > 1e-4
    np.testing.assert_equal(probed.policy, unprobed.policy)


def test_each_actor_has_its_exploration_rate():
    assert compute_actor_epsilons(8) == pytest.approx([0.4**k for k in range(1, 9)])
    assert compute_actor_epsilons(1) == [0.1]
    epsilon = start_job(MIXED_PACKS["r2d2"]).agent.actors.epsilon
    np.testing.assert_allclose(epsilon[1:], [[0.4, 0.4**8], [0.3, 0.3]])


def test_actors_use_stale_weights_and_store_their_version():
    job = start_job([SHORT_R2D2.replace(actor_period=10, warmup_steps=20, updates_per_step=1 / 2)])
    agent, history = job.agent, {}
    while agent.steps[0] < 70:
        history[agent.updates] = agent.policy_network.core.weight.detach().clone()
        job.advance()
    versions = agent.replay.store.columns["weights_version"][0, :35]
    assert versions.tolist() == [0] * 20 + [10] * 10 + [20] * 5
    assert torch.equal(agent.actor_weights.network.core.weight, history[20])


def test_parameter_lag_is_half_the_updates_spanned_by_the_replay():
    settings = SHORT_R2D2.replace(capacity=400, steps=1200, warmup_steps=400, log_every=400, envs=4)
    lag = train_pack([settings])[0].curves["parameter_lag"]
    assert lag[-1] == pytest.approx(400 / 4 / 2, rel=0.1)


def test_evaluation_gives_the_network_its_previous_action_and_reward():
    job = start_job([SHORT_R2D2.replace(eval_epsilon=0.5)])
    agent, steps = job.agent, []
    policy = agent.make_evaluation_policy(agent.make_rng("test"))
    observe = policy.observe
    policy.observe = lambda step: (steps.append(step), observe(step))
    agent.make_evaluation_policy = lambda rng: policy
    job.evaluator.evaluate_runs(job.active)

    trajectory = Step(
        *(torch.tensor(np.stack(column, axis=2)) for column in zip(*steps, strict=True))
    )
    action, reward = (x.roll(1, dims=2) for x in (trajectory.action, trajectory.reward.float()))
    action[:, :, 0] = reward[:, :, 0] = 0
    inputs = RecurrentInputs(trajectory.observation, action, reward, None)
    q = agent.policy_network(inputs, torch.zeros(1, 1, 16))[0]
    np.testing.assert_allclose(policy.q, q[:, :, -1].detach(), atol=1e-6)


def test_recurrent_agent_solves_a_task_that_the_feed_forward_agent_cannot():
    settings = R2D2(
        env="replaykit/TMaze-v0",
        env_options={"longest": 4, "max_episode_steps": 6},
        previous_inputs=False,
        width=16,
        sequence_length=4,
        burn_in=2,
        learning_rate=1e-2,
        epsilon=0.3,
        steps=1_600,
        warmup_steps=200,
        log_every=1_600,
        eval_episodes=64,
        eval_epsilon=0,
    )

    def compute_median_score(**overrides):
        return np.median(
            [run.scores["score"] for run in train_pack([settings.replace(**overrides)] * 3)]
        )

    assert compute_median_score() == compute_median_score(whole_episodes=True) == 1
    assert abs(compute_median_score(recurrent=False)) < 0.4


def test_agent_trains_on_flickering_pixels():
    settings = SHORT_R2D2.replace(env="replaykit/Pong-pixels-v0", wrappers=(Flicker(),), envs=1)
    settings = settings.replace(steps=48, convolutions=((4, 8, 8),), eval_episodes=0)
    job = start_job([settings])
    initial_policy = job.agent.export_policy(0)
    result = run_to_completion(job)[0]
    assert all((result.policy[name] != initial_policy[name]).any() for name in initial_policy)
    assert 0 < result.curves["discrepancy_fresh_first"][-1] < 0.1


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"env": "Pendulum-v1"}, "needs discrete actions"),
        ({"stride": 5}, "would skip steps"),
        ({"env": "replaykit/TMaze-v0", "whole_episodes": True}, "needs a time limit"),
        ({"recurrent": False}, "needs recurrent=true"),
    ],
)
def test_invalid_settings_are_rejected(overrides, message):
    with pytest.raises(UsageError, match=message):
        SHORT_R2D2.replace(**overrides).check("cpu")
