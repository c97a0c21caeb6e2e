"""A user's torch module as the setting `network`, `critic_network` or `torso`."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from agent_cases import SHORT_DQN, SHORT_RAINBOW, SHORT_SAC, ResidualNetwork
from support import (
    advance_to_update,
    assert_resumes_exactly,
    assert_same_result,
    run_cli,
    start_job,
    train_pack,
)
from torch import nn

import replaykit
from replaykit.api.status import open_store
from replaykit.errors import UsageError
from replaykit.networks.stacked_module import StackedModule


class UnusualNetwork(nn.Module):
    """Tied, frozen, unused and lazy parameters, and a buffer that is reassigned."""

    def __init__(self, input_size, output_size):
        super().__init__()
        self.first, self.second, self.unused = nn.LazyLinear(4), nn.Linear(4, 4), nn.Linear(1, 1)
        self.third, self.output = nn.Linear(4, 4), nn.Linear(4, output_size)
        self.third.weight = self.second.weight
        self.third.bias.requires_grad_(False)
        self.register_buffer("call_count", torch.zeros(()))

    def forward(self, x):
        if self.training:
            self.call_count = self.call_count + 1
        return self.output(self.third(self.second(self.first(x)).tanh()))


def create_dropout_network(input_size, output_size):
    return nn.Sequential(nn.Linear(input_size, 8), nn.Dropout(0.5), nn.Linear(8, output_size))


def test_stacked_module_matches_its_members_in_outputs_gradients_and_buffers():
    modules, x = [ResidualNetwork(3, 2) for _ in range(2)], torch.randn(2, 5, 3)
    stacked = StackedModule(modules)
    actual = stacked(x)
    expected = torch.stack([module(row) for module, row in zip(modules, x, strict=True)])
    torch.testing.assert_close(actual, expected)
    (actual.square().sum() + expected.square().sum()).backward()
    for run, module in enumerate(modules):
        state = {name: tensor[run] for name, tensor in stacked.module.state_dict().items()}
        torch.testing.assert_close(state, dict(module.state_dict()))
        gradients = [parameter.grad[run] for parameter in stacked.parameters()]
        torch.testing.assert_close(gradients, [parameter.grad for parameter in module.parameters()])


def test_each_run_and_critic_has_weights_from_its_own_seed():
    settings = SHORT_SAC.replace(network=ResidualNetwork)
    agent, alone = start_job([settings] * 2, [3, 4]).agent, start_job([settings], [4]).agent
    for name in ("module.output.weight", "module.projection"):
        packed = agent.critics.state_dict()[name]
        assert len(packed.flatten(1).unique(dim=0)) == 4
        assert torch.equal(packed[2:], alone.critics.state_dict()[name])
    assert settings.get_max_pack_size() > 1


def test_unusual_parameters_train_and_the_target_follows_the_buffers():
    job = start_job([SHORT_DQN.replace(network=UnusualNetwork)] * 2)
    module = job.agent.policy_network.head.module
    frozen_bias, tied_weight = module.third.bias.clone(), module.third.weight.clone()
    advance_to_update(job, 20)
    assert torch.equal(module.third.bias, frozen_bias)
    assert module.third.weight is module.second.weight
    assert not torch.equal(module.third.weight, tied_weight)
    assert job.agent.target.network.head.module.call_count.tolist() == [20, 20]


def test_network_with_dropout_trains_alone_reproducibly(tmp_path):
    settings = SHORT_SAC.replace(critic_network=create_dropout_network, steps=80)
    assert settings.get_max_pack_size() == 1
    assert_same_result(train_pack([settings])[0], train_pack([settings])[0])
    assert_resumes_exactly([settings], tmp_path)


class UnregisteredProjection(nn.Linear):
    def __init__(self, input_size, output_size):
        super().__init__(input_size, output_size)
        self.scale = torch.randn(input_size)

    def forward(self, x):
        return super().forward(x * self.scale)


GLOBAL_LAYER, GLOBAL_MATRIX, GLOBAL_SCALE = nn.Linear(4, 2), torch.randn(4, 4), torch.ones(1, 4)


class PreprocessedLinear(nn.Linear):
    def __init__(self, input_size, output_size, preprocess):
        super().__init__(input_size, output_size)
        self.preprocess = preprocess

    def forward(self, x):
        return super().forward(self.preprocess(x))


def create_factory(preprocess):
    return lambda inputs, outputs: PreprocessedLinear(inputs, outputs, preprocess)


def test_module_may_use_a_global_constant_vector():
    settings = SHORT_DQN.replace(network=create_factory(lambda x: x * GLOBAL_SCALE))
    assert settings.get_max_pack_size() > 1
    settings.check("cpu")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"network": lambda inputs, outputs: nn.Sequential(GLOBAL_LAYER)}, "at import time"),
        ({"network": lambda inputs, outputs: deepcopy(GLOBAL_LAYER)}, "at import time"),
        ({"network": create_factory(lambda x: x @ GLOBAL_MATRIX.T)}, r"\[4, 4\] that were created"),
        ({"network": create_factory(lambda x: GLOBAL_LAYER(x).repeat(1, 2))}, "at import time"),
        ({"network": nn.Linear(4, 2)}, "an instance of Linear"),
        ({"network": nn.Bilinear}, r"Bilinear\(4, 2\) failed .* TypeError"),
        ({"network": lambda inputs, outputs: None}, "expected a torch.nn.Module"),
        ({"network": lambda inputs, outputs: nn.Linear(inputs, 5)}, r"float32 \[batch, 2\]"),
        ({"network": lambda inputs, outputs: nn.AdaptiveAvgPool1d(2)}, "no trainable parameter"),
        ({"network": UnregisteredProjection}, "register_buffer"),
        ({"torso": lambda shape: nn.Unflatten(1, (2, 2))}, r"float32 \[batch, features\]"),
        ({"network": ResidualNetwork, "layer_norm": True}, "built-in layers"),
        ({"network": ResidualNetwork, "activation": "elu"}, "built-in layers"),
    ],
)
def test_unusable_module_is_refused_before_training(overrides, message):
    with pytest.raises(UsageError, match=message):
        SHORT_DQN.replace(**overrides).check("cpu")


def test_rainbow_takes_a_torso_but_no_network():
    settings = SHORT_RAINBOW.replace(torso=lambda shape: nn.Linear(shape[0], 6), steps=45)
    assert train_pack([settings] * 2)[1].policy["torso.module.weight"].shape == (1, 6, 4)
    with pytest.raises(UsageError, match="noisy dueling layers"):
        settings.replace(network=ResidualNetwork).check("cpu")


STUDY_FILE = """
from functools import partial
from torch import nn
from replaykit import Experiment, Study
from replaykit.agents.td3 import TD3

class TanhNetwork(nn.Sequential):
    def __init__(self, input_size, output_size, width):
        super().__init__(nn.Linear(input_size, width), nn.Tanh(), nn.Linear(width, output_size))

AGENT = TD3(steps=30, warmup_steps=20, eval_episodes=0, network=partial(TanhNetwork, width=5))
STUDY = Study("custom", Experiment(AGENT, {"custom": {}}, seeds=range(2)))
"""


def test_study_file_trains_a_module_whose_policy_loads(tmp_path):
    (tmp_path / "custom.py").write_text(STUDY_FILE)
    run_cli("run", "custom.py", "--workers", "1", cwd=tmp_path)
    exec(STUDY_FILE, {})  # Defines the class in this process.
    run_ids = open_store(tmp_path).list_run_ids()
    actions = [replaykit.load_policy(run_id, tmp_path)(np.ones(3)) for run_id in run_ids]
    assert len(np.unique(actions)) == 2
