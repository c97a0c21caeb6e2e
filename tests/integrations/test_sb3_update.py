"""The weighted update, against Stable-Baselines3's `train` and against the equations."""

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3
import torch
from sb3_support import ALGORITHMS, ConstantWeight, create_env, create_model
from stable_baselines3.common.torch_layers import FlattenExtractor

from replaykit.methods import list_methods
from replaykit.replay import LossWeight, ReplayMethod

FIELDS = {"td_error", "loss", "critic_errors", "target_errors", "next_action"}


class NormalizingExtractor(FlattenExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space)
        self.flatten = torch.nn.BatchNorm1d(self.features_dim)


class RecordingWeight(LossWeight):
    """Weight 1, after requesting every field and query."""

    needs = frozenset({*FIELDS, "q_values", "policy_actions"})

    def weights(self, replay, batch):
        networks = replay.learner.networks[0]
        self.q = networks.compute_critic_values(batch.observation, batch.action)
        self.actions = networks.compute_policy_actions(batch.observation)
        return np.ones(len(batch.slots))


class RampWeight(LossWeight):
    def weights(self, replay, batch):
        return np.linspace(0, 3, batch.slots.size * replay.learner.critic_count).reshape(
            batch.slots.size, -1
        )


def create_filled_model(algorithm, method, **options):
    """A model with 100 stored steps, no update yet, and targets that differ from its networks."""
    model = create_model(algorithm, method, learning_starts=1000, **options).learn(100)
    with torch.no_grad():
        for name, parameter in model.policy.named_parameters():
            if "target" in name:
                parameter += 0.3 * torch.randn_like(parameter)
    return model


def compute_errors(model, batch, next_action):
    """Q, δ and the target networks' δ, each [batch, critics], for DQN or TD3."""
    state, action, next_state = map(
        torch.tensor, (batch.observation, batch.action, batch.next_observation)
    )
    if hasattr(model, "q_net"):
        q, target_q = (
            network(state)[range(len(state)), action, None]
            for network in (model.q_net, model.q_net_target)
        )
        next_value = model.q_net_target(next_state).max(1).values
    else:
        q, target_q = (
            torch.hstack(net(state, action)) for net in (model.critic, model.critic_target)
        )
        next_value = torch.minimum(*model.critic_target(next_state, torch.tensor(next_action)))[
            :, 0
        ]
    td_target = (torch.tensor(batch.reward) + torch.tensor(batch.discount) * next_value).detach()
    return q, td_target[:, None] - q, td_target[:, None] - target_q


BATCH_NORM = {"policy_kwargs": {"features_extractor_class": NormalizingExtractor}}


@pytest.mark.parametrize("method", ["uniform", ReplayMethod(weights=(RecordingWeight(),))])
@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        *((algorithm, options) for algorithm in ALGORITHMS for options in ({}, BATCH_NORM)),
        ("DQN", {"max_grad_norm": 0.01, "n_steps": 3}),
        ("SAC", {"ent_coef": 0.3, "target_update_interval": 2, "policy_kwargs": {"n_critics": 3}}),
        ("SAC", {"use_sde": True, "policy_kwargs": {"share_features_extractor": True}}),
        ("TD3", {"policy_delay": 3, "target_policy_noise": 1.0, "n_steps": 2}),
    ],
)
def test_unit_weights_give_the_original_update(algorithm, options, method, monkeypatch):
    options = options | {"learning_rate": lambda remaining: 0.01 + remaining}
    original = create_filled_model(algorithm, None, **options)
    model = create_filled_model(algorithm, method, **options)
    assert type(original) is getattr(stable_baselines3, algorithm)
    sample, sampled_ids = model.replay_buffer.sample, []

    def record_sample(*args, **kwargs):
        samples = sample(*args, **kwargs)
        sampled_ids.append(model.replay_buffer.latest_batch.ids)
        return samples

    def repeat_sample(batch_size, env):
        """The same steps, read from Stable-Baselines3's own buffer."""
        return original.replay_buffer._get_samples(sampled_ids.pop(0), env)

    monkeypatch.setattr(model.replay_buffer, "sample", record_sample)
    monkeypatch.setattr(original.replay_buffer, "sample", repeat_sample)
    for learner in (model, original):
        torch.manual_seed(1)
        learner.train(gradient_steps=4, batch_size=16)
        learner.train(gradient_steps=3, batch_size=16)
    torch.testing.assert_close(model.policy.state_dict(), original.policy.state_dict())
    assert dict(model.logger.name_to_value) == pytest.approx(
        dict(original.logger.name_to_value), rel=1e-4
    )


