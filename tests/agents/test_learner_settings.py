"""Resets, critic ensembles, layer normalization and Dict observations."""

import copy
from collections import Counter

import numpy as np
import pytest
import torch
from agent_cases import SHORT_DQN, SHORT_R2D2, SHORT_SAC, VARIANT_PACKS
from plain_torch import to_plain_network
from support import advance_to_update, run_to_completion, start_and_warm_up, start_job, train_pack

from replaykit.core.rng import BatchedRNG
from replaykit.errors import UsageError
from replaykit.networks.mlp import ACTIVATIONS, MLP
from replaykit.networks.optimizer import Adam


@pytest.mark.parametrize("layer_norm", [False, True])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_mlp_matches_plain_torch(activation, layer_norm):
    rng = BatchedRNG(range(2), "test")
    network = MLP(rng, [3, 8, 6, 2], activation=activation, layer_norm=layer_norm)
    for parameter in network.norms.parameters():
        parameter.data += torch.randn_like(parameter)
    x = torch.randn(2, 5, 3, requires_grad=True)
    actual = network(x)
    expected = torch.stack([to_plain_network(network, run)(x[run]) for run in range(2)])
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in (actual, expected)))


def list_reset_steps(settings):
    """The step count at each reset of a run of `settings`."""
    job, steps = start_job([settings]), []
    job.agent.reset_networks = lambda: steps.append(int(job.agent.steps[0]))
    run_to_completion(job)
    return steps


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, [51, 76]),  # None in the warm-up of 40 steps, and none before the last evaluation.
        ({"updates_per_step": 3}, [51, 76]),
        ({"updates_per_step": 0.1}, [60, 80]),  # Updates are at steps 50, 60, ..., 100.
        ({"envs": 3}, [54, 78]),  # The run ends at step 102.
    ],
)
def test_reset_precedes_the_first_update_of_each_interval(overrides, expected):
    assert list_reset_steps(SHORT_DQN.replace(reset_interval=25, **overrides)) == expected


def list_state(agent, kind):
    """The attributes of `agent` and of its model, if it has one, that are of type `kind`."""
    values = [*vars(agent).values(), *vars(getattr(agent, "model", agent)).values()]
    return [value for value in values if isinstance(value, kind)]


@pytest.mark.parametrize("name", [name for name in VARIANT_PACKS if "varied" in name])
def test_reset_renews_networks_targets_and_optimizers_and_keeps_the_replay(name):
    job = start_job(VARIANT_PACKS[name][1:] * 2)
    agent = job.agent
    initial_networks = copy.deepcopy(list_state(agent, torch.nn.Module))
    advance_to_update(job, 5)
    trained_networks = copy.deepcopy(list_state(agent, torch.nn.Module))
    item_counts = agent.replay.items.size.copy()
    agent.reset_count += 1
    agent.reset_networks()

    for network, *earlier_networks in zip(
        list_state(agent, torch.nn.Module), initial_networks, trained_networks, strict=True
    ):
        weight = next(network.parameters())
        for other in (weight.flip(0), *(next(n.parameters()) for n in earlier_networks)):
            assert (weight - other).abs().mean() > 0.3 * weight.abs().mean()
    online_state = getattr(agent, "critics", agent.policy_network).state_dict()
    torch.testing.assert_close(agent.target.network.state_dict(), online_state)
    if name == "td3-varied":
        online_state = agent.policy_network.state_dict()
        torch.testing.assert_close(agent.actor_target.network.state_dict(), online_state)
    for optimizer in list_state(agent, Adam):
        assert not any(
            x.any() for x in (optimizer.steps, *optimizer.exp_avg, *optimizer.exp_avg_sq)
        )
    assert not getattr(agent, "log_temperature", torch.zeros(1)).any()
    np.testing.assert_equal(agent.replay.items.size, item_counts)


@pytest.mark.parametrize("change", [{"updates_per_step": 2}, {"warmup_steps": 30}])
def test_runs_that_are_reset_at_different_updates_do_not_share_a_pack(change):
    for reset_interval, expected in ((None, True), (25, False)):
        run = SHORT_SAC.replace(reset_interval=reset_interval)
        assert (run.get_pack_key() == run.replace(**change).get_pack_key()) == expected


def test_critic_subsets_are_uniform_and_stay_within_their_run():
    agent = start_job([SHORT_SAC.replace(critic_count=4)] * 2).agent
    counts = Counter(tuple(sorted(agent.sample_critic_subset()[1])) for _ in range(1_200))
    assert sorted(counts) == [(4, 5), (4, 6), (4, 7), (5, 6), (5, 7), (6, 7)]
    assert list(counts.values()) == pytest.approx([200] * 6, abs=50)


def test_critic_subset_larger_than_the_ensemble_is_refused():
    SHORT_SAC.replace(critic_count=1).check("cpu")
    with pytest.raises(UsageError, match="critic_subset_size=3 exceeds critic_count=2"):
        SHORT_SAC.replace(critic_subset_size=3).check("cpu")


def test_sac_actor_maximizes_the_mean_of_an_ensemble():
    agent = start_and_warm_up(SHORT_SAC.replace(critic_count=3, initial_temperature=1e-9), 1).agent
    # Critic k is offset[k] + slope[k] · (action + 1). The smallest falls, while the mean rises.
    critics = agent.critics.requires_grad_(False)
    for parameter in critics.parameters():
        parameter.zero_()
    critics.weight0[:, -1, 0] = critics.bias0[:, 0, 0] = critics.weight1[:, 0, 0] = 1
    critics.weight2[:, 0, 0] = torch.tensor([-1.0, 2.0, 2.0])
    agent.update_actor(torch.zeros(1, 4, 3), torch.zeros(1, 4, 1))
    assert agent.policy_network.bias2[0, 0, 0] > 0


@pytest.mark.parametrize("name", VARIANT_PACKS)
def test_estimated_parameter_count_matches_the_networks(name):
    settings = VARIANT_PACKS[name][0]
    agent = start_job([settings]).agent
    networks = [agent.policy_network, getattr(agent, "critics", torch.nn.Module())]
    expected = sum(parameter.numel() for network in networks for parameter in network.parameters())
    # The estimate omits the biases of convolutions.
    assert 0 <= expected - settings.create_resource_estimator().count_parameters() <= 8


@pytest.mark.parametrize("name", ["dqn-dict", "sac-dict", "td3-dict"])
def test_policy_depends_on_each_field_and_trains_its_convolutions(name):
    job = start_job(VARIANT_PACKS[name][1:])
    agent = job.agent
    networks = [agent.policy_network, getattr(agent, "critics", agent.policy_network)]
    filters = [network.torso.torsos[0].weight0 for network in networks]
    initial_filters = copy.deepcopy(filters)
    advance_to_update(job, 4)
    assert not any(map(torch.equal, filters, initial_filters, strict=True))

    compute_output = agent.compute_q if name == "dqn-dict" else agent.select_action
    for field in ("image", "state"):
        observation = job.envs.observation.copy()
        observation[field] += 3
        assert (compute_output(observation) != compute_output(job.envs.observation)).all()


def test_dqn_solves_a_task_with_dict_observations():
    settings = VARIANT_PACKS["dqn-dict"][1].replace(
        steps=400, capacity=400, batch_size=16, epsilon_steps=300, learning_rate=3e-3
    )
    assert train_pack([settings])[0].curves["eval_return"][-1] == 1


def test_recurrent_agent_refuses_dict_observations():
    with pytest.raises(UsageError, match="FlattenObservation"):
        SHORT_R2D2.replace(env="test/DictCorridor-v0").check("cpu")
