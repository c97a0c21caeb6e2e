"""Replay methods with SAC and DQN, in packs."""

import numpy as np
import pytest
from support import (
    assert_pack_matches_alone,
    assert_resumes_exactly,
    assert_same_result,
    run_to_completion,
    start_job,
    train_pack,
)

from replaykit.agents.dqn import DQN
from replaykit.agents.sac import SAC
from replaykit.agents.td3 import TD3
from replaykit.backend.tensors import TensorBatch
from replaykit.envs.reward_noise import RewardNoise
from replaykit.errors import UsageError
from replaykit.methods import method_named

COMPONENT_OVERRIDES = {"hidden": (8,), "recent": 20, "memory": 2, "fewest": 5, "sort_every": 7}
AGENT_OVERRIDES = {"steps": 70, "warmup_steps": 20, "capacity": 50, "batch_size": 8, "hidden": (8,)}
AGENT_OVERRIDES |= {"env_options": {"max_episode_steps": 12}, "eval_episodes": 1, "log_every": 70}
AGENTS = {
    "sac": SAC(**AGENT_OVERRIDES, precision="float32"),
    "td3": TD3(**AGENT_OVERRIDES, precision="float32"),
    "dqn": DQN(**AGENT_OVERRIDES, target_period=10),
}
METHOD_NAMES = [
    *("raer", "raer-dagger", "lfiw", "discor", "remern", "remert-adaptive", "aer", "sem"),
    *("rank-per", "ere", "cer", "lap", "pal", "relo"),
    *("truncated-geometric", "swd", "reaper", "rr-c"),
]


def create_small_method(name):
    def shrink_component(component):
        return component and component.replace(
            **{
                name: value
                for name, value in COMPONENT_OVERRIDES.items()
                if name in component.fields
            }
        )

    method = method_named(name)
    return method.replace(
        sampler=shrink_component(method.sampler),
        weights=tuple(map(shrink_component, method.weights)),
    )


def create_runs(agent, names=METHOD_NAMES):
    return [AGENTS[agent].replace(replay=create_small_method(name)) for name in names]


@pytest.mark.parametrize("agent", AGENTS)
def test_every_method_changes_training(agent):
    names = [*METHOD_NAMES, "lfiw-ratio", "remert", "remert-linear", "uniform"]
    results = train_pack(create_runs(agent, names), [0] * len(names))
    results += train_pack(create_runs(agent, ["laber"]), [0])
    assert {result.status for result in results} == {"finished"}
    assert len({result.curves["abs_td_error"][-1] for result in results}) == len(results)


@pytest.mark.parametrize("agent", AGENTS)
def test_packed_methods_match_single_runs(agent):
    assert_pack_matches_alone(create_runs(agent))


@pytest.mark.parametrize("names", [METHOD_NAMES, ["laber"]])
def test_methods_resume_exactly(names, tmp_path):
    noisy = [run.replace(wrappers=(RewardNoise(scale=1),)) for run in create_runs("sac", names)]
    assert_resumes_exactly(noisy, tmp_path)


def test_nan_in_one_run_does_not_affect_shared_networks_or_trees():
    runs = create_runs("sac", ["remern", "rank-per", "relo"] * 2)
    job = start_job(runs)
    while job.agent.updates < 20:
        job.advance()
    next(job.agent.critics.parameters()).data[:6] = np.nan
    results, expected = run_to_completion(job), train_pack(runs)
    for position in range(3):
        assert results[position].status == "diverged"
        assert_same_result(results[3 + position], expected[3 + position])


def test_runs_with_different_learning_rates_get_separate_optimizers():
    (run,) = create_runs("sac", ["lfiw"])
    agent = start_job([run, run.replace(**{"replay.weights.0.learning_rate": 0.1})]).agent
    assert [bound.component.optimizer.learning_rate for bound in agent.replay.weights] == [
        3e-4,
        0.1,
    ]


def test_dqn_reports_target_error_and_greedy_action():
    job = start_job(create_runs("dqn", ["relo", "discor"]))
    while not job.agent.updates:
        job.advance()
    agent = job.agent
    for network, values in ((agent.policy_network, [2, 7]), (agent.target.network, [5, 1])):
        *_, weight, bias = network.parameters()
        weight.data.zero_()
        bias.data[:] = bias.new_tensor(values)
    batch = agent.replay.sample(8)
    tensors = TensorBatch(batch, agent.device)
    reported = agent.compute_reports(tensors, agent.compute_losses(tensors)[1].detach())
    td_target = batch.reward + 5 * batch.discount
    assert reported["critic_errors"][..., 0] == pytest.approx(
        td_target - np.where(batch.action, 7, 2)
    )
    expected = td_target - np.where(batch.action, 1, 5)
    assert reported["target_errors"][..., 0] == pytest.approx(expected, abs=1e-5)
    assert (reported["next_action"] == 1).all()


def test_methods_support_several_environments(tmp_path):
    """CartPole's episodes end at different steps in each environment."""
    names = [
        "raer",
        "raer-dagger",
        "sem",
        "truncated-geometric",
        "swd",
        "reaper",
        "rr-c",
        "uniform",
    ]
    overrides = {"envs": 3, "steps": 150, "log_every": 150, "updates_per_step": 0.25}
    overrides |= {"env_options": {"max_episode_steps": 16}, "capacity": 80, "n_step": 2}
    runs = [run.replace(**overrides) for run in create_runs("dqn", names)]
    runs[0] = runs[0].replace(**{"replay.weights.0.episode_steps": 10})
    results = train_pack(runs, [0] * len(runs))
    assert len({result.curves["abs_td_error"][-1] for result in results}) == len(runs)
    assert_pack_matches_alone(runs)
    assert_resumes_exactly(runs, tmp_path)


def test_method_is_refused_if_agent_does_not_supply_its_needs(monkeypatch):
    monkeypatch.setattr(DQN, "supplies", {"td_error"})
    with pytest.raises(UsageError, match="DisCor needs critic_errors and next_action, which DQN"):
        DQN(replay="discor").check("cpu")


def test_reward_noise_applies_to_training_only():
    def collect_rewards(settings, evaluation):
        env = settings.make_env(evaluation=evaluation)
        env.reset(seed=0)
        return np.array([env.step(np.zeros(1))[1] for _ in range(200)])

    clean, noisy = collect_rewards(SAC(), False), SAC(wrappers=(RewardNoise(scale=3),))
    assert (collect_rewards(noisy, False) - clean).std() == pytest.approx(3, rel=0.15)
    assert (collect_rewards(noisy, True) == clean).all()
