import numpy as np
import pytest
import torch
from support import run_to_completion, start_job

from replaykit.agents.dqn import DQN
from replaykit.core.registry import DATA_ROOT, load_file
from replaykit.core.rng import BatchedRNG
from replaykit.errors import UsageError
from replaykit.networks.inputs import normalize_observation
from replaykit.networks.torso import NATURE_CONVOLUTIONS, Conv, Torso


@pytest.mark.parametrize("shape", [(2, 3, 4, 6, 5), (1, 2, 3, 1, 7, 4)])
def test_uint8_images_are_normalized_with_channels_last(shape):
    images = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    actual = normalize_observation(torch.from_numpy(images)).numpy()
    np.testing.assert_array_equal(actual, images / np.float32(255), strict=True)
    assert np.moveaxis(actual, -3, -1).flags.c_contiguous


@pytest.mark.parametrize(
    ("shape", "convolutions"),
    [((4, 84, 60), NATURE_CONVOLUTIONS), ((3, 31, 17), (Conv(5, 3, 1), Conv(7, 2, 3)))],
)
@pytest.mark.parametrize("changed_fraction", [1, 0.001, 0])
def test_convolutions_and_gradients_match_torch_for_each_run(shape, convolutions, changed_fraction):
    """Several chunks of patches, overlapping patches, pixels that no patch covers, and patches
    that repeat a background."""
    torso = Torso(BatchedRNG([0, 1], "weights"), shape, convolutions)
    images, samples = torch.rand(2, 2, 7, *shape, generator=torch.manual_seed(0))
    images = images.where(samples < changed_fraction, images[:, :1]).requires_grad_()
    actual, outputs = torso(images), []
    assert actual.shape == (2, 7, torso.features)
    for run, x in enumerate(images):
        for (weight, bias), conv in zip(torso.layers, convolutions, strict=True):
            x = torch.conv2d(x, weight[run].movedim(3, 1), bias[run], conv.stride).relu()
        outputs.append(x.movedim(1, 3).flatten(1))
    expected = torch.stack(outputs)
    torch.testing.assert_close(actual, expected)
    inputs = [images, *torso.parameters()]
    gradients = (torch.autograd.grad(y.square().sum(), inputs) for y in (actual, expected))
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("convolutions", "cause"), [([(8, 90, 1)], "too small"), ([(8, 4, 0)], "convolutions")]
)
def test_impossible_convolutions_are_refused(convolutions, cause):
    with pytest.raises(UsageError, match=cause):
        DQN(env="ALE/Pong-v5", convolutions=convolutions).check("cpu")


@pytest.mark.parametrize(
    ("size", "parameters"),
    [("small", 44_254), ("medium", 172_458), ("large", 680_770), ("extra-large", 2_705_010)],
)
def test_the_triad_paper_scale_trains_each_network_on_pixels(size, parameters):
    axes = {"task": "Seaquest", "size": size, "method": "double Q", "priority": "P 1"}
    short_run = {"n_step": 3, "steps": 300, "warmup_steps": 240, "log_every": 150}
    study = load_file(DATA_ROOT / "studies" / "triad.py").STUDY
    (experiment,) = study.select_experiments("paper", "triad-2", axes | short_run, [0])
    (run,) = experiment.create_runs()
    job = start_job([run.settings])
    weights = list(job.agent.policy_network.parameters())
    before = [weight.clone() for weight in weights]
    assert sum(weight.numel() for weight in weights) == parameters
    result = run_to_completion(job)[0]
    assert (result.status, result.scores["total_steps"]) == ("finished", 300)
    assert job.agent.updates == 15
    assert not any(torch.equal(a, b) for a, b in zip(before, weights, strict=True))
    assert job.agent.replay.store.frames.shape[2:] == (84 * 84,)
