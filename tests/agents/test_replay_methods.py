"""Every agent with every named replay method that it supports, on each execution backend."""

import subprocess
import sys
from collections import defaultdict
from functools import cache

import cloudpickle
import numpy as np
import pytest
import torch
from fake_cuda_graph import install_fake_cuda
from support import advance_to_update, assert_same_result, run_to_completion, start_job
from torch.fx.experimental import _config as fx_config

from replaykit import UsageError
from replaykit.agents import get_agent
from replaykit.agents.dreamer import Size
from replaykit.backend import matmul
from replaykit.backend.cuda_graphs import CudaGraphRecorder
from replaykit.backend.graph_capture import RECORDERS
from replaykit.core.checkpoint import save_state
from replaykit.core.execution_mode import use_eager_mode
from replaykit.methods import list_methods

COMMON = {"steps": 44, "warmup_steps": 24, "batch_size": 4, "capacity": 16, "log_every": 11}
WORLD_MODEL = {
    "size": Size(recurrent=8, variables=2, classes=3, width=8, layers=1, depth=2, bins=11),
    "batch_length": 4,
    "release_every": 4,
}
AGENT_OVERRIDES = {
    "dqn": {"hidden": [8], "target_period": 6},
    "dyna": {"target_period": 6},
    "rainbow": {"env": "CartPole-v1", "hidden": [8], "n_step": 3, "target_period": 6},
    "sac": {"env": "Hopper-v5", "hidden": [8]},
    "td3": {"env": "Hopper-v5", "hidden": [8]},
    "r2d2": {
        "envs": 2,
        "width": 8,
        "sequence_length": 4,
        "burn_in": 2,
        "updates_per_step": 0.5,
        "target_period": 4,
    },
    "world-model": WORLD_MODEL,
    "dreamer": {"env": "Pendulum-v1", "horizon": 2, **WORLD_MODEL},
    "plan2explore": {"env": "CartPole-v1", "horizon": 2, "member_hidden": [8], **WORLD_MODEL},
}

# The methods, grouped by what they need from the agent.
UNCONDITIONAL = {"uniform", "cer", "ere", "aer", "curious-count", "sem"}
UNCONDITIONAL |= {"truncated-geometric", "swd", "rr-c"}
TD_ERROR = {"per", "rank-per"}
LOSS = {"curious", "curious-adversarial"}
STEP_TD_ERROR = {"curious-td"}
CRITIC_ERRORS = {"lap", "pal", "laber", "relo", "discor"}
TRANSITIONS = {
    "lfiw",
    "lfiw-ratio",
    "raer",
    "raer-dagger",
    "reaper",
    "remert",
    "remert-adaptive",
    "remert-linear",
}
DYNA_METHODS = UNCONDITIONAL | TD_ERROR | LOSS | CRITIC_ERRORS
DREAMER_METHODS = UNCONDITIONAL | TD_ERROR | LOSS | STEP_TD_ERROR
SUPPORTED_METHODS = {
    "dqn": DYNA_METHODS | TRANSITIONS | {"remern"},
    "sac": DYNA_METHODS | TRANSITIONS | {"remern"},
    "td3": DYNA_METHODS | TRANSITIONS | {"remern"},
    "dyna": DYNA_METHODS,
    "rainbow": UNCONDITIONAL | TD_ERROR | TRANSITIONS,
    "r2d2": UNCONDITIONAL | TD_ERROR,
    "world-model": UNCONDITIONAL | LOSS,
    "dreamer": DREAMER_METHODS,
    "plan2explore": DREAMER_METHODS,
}

RESUME_SCRIPT = """
import sys, cloudpickle, pathlib
from replaykit.core.checkpoint import load_state

directory = pathlib.Path(sys.argv[1])
pack_results = []
for index, runs in enumerate(cloudpickle.loads((directory / "packs").read_bytes())):
    job, results = runs[0].start(runs, range(len(runs))), {}
    load_state(job, directory / f"{index}.npz")
    while not job.done:
        results |= job.advance()
    pack_results.append(results)
(directory / "results").write_bytes(cloudpickle.dumps(pack_results))
"""


def create_run(agent, method):
    overrides = COMMON | AGENT_OVERRIDES[agent]
    return get_agent(agent).replace(**overrides, eval_episodes=0, replay=method)


