"""A subclass of a built-in agent runs eagerly, and its changes take effect."""

import copy

import cloudpickle
import numpy as np
import pytest
import torch
from agent_cases import MIXED_PACKS, SHORT_DQN, SHORT_SAC
from support import (
    advance_to_update,
    assert_resumes_exactly,
    assert_same_result,
    run_to_completion,
    start_job,
    train_pack,
)

from replaykit.agents.dqn import DQN, DQNAgent
from replaykit.agents.sac import SACAgent
from replaykit.backend.graph_capture import CapturedFunction, is_capture_enabled
from replaykit.core.checkpoint import Stateful
from replaykit.core.rng import BatchedRNG
from replaykit.errors import UsageError
from replaykit.methods.on_policiness import LFIW
from replaykit.networks.mlp import MLP
from replaykit.networks.optimizer import Adam, TargetNetwork


def replace_agent_class(settings, agent_class):
    """`settings` as an instance of a subclass that builds `agent_class`."""

    class CustomSettings(type(settings)):
        @classmethod
        def build_agent(cls, runs, seeds, device):
            return agent_class(runs, seeds, device)

    return CustomSettings(**settings.values())


def subclass_agent(settings, capture=False):
    class CustomAgent(type(start_job([settings]).agent)):
        pass

    if capture:
        CustomAgent.capture = True
    return replace_agent_class(settings, CustomAgent)


def list_capture_flags(agent):
    """The mode of each tensor function of `agent` and its helpers."""
    helpers = [value for value in vars(agent).values() if isinstance(value, Stateful)]
    helpers.append(agent.make_evaluation_policy(agent.make_rng("test")))
    values = [value for owner in (agent, *helpers) for value in vars(owner).values()]
    return [value.capture for value in values if isinstance(value, CapturedFunction)]


@pytest.mark.parametrize("name", MIXED_PACKS)
def test_built_in_agent_is_captured_and_its_subclass_is_eager(name):
    settings = MIXED_PACKS[name][0]
    assert set(list_capture_flags(start_job([settings]).agent)) == {True}
    assert set(list_capture_flags(start_job([subclass_agent(settings)]).agent)) == {False}


@pytest.mark.parametrize("name", MIXED_PACKS)
def test_subclass_that_opts_in_to_capture_matches_the_built_in_agent(name):
    settings = MIXED_PACKS[name][0]
    actual = train_pack([subclass_agent(settings, capture=True)])[0]
    assert_same_result(actual, train_pack([settings])[0])


@pytest.mark.parametrize("base", [DQNAgent, LFIW])
def test_opt_in_to_capture_survives_pickling_by_value(base):
    class OptedIn(base):
        capture = True

    class Inheriting(OptedIn):
        pass

    data = cloudpickle.dumps([OptedIn, Inheriting])
    # Otherwise cloudpickle would return these same classes, unlike in a worker.
    cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID.clear()
    classes = cloudpickle.loads(data)
    assert classes[0] is not OptedIn
    assert [is_capture_enabled(object.__new__(cls)) for cls in classes] == [True, False]


def test_settings_subclass_keeps_the_captured_agent():
    class WideDQN(DQN):
        label: str = "wide"

    agent = start_job([WideDQN(hidden=(128,))]).agent
    assert type(agent) is DQNAgent
    assert agent.train_step.capture


def test_pack_rejects_a_stock_layer_that_its_runs_would_share():
    class LayerNormAgent(SACAgent):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.critic_norm = torch.nn.LayerNorm(2)

    settings = replace_agent_class(SHORT_SAC, LayerNormAgent)
    start_job([settings])
    with pytest.raises(UsageError, match=r"LayerNormAgent\.critic_norm\.weight has shape \[2\]"):
        start_job([settings] * 2)


def test_python_control_flow_and_numpy_conversions_run_at_every_update():
    class DelayedAgent(DQNAgent):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.count, self.squares, self.total = 0, [], torch.zeros(())

        def _train_step(self, batch):
            self.count += 1
            count = torch.from_numpy(np.array(self.count, np.float32))
            self.squares.append(count.square().tolist())
            self.total += count
            if self.count % 2 == 0:
                return super()._train_step(batch)
            return {"td_error": self.compute_losses(batch)[1]}

    agent = advance_to_update(start_job([replace_agent_class(SHORT_DQN, DelayedAgent)]), 4).agent
    assert agent.squares == [1, 4, 9, 16]
    assert agent.total == 1 + 2 + 3 + 4
    assert agent.optimizer.steps == 2


class TorchAdamAgent(SACAgent):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        learning_rate = self.settings.learning_rate
        self.actor_optimizer = torch.optim.Adam(self.actor_optimizer.parameters, learning_rate)
        self.critic_optimizer = torch.optim.Adam(self.critics.parameters(), learning_rate)


