"""The training loop of every agent."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from replaykit.core.jobs import Job, RunProgress, RunResult, Table
from replaykit.envs.pack import PackEnv
from replaykit.training.agent import Agent
from replaykit.training.evaluation import Evaluator
from replaykit.training.global_rng import GlobalRNG
from replaykit.training.hyperparameters import Hyperparameters
from replaykit.training.metrics_logger import MetricsLogger, to_scalar
from replaykit.training.probes import Probe, run_probe
from replaykit.training.replay_histograms import enable_histograms, get_histogram_tables
from replaykit.training.schedule import LOG, UPDATE, schedule_updates, select_operation

DEFAULT_LOG_COUNT = 20
RECENT_EPISODE_COUNT = 10


def get_log_interval(run: Hyperparameters) -> int:
    """The steps between rows of curves.csv."""
    return run.log_every or -(-run.steps // DEFAULT_LOG_COUNT)


class TrainingLoop(Job):
    """Steps each run until `scheduled_updates >= updates + 1`, then applies one batched update.

    Runs may differ in update rate, update bursts and episode limit. A run that is ahead waits for
    the others, so each has the same sequence of steps and updates as it would alone.
    """

    checkpoint_exclude = ("evaluator", "probes", "has_bursts", "has_reward_clip")

    def __init__(
        self, agent: Agent[Any], probes: Sequence[Sequence[Probe]], global_rng: GlobalRNG
    ) -> None:
        runs = agent.runs
        self.agent, self.probes = agent, probes
        enable_histograms(agent)
        envs = [[run.make_env() for _ in range(run.envs)] for run in runs]
        self.envs = PackEnv(envs, agent.make_rng("episodes"))
        self.loggers = [MetricsLogger() for _ in runs]
        self.active = np.ones(len(runs), bool)
        """False for the runs that have ended."""
        self.scheduled_updates = np.zeros(len(runs))

        self.max_steps = agent.stack_setting("steps")
        self.warmup_steps = agent.stack_setting("warmup_steps")
        self.updates_per_step = agent.stack_setting("updates_per_step")
        self.updates_in_bursts = np.array([run.replay.sampler.updates_in_bursts for run in runs])
        self.reward_clip = np.array([[run.reward_clip or np.inf] for run in runs])
        self.has_bursts = bool(self.updates_in_bursts.any())
        self.has_reward_clip = any(run.reward_clip for run in runs)
        self.log_every = np.array([get_log_interval(run) for run in runs])
        self.eval_every = np.array([run.eval_every or get_log_interval(run) for run in runs])
        self.next_eval_step = np.minimum(self.eval_every, self.max_steps)
        self.next_log_step = np.minimum(self.log_every, self.next_eval_step)
        # Assigned last so that it loads last: restoring the environments may sample from it.
        self.global_rng = global_rng

    def advance(self) -> Mapping[int, RunResult]:
        agent = self.agent
        operation, run_mask = select_operation(
            self.active, self.scheduled_updates, agent.updates, agent.steps, self.next_log_step
        )
        if operation == LOG:
            return self._log_runs(run_mask)
        if operation == UPDATE:
            self.update()
        else:
            self.act(run_mask)
        if not (self.envs.failures or np.count_nonzero(agent.diverged)):
            return {}
        aborted = self.active & agent.diverged
        for run in self.envs.failures:
            aborted[run] = self.active[run]
        return self._log_runs(aborted) if aborted.any() else {}

    def update(self) -> None:
        """Apply one gradient update to every run."""
        self.agent.updates += 1
        self.agent.update()

    def act(self, active: np.ndarray) -> None:
        """Take one step in each environment of the `active` runs, and schedule their updates."""
        agent, envs = self.agent, self.envs
        action = agent.act(envs.observation, envs.first, active)
        active = active & ~agent.diverged
        step = envs.step(action, active[:, None].repeat(envs.shape[1], axis=1))
        agent.steps += active * envs.shape[1]
        if self.has_reward_clip:
            step = step._replace(reward=step.reward.clip(-self.reward_clip, self.reward_clip))
        if envs.failures:  # A failed environment's row is filler, which must not be stored.
            active[list(envs.failures)] = False
        agent.observe(step, active)

        for episode in envs.ended_episodes:
            run, logger = episode.run, self.loggers[episode.run]
            step_count = int(agent.steps[run])
            logger.add_episode(step_count, episode)
            if logger.episodes.row_count == agent.runs[run].episodes:
                self.max_steps[run] = step_count
                self.next_eval_step[run] = self.next_log_step[run] = step_count
        if agent.extends_warmup is not None:
            np.maximum(self.warmup_steps, agent.steps * agent.extends_warmup, out=self.warmup_steps)
        can_update = agent.replay.items.size > 0
        if self.has_bursts:
            at_episode_end = envs.first.any(axis=1) | (agent.steps >= self.max_steps)
            can_update &= ~self.updates_in_bursts | at_episode_end
        schedule_updates(
            self.scheduled_updates,
            agent.steps,
            self.warmup_steps,
            self.updates_per_step,
            can_update,
        )

    @property
    def done(self) -> bool:
        return not self.active.any()

    @property
    def progress(self) -> float:
        fractions = self.agent.steps / self.max_steps
        for run, settings in enumerate(self.agent.runs):
            if settings.episodes:
                episode_fraction = self.loggers[run].episodes.row_count / settings.episodes
                fractions[run] = max(fractions[run], episode_fraction)
        return float(np.where(self.active, fractions.clip(max=1), 1).mean())

    def get_curves(self, position: int) -> Table:
        return self.loggers[position].curves.columns

    def get_run_progress(self, index: int) -> RunProgress:
        agent, returns = self.agent, self.loggers[index].episodes.columns.get("return", [])
        total_steps = None if agent.runs[index].episodes else int(self.max_steps[index])
        return RunProgress(
            int(agent.steps[index]), total_steps, returns[-RECENT_EPISODE_COUNT:], not agent.updates
        )

    @cached_property
    def evaluator(self) -> Evaluator:
        return Evaluator(self.agent, self.envs, self.global_rng)

    def _log_runs(self, run_mask: np.ndarray) -> dict[int, RunResult]:
        """Log a row for each run in `run_mask`, and return the results of those that end."""
        agent, failures = self.agent, self.envs.failures
        needs_eval = run_mask & (agent.steps >= self.next_eval_step) & ~agent.diverged
        needs_eval &= agent.settings.eval_episodes > 0
        if needs_eval.any():
            evaluation = self.evaluator.evaluate_runs(needs_eval)
            failures.update(evaluation.failures)

        results = {}
        for run in run_mask.nonzero()[0].tolist():
            step_count = int(agent.steps[run])
            metrics = {"eval_return": evaluation.returns[run]} if needs_eval[run] else {}
            if needs_eval[run] and run in evaluation.success_rates:
                metrics["success_rate"] = evaluation.success_rates[run]
            metrics["updates"] = agent.updates
            metrics |= agent.pop_metrics(run) | agent.replay.pop_metrics(run)
            for probe in self.probes[run]:
                metrics |= run_probe(probe, agent, run)
            self.loggers[run].log_metrics(step_count, metrics)
            if step_count >= self.max_steps[run] or agent.diverged[run] or run in failures:
                results[run] = self._finish_run(run)
            next_eval_step = (step_count // self.eval_every[run] + 1) * self.eval_every[run]
            next_log_step = (step_count // self.log_every[run] + 1) * self.log_every[run]
            self.next_eval_step[run] = min(next_eval_step, self.max_steps[run])
            self.next_log_step[run] = min(next_log_step, self.next_eval_step[run])
        return results

    def _finish_run(self, run: int) -> RunResult:
        agent, logger = self.agent, self.loggers[run]
        self.active[run] = False
        agent.replay.deactivate_runs(run)
        if run in self.envs.failures:
            return RunResult({}, status="failed", notes=[self.envs.failures[run]])
        scores = logger.compute_scores() | agent.compute_scores(run, logger.curves.to_arrays())
        tables = {**self.envs.get_tables(run), **agent.get_tables(run)}
        tables |= get_histogram_tables(agent, run)
        if agent.runs[run].log_episodes:
            tables["episodes"] = logger.episodes.columns
        restart_note = "an episode could not be restored from a checkpoint, so a new one began"
        return RunResult(
            {name: to_scalar(name, value) for name, value in scores.items()},
            logger.curves.columns,
            tables,
            agent.export_policy(run) | self.envs.get_wrapper_state(run),
            "diverged" if agent.diverged[run] else "finished",
            [restart_note] if run in self.envs.restarted else [],
        )
