"""Hindsight experience replay (Andrychowicz et al., 2017)."""

from collections.abc import Set
from typing import ClassVar, Literal

import numpy as np

from replaykit.core.settings import Count
from replaykit.envs.goals import ACHIEVED, DESIRED, GoalTask
from replaykit.errors import UsageError
from replaykit.replay.append_kernel import TERMINAL
from replaykit.replay.batch import Batch, Need
from replaykit.replay.components import ReplayMethod, Transform
from replaykit.replay.layout import Layout
from replaykit.replay.task import TaskSpec
from replaykit.replay.view import ReplayView
from replaykit.replay.windows import Transitions

VALIDATION_INTERVAL = 100
"""Batches between comparisons of stored rewards with `compute_reward`."""
MAX_MISMATCH_FRACTION = 0.05
"""Goals are rounded when stored, which can move one across the reward's threshold."""


class Hindsight(Transform):
    """Replaces the goal of ⌊B k / (k + 1)⌋ random items with one that their episode achieved.

    For step t, the goal g is the one achieved after a step j >= t. Each of the item's n steps is
    then evaluated for g, until one terminates:

        r_i = compute_reward(goal achieved after step t + i, g)
        d_i = compute_terminated(goal achieved after step t + i, g)

    A stored termination remains unless `compute_terminated` attributes it to the original goal.
    """

    needs: ClassVar[Set[Need]] = {"transitions"}
    reads_episodes = True
    checkpoint_exclude = ("goal_task",)

    k: Count = 4
    """Relabeled items per item that keeps its goal."""
    strategy: Literal["future", "final"] = "future"
    """j is uniform over the episode's stored steps from t on, or is the last of them."""

    def check_task(self, task: TaskSpec, layout: Layout) -> None:
        """Raise a UsageError if the environment is unsupported. `make_env` gives a new one."""
        assert task.make_env
        with task.make_env() as env:
            GoalTask(env).validate_rewards()

    def start(self, replay: ReplayView) -> None:
        if replay.task.make_env is None:
            raise UsageError(
                "Hindsight needs the environment's compute_reward: create the buffer with "
                "ReplayBuffer.from_env"
            )
        if not isinstance(replay.windows, Transitions):
            raise UsageError(f"Hindsight relabels transitions, not {replay.windows}")
        self.goal_task = GoalTask(replay.task.make_env())
        self.batch_count = 0

    def transform(self, replay: ReplayView, batch: Batch) -> Batch:
        task, windows, envs = self.goal_task, replay.windows, replay.envs
        assert isinstance(windows, Transitions)
        if self.batch_count % VALIDATION_INTERVAL == 0:
            self._validate_stored_rewards(replay, batch.ids)
        self.batch_count += 1
        # Random rows, since a stratified sampler returns its slots in order.
        rows = replay.rng.permutation(len(batch.ids))[: len(batch.ids) * self.k // (self.k + 1)]
        if not len(rows):
            return batch
        ids = batch.ids[rows]
        goal_ids = last_ids = replay.episode_bounds(ids)[1]
        if self.strategy == "future":
            step_counts = (last_ids - ids) // envs + 1
            goal_ids = ids + (replay.rng.random(len(ids)) * step_counts).astype(np.int64) * envs
        goals = task.get_goals(replay.observations(goal_ids, after=True), ACHIEVED)
        task.get_goals(batch.observation, DESIRED)[rows] = goals
        task.get_goals(batch.next_observation, DESIRED)[rows] = goals

        returns, discounts = np.zeros(len(ids)), np.ones(len(ids))
        for offset in range(windows.n_step[replay.index]):
            step_ids = ids + offset * envs
            is_open = (step_ids <= last_ids) & (discounts > 0) if offset else slice(None)
            if not len(step_ids := step_ids[is_open]):
                break
            rewards, terminal = self._evaluate_steps(replay, step_ids, goals[is_open])
            returns[is_open] += discounts[is_open] * rewards
            discounts[is_open] *= windows.gamma[replay.index] * ~terminal
        batch.reward[rows], batch.discount[rows] = returns, discounts
        return batch

    def _evaluate_steps(
        self, replay: ReplayView, ids: np.ndarray, goals: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rewards and terminations of the steps `ids`, for `goals` or their original ones."""
        task, outcomes = self.goal_task, replay.observations(ids, after=True)
        achieved, desired = task.get_goals(outcomes, ACHIEVED), task.get_goals(outcomes, DESIRED)
        rewards, terminal = task.compute_outcomes(achieved, desired if goals is None else goals)
        (ended,) = (replay.read("flags", ids) & TERMINAL).nonzero()
        if len(ended):
            terminal[ended] |= ~task.compute_outcomes(achieved[ended], desired[ended])[1]
        limit = replay.task.reward_clip
        return rewards.clip(-limit, limit) if limit else rewards, terminal

    def _validate_stored_rewards(self, replay: ReplayView, ids: np.ndarray) -> None:
        ids = np.unique(ids)
        actual, expected = replay.read("reward", ids), self._evaluate_steps(replay, ids, None)[0]
        (mismatches,) = (~np.isclose(actual, expected, 1e-3, 1e-3)).nonzero()
        if len(mismatches) > max(1, MAX_MISMATCH_FRACTION * len(ids)):
            raise self.goal_task.make_reward_error(actual[mismatches[0]], expected[mismatches[0]])


METHODS = {"her": ReplayMethod(transforms=(Hindsight(),))}