def test_torch_optim_matches_the_built_in_adam_and_resumes_exactly(tmp_path):
    runs = [replace_agent_class(SHORT_SAC, TorchAdamAgent)] * 2
    assert_same_result(train_pack(runs)[1], train_pack([SHORT_SAC] * 2)[1], 1e-4)
    assert_resumes_exactly(runs, tmp_path)


class CriticResetAgent(SACAgent):
    """Before update 10, replaces the critics with ones that predict about 50."""

    def update(self):
        if self.updates == 10:
            self.critics = MLP(BatchedRNG([7, 8], "reset"), self.settings.get_layer_sizes()[1])
            self.critics.bias2.data.fill_(50)
            self.target = TargetNetwork(self.critics)
            self.critic_optimizer = Adam(self.critics.parameters(), self.settings.learning_rate)
        super().update()


def test_replaced_critics_are_trained_and_resume_exactly(tmp_path):
    runs = [replace_agent_class(SHORT_SAC, CriticResetAgent)]
    job = start_job(runs)
    result = run_to_completion(job)[0]
    assert result.curves["q"][-1] == pytest.approx(50, abs=2)
    assert job.agent.critic_optimizer.steps == 60 - 9
    assert_resumes_exactly(runs, tmp_path)


def start_agent_job(name, is_subclass, **overrides):
    settings = MIXED_PACKS[name][0].replace(**overrides)
    return advance_to_update(start_job([subclass_agent(settings) if is_subclass else settings]), 3)


def replace_dreamer_actor(agent):
    actor_critic = agent.actor_critics[""]
    actor_critic.actor = copy.deepcopy(actor_critic.actor)
    return actor_critic.actor.network[-1].bias.view(-1)


def make_network_replacer(path):
    def replace_network(agent):
        agent.policy_network = copy.deepcopy(agent.policy_network)
        return agent.policy_network.get_parameter(path).view(-1)

    return replace_network


GREEDY = {"epsilon": 0, "eval_epsilon": 0}


@pytest.mark.parametrize("is_subclass", [True, False])
@pytest.mark.parametrize(
    ("name", "overrides", "replace_network", "bias_indices"),
    [
        ("dqn", GREEDY | {"epsilon_steps": 0}, make_network_replacer("head.bias1"), (0, 1)),
        ("rainbow", GREEDY, make_network_replacer("advantage.2.bias"), (10, 21)),  # The top atoms.
        ("r2d2", GREEDY, make_network_replacer("heads.bias"), (1, 2)),
        ("dreamer", {}, replace_dreamer_actor, (0, 1)),
    ],
)
def test_acting_uses_a_replaced_network(
    name, overrides, replace_network, bias_indices, is_subclass
):
    job = start_agent_job(name, is_subclass, **overrides)
    agent, inputs = job.agent, (job.envs.observation, job.envs.first)
    evaluation_policy = agent.make_evaluation_policy(agent.make_rng("test"))
    evaluation_policy(*inputs)
    for action, bias_index in enumerate(bias_indices):
        bias = replace_network(agent).detach()
        bias.zero_()[bias_index] = 100
        assert set(agent.act(*inputs, job.active).flat) == {action}
        assert set(evaluation_policy(*inputs).flat) == {action}


@pytest.mark.parametrize("is_subclass", [True, False])
def test_target_network_follows_a_replaced_head(is_subclass):
    job = start_agent_job("dqn", is_subclass, target_period=4)
    network = job.agent.policy_network
    network.head = MLP(BatchedRNG([7], "reset"), job.agent.settings.get_layer_sizes())
    job.agent.optimizer = Adam(network.parameters(), 1e-3)
    advance_to_update(job, 4)
    assert job.agent.optimizer.steps == 1
    assert torch.equal(job.agent.target.network.head.weight0, network.head.weight0)


@pytest.mark.parametrize("is_subclass", [True, False])
@pytest.mark.parametrize(
    ("name", "get_optimizer"),
    [
        ("sac", lambda agent: agent.critic_optimizer),
        ("dyna", lambda agent: agent.model.optimizer),
        ("dreamer", lambda agent: agent.actor_critics[""].optimizers[1]),
    ],
)
def test_zero_learning_rate_freezes_the_parameters(name, get_optimizer, is_subclass):
    job = start_agent_job(name, is_subclass)
    optimizer = get_optimizer(job.agent)
    expected = copy.deepcopy(optimizer.parameters)
    optimizer.learning_rate = 0.0
    advance_to_update(job, 6)
    assert optimizer.steps == 6
    torch.testing.assert_close(optimizer.parameters, expected, rtol=0, atol=0)