@cache
def create_packs(agent):
    packs = defaultdict(list)
    for method in sorted(SUPPORTED_METHODS[agent]):
        run = create_run(agent, method)
        packs[run.get_pack_key()].append(run)
    return list(packs.values())


@pytest.mark.parametrize("agent", AGENT_OVERRIDES)
def test_agent_accepts_exactly_the_supported_methods(agent):
    for method in SUPPORTED_METHODS[agent]:
        create_run(agent, method).check("cpu")
    # Hindsight replay needs a goal environment, and has its own tests.
    for method in list_methods().keys() - SUPPORTED_METHODS[agent] - {"her"}:
        with pytest.raises(UsageError, match="does not supply"):
            create_run(agent, method).check("cpu")


def test_resume_in_a_new_process_is_bit_exact(tmp_path):
    packs, uninterrupted = [runs for agent in AGENT_OVERRIDES for runs in create_packs(agent)], []
    for index, runs in enumerate(packs):
        job = advance_to_update(start_job(runs), 3)
        save_state(job, tmp_path / f"{index}.npz")
        uninterrupted.append(run_to_completion(job))
    (tmp_path / "packs").write_bytes(cloudpickle.dumps(packs))
    subprocess.run([sys.executable, "-c", RESUME_SCRIPT, tmp_path], check=True)

    resumed = cloudpickle.loads((tmp_path / "results").read_bytes())
    for runs, expected, actual in zip(packs, uninterrupted, resumed, strict=True):
        for index, run in enumerate(runs):
            assert expected[index].status == "finished", run
            assert np.isfinite(expected[index].curves["replay_age"][-1]), run
            assert_same_result(actual[index], expected[index])


def assert_capture_matches_eager(agent, device):
    for runs in create_packs(agent):
        job = runs[0].start(runs, range(len(runs)), device)
        assert job.agent.train_step.capture
        captured = run_to_completion(job)
        with use_eager_mode():
            eager = run_to_completion(runs[0].start(runs, range(len(runs)), device))
        for index, expected in eager.items():
            actual = captured[index]
            assert expected.status == "finished"
            assert actual.scores == pytest.approx(expected.scores, rel=1e-4, nan_ok=True)
            for name, values in expected.curves.items():
                np.testing.assert_allclose(actual.curves[name], values, 1e-4, 1e-6)
            for name, weights in expected.policy.items():
                np.testing.assert_allclose(actual.policy[name], weights, 1e-4, 1e-6)


@pytest.mark.parametrize("agent", AGENT_OVERRIDES)
def test_cpu_tape_matches_eager(agent):
    assert_capture_matches_eager(agent, "cpu")


@pytest.mark.parametrize("agent", AGENT_OVERRIDES)
def test_fake_cuda_graphs_match_eager(agent, monkeypatch):
    install_fake_cuda(monkeypatch)
    monkeypatch.setitem(RECORDERS, "cpu", CudaGraphRecorder)
    monkeypatch.setattr(matmul, "USE_CPU_KERNELS", False)  # A GPU uses torch's matrix products.
    assert_capture_matches_eager(agent, "cpu")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("agent", AGENT_OVERRIDES)
def test_cuda_graphs_match_eager(agent):
    assert_capture_matches_eager(agent, "cuda")


@pytest.mark.parametrize("agent", AGENT_OVERRIDES)
@fx_config.patch(meta_nonzero_assume_all_nonzero=True)
def test_every_tensor_is_on_the_requested_device(agent, monkeypatch):
    """torch's meta device replaces a GPU: it stores no values, but rejects mixed devices."""

    def fake_numpy(tensor, force=False):
        assert force or tensor.is_cpu
        return real_numpy(torch.zeros(tensor.shape, dtype=tensor.dtype))

    # Preserve each parameter's identity, as a move to a GPU does.
    monkeypatch.setattr(torch.__future__, "_swap_module_params_on_conversion", True)
    real_numpy = torch.Tensor.numpy
    monkeypatch.setattr(torch.Tensor, "numpy", fake_numpy)
    monkeypatch.setattr(torch.Tensor, "__float__", lambda _: 0.0)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda _: True)
    for runs in create_packs(agent):
        with use_eager_mode():
            job = advance_to_update(runs[0].start(runs, range(len(runs)), "meta"), 2)
        assert all(parameter.is_meta for parameter in job.agent.policy_network.parameters())
