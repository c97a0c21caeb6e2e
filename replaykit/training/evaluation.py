"""Evaluation: complete episodes in separate environments, without learning."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from replaykit.core.rng import BatchedRNG, Seed
from replaykit.envs.pack import PackEnv
from replaykit.envs.wrappers import load_wrapper_state
from replaykit.training.agent import Agent, Observer
from replaykit.training.global_rng import GlobalRNG

MAX_PARALLEL_ENVS = 16
"""Per run. Parallel episodes share each network call, and the limit bounds their memory."""


class Evaluation(NamedTuple):
    returns: np.ndarray
    """The mean return [runs]."""
    success_rates: dict[int, float]
    """Run index -> the fraction of successful episodes, if its environment gave `is_success`."""
    failures: dict[int, str]
    """Run index -> the error that its environment raised."""


class Evaluator:
    """An evaluation depends only on the run's policy, wrapper state, seed and step.

    It therefore needs no checkpoint.
    """

    def __init__(self, agent: Agent[Any], training_envs: PackEnv, global_rng: GlobalRNG) -> None:
        self.agent, self.training_envs, self.global_rng = agent, training_envs, global_rng
        episode_count = agent.settings.eval_episodes
        round_count = -(-episode_count // MAX_PARALLEL_ENVS)
        env_count = -(-episode_count // round_count)
        # A fixed count per environment: taking the first to finish would favor short episodes.
        self.episodes_per_env = np.bincount(np.arange(episode_count) % env_count)
        self.envs = [
            [run.make_env(evaluation=True) for _ in range(env_count)] for run in agent.runs
        ]

    def evaluate_runs(self, run_mask: np.ndarray) -> Evaluation:
        """Evaluate the runs where `run_mask` is true."""
        for run, envs in enumerate(self.envs):
            if state := self.training_envs.get_wrapper_state(run):
                for env in envs:
                    load_wrapper_state(env, state)
        seeds = [
            tuple(np.append(seed, step).tolist())
            for seed, step in zip(self.agent.seeds, self.agent.steps, strict=True)
        ]
        with self.global_rng.fork(seeds):
            return self._run_episodes(run_mask, seeds)

    def _run_episodes(self, run_mask: np.ndarray, seeds: Sequence[Seed]) -> Evaluation:
        envs = PackEnv(self.envs, BatchedRNG(seeds, "evaluation episodes"))
        policy = self.agent.make_evaluation_policy(BatchedRNG(seeds, "evaluation actions"))
        observer = policy if isinstance(policy, Observer) else None
        remaining_episodes = np.outer(run_mask, self.episodes_per_env)
        total_reward = np.zeros(len(run_mask))
        success_counts: dict[int, float] = {}
        episode_lengths = np.zeros(remaining_episodes.shape, np.int64)
        while (active := remaining_episodes > 0).any():
            step = envs.step(policy(envs.observation, envs.first), active)
            if observer:
                observer.observe(step)
            total_reward += envs.scores.reshape(envs.shape).sum(axis=1)
            for run, _, _, stats in envs.ended_episodes:
                if "is_success" in stats:
                    success_counts[run] = success_counts.get(run, 0) + stats["is_success"]
            episode_lengths += active
            truncated = (episode_lengths >= self.agent.settings.max_eval_steps) & ~step.last
            envs.restart(truncated)
            remaining_episodes -= step.last | truncated
            episode_lengths[step.last | truncated] = 0
            remaining_episodes[list(envs.failures)] = 0
        episode_count = int(self.episodes_per_env.sum())
        success_rates = {run: count / episode_count for run, count in success_counts.items()}
        return Evaluation(total_reward / episode_count, success_rates, envs.failures)