@pytest.mark.parametrize("algorithm", ["DQN", "TD3"])
def test_reported_fields_and_queries(algorithm):
    method = ReplayMethod(weights=(RecordingWeight(),))
    model = create_filled_model(algorithm, method, learning_rate=0.0)
    model.train(1)
    batch, reports = model.replay_buffer.latest_batch, model.replay_buffer.reports
    q, errors, target_errors = (
        tensor.detach().numpy() for tensor in compute_errors(model, batch, reports["next_action"])
    )
    huber = np.where(abs(errors) < 1, errors**2 / 2, abs(errors) - 0.5)
    expected = {
        "critic_errors": errors,
        "target_errors": target_errors,
        "td_error": abs(errors).max(axis=1),
        "loss": (huber if algorithm == "DQN" else errors**2).sum(axis=1),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(reports[name], values, atol=1e-5, rtol=1e-5)
    weight = model.replay_buffer.replay.pack.weights[0].component
    np.testing.assert_allclose(weight.q, q, atol=1e-6)
    actions, _ = model.predict(batch.observation, deterministic=True)
    if algorithm == "DQN":
        next_actions, _ = model.predict(batch.next_observation, deterministic=True)
        np.testing.assert_array_equal(reports["next_action"], next_actions)
    # Pendulum's actions span ±2, and stored ones ±1.
    np.testing.assert_allclose(
        weight.actions * (1 if algorithm == "DQN" else 2), actions, atol=1e-6
    )


@pytest.mark.parametrize("algorithm", ["DQN", "TD3"])
def test_weights_scale_the_gradient_of_each_item_and_critic(algorithm):
    method = ReplayMethod(weights=(RampWeight(), RecordingWeight()))
    model = create_filled_model(algorithm, method, learning_rate=0.0)
    model.train(1)
    buffer = model.replay_buffer
    q, errors, _ = compute_errors(model, buffer.latest_batch, buffer.reports["next_action"])
    slopes = errors.clip(-1, 1) if algorithm == "DQN" else 2 * errors
    weights = torch.linspace(0, 3, q.numel()).view_as(q)
    parameters = list((model.q_net if algorithm == "DQN" else model.critic).parameters())
    expected = torch.autograd.grad(q, parameters, -weights * slopes / len(q))
    torch.testing.assert_close([parameter.grad for parameter in parameters], list(expected))


def test_weights_scale_the_critics_of_sac_but_not_its_actor():
    gradients = []
    for value in (1.0, 3.0):
        method = ReplayMethod(weights=(ConstantWeight(value=value),))
        model = create_filled_model("SAC", method, learning_rate=0.0)
        model.train(1)
        gradients.append(
            [next(network.parameters()).grad for network in (model.critic, model.actor)]
        )
    (critic, actor), (weighted_critic, weighted_actor) = gradients
    torch.testing.assert_close([weighted_critic, weighted_actor], [3 * critic, actor])


@pytest.mark.parametrize("method", ["lap", "pal"])
def test_dqn_applies_huber_loss_once(method):
    env = gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: 4 * reward)
    model = create_filled_model("DQN", method, env=env, learning_rate=0.0)
    model.train(1)
    q, errors, _ = compute_errors(model, model.replay_buffer.latest_batch, None)
    assert errors.min() > 2
    slopes = torch.ones_like(q) if method == "lap" else errors**0.4 / (errors**0.4).mean()
    (expected,) = torch.autograd.grad(q, bias := model.q_net.q_net[-1].bias, -slopes / len(q))
    torch.testing.assert_close(bias.grad, expected)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_sampling_follows_td_errors(algorithm):
    rng, env = np.random.default_rng(0), create_env(algorithm).envs[0]
    env = gym.wrappers.TransformReward(env, lambda _: rng.exponential(5))
    model = create_filled_model(algorithm, "per", env=env, learning_rate=0.0)
    buffer, priorities = model.replay_buffer, np.ones(100)
    for _ in range(20):
        model.train(1)
        priorities[buffer.latest_batch.slots] = (buffer.reports["td_error"] + 1e-6) ** 0.6
    expected = priorities / priorities.sum()
    assert expected.max() > 2 * expected.min()
    batch = buffer.replay.sample(200_000)
    np.testing.assert_allclose(batch.probability, expected[batch.slots], rtol=1e-5)
    np.testing.assert_allclose(np.bincount(batch.slots) / 200_000, expected, atol=1.5e-3)


@pytest.mark.parametrize("algorithm", ["SAC", "TD3"])
def test_laber_enlarges_only_the_batch_of_the_critics(algorithm):
    model, row_counts = create_filled_model(algorithm, "laber"), set()

    def record_row_count(module, inputs):
        if torch.is_grad_enabled():
            row_counts.add(len(inputs[0]))

    model.actor.features_extractor.register_forward_pre_hook(record_row_count)
    model.train(2)
    assert (row_counts, len(model.replay_buffer.latest_batch.slots)) == ({16}, 64)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("method", sorted(list_methods().keys() - {"curious-td", "her"}))
def test_every_method_trains(method, algorithm):
    model = create_model(algorithm, method, env_count=2, train_freq=4).learn(80)
    assert model._n_updates == 8
    assert all(parameter.isfinite().all() for parameter in model.policy.parameters())
