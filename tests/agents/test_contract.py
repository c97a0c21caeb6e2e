"""The guarantees of every agent: independent runs, exact resume, and capture equal to eager."""

from functools import cache

import numpy as np
import pytest
from agent_cases import MIXED_PACKS, PIXEL_PACKS, SMALL_MODEL, VARIANT_PACKS
from support import (
    advance_to_update,
    assert_resumes_exactly,
    assert_same_result,
    run_to_completion,
    start_job,
    train_pack,
)

from replaykit.agents import get_agent, list_agents
from replaykit.agents.dreamer import TINY_MODEL, HeldOut
from replaykit.agents.rainbow import Rainbow
from replaykit.core.execution_mode import use_eager_mode
from replaykit.errors import UsageError

PACKS = (
    MIXED_PACKS
    | PIXEL_PACKS
    | VARIANT_PACKS
    | {"sac-bfloat16": [run.replace(precision="bfloat16") for run in MIXED_PACKS["sac"]]}
)
STATEFUL_ENV_PACKS = {
    "rainbow-atari": [
        Rainbow(
            env="ALE/Breakout-v5",
            steps=70,
            warmup_steps=30,
            eval_episodes=0,
            hidden=(16,),
            convolutions=((4, 5, 5), (8, 5, 5)),
            batch_size=4,
        )
    ],
    "world-model-arena": [
        TINY_MODEL.replace(
            **SMALL_MODEL,
            env="replaykit/Arena-v0",
            env_options={"ball_at": 30, "episode_steps": 16, "path_steps": 20},
            steps=70,
            warmup_steps=20,
            log_every=10,
            replay="curious",
            held_out=HeldOut(sets={"empty": {"ball_at": None}}, since=30, windows=2, context=1),
        )
    ],
}


@cache
def train_reference_pack(name):
    return train_pack(PACKS[name])


def test_every_agent_class_has_a_pack():
    preset_classes = {type(settings) for settings in list_agents().values()}
    assert {type(runs[0]) for runs in MIXED_PACKS.values()} == preset_classes


@pytest.mark.parametrize("name", [*MIXED_PACKS, *VARIANT_PACKS, "dqn-pixels"])
def test_packed_run_matches_the_same_run_alone(name):
    # Batched matrix products round differently from single ones.
    for seed, packed_result in enumerate(train_reference_pack(name)):
        assert_same_result(packed_result, train_pack([PACKS[name][seed]], [seed])[0], 1e-3)


@pytest.mark.parametrize(
    "name", [*MIXED_PACKS, *VARIANT_PACKS, "sac-bfloat16", *STATEFUL_ENV_PACKS]
)
def test_resume_is_bit_exact(name, tmp_path):
    assert_resumes_exactly((PACKS | STATEFUL_ENV_PACKS)[name], tmp_path)


@pytest.mark.parametrize(
    "name", [*MIXED_PACKS, *PIXEL_PACKS, *(name for name in VARIANT_PACKS if "custom" not in name)]
)
def test_captured_training_matches_eager_training(name):
    with use_eager_mode():
        job = start_job(PACKS[name])
        eager_results = run_to_completion(job)
    assert not job.agent.train_step.capture
    assert job.agent.updates >= 2 * getattr(job.agent.settings, "target_period", 2)
    for index, captured_result in enumerate(train_reference_pack(name)):
        assert captured_result.status == "finished"
        assert_same_result(captured_result, eager_results[index], 1e-4)


@pytest.mark.parametrize(
    ("name", "get_module", "extra_advances"),
    [
        ("dqn", lambda agent: agent.policy_network, 0),  # The NaN first appears in acting.
        ("dqn", lambda agent: agent.policy_network, 1),  # It first appears in an update.
        ("dyna", lambda agent: agent.model.networks[0], 0),
        ("dyna", lambda agent: agent.model.networks[1], 0),
        ("dyna", lambda agent: agent.model.networks[2], 0),
        ("rainbow", lambda agent: agent.policy_network, 0),
        ("sac", lambda agent: agent.policy_network, 0),
        ("sac-bfloat16", lambda agent: agent.critics, 0),
        ("td3", lambda agent: agent.policy_network, 0),
        ("td3", lambda agent: agent.critics, 0),
        ("sac-varied", lambda agent: agent.critics, 0),
        ("dqn-custom", lambda agent: agent.policy_network, 0),
        ("r2d2", lambda agent: agent.policy_network.core, 0),
        ("world-model", lambda agent: agent.model.decoder, 0),
        ("dreamer", lambda agent: agent.model.rssm, 0),
        ("plan2explore", lambda agent: agent.get_evaluation_actor(), 0),
    ],
)
def test_nan_ends_only_its_run(name, get_module, extra_advances):
    job = advance_to_update(start_job(PACKS[name]), 1)
    for _ in range(extra_advances):
        job.advance()
    next(get_module(job.agent).parameters()).data[0] = np.nan
    results = run_to_completion(job)
    assert results[0].status == "diverged"
    assert results[0].scores["total_steps"] < PACKS[name][0].steps
    for index, expected in enumerate(train_reference_pack(name)[1:], 1):
        assert_same_result(results[index], expected)


@pytest.mark.parametrize(
    ("agent", "overrides", "message"),
    [
        ("dqn", {"steps": 10**13}, "steps=.* exceeds the limit"),
        ("sac", {"batch_size": 10**7}, "batch_size=.* exceeds the limit"),
        ("dreamer", {"size.layers": 10**4}, "layers=.* exceeds the limit"),
        ("dreamer", {"batch_length": 1}, "batch_length=1: .* greater than or equal to 2"),
        ("sac", {"hidden": (60_000, 60_000)}, "parameters.* reduce hidden or critic_count"),
        ("rainbow", {"convolutions": ((10**5, 5, 5), (10**5, 5, 5))}, "reduce .* convolutions"),
        ("r2d2", {"width": 100_000}, "parameters.* reduce width"),
        ("dreamer", {"size.recurrent": 100_000}, "parameters.* reduce size"),
        ("plan2explore", {"members": 10**5, "member_hidden": 10**4}, "reduce size, members"),
    ],
)
def test_size_beyond_its_limit_is_rejected_by_name(agent, overrides, message):
    with pytest.raises(UsageError, match=message):
        get_agent(agent).replace(**overrides).check("cpu")
