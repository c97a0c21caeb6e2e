"""Measuring how a world model adapts to a change, on windows that it never trains on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from replaykit.agents.dreamer.actors import RandomPolicy
from replaykit.agents.dreamer.world_model import WorldModel
from replaykit.backend.tensors import TensorBatch, to_array
from replaykit.core.checkpoint import Stateful
from replaykit.core.rng import BatchedRNG, Seed
from replaykit.core.settings import BatchSize, Count, Natural, Settings
from replaykit.envs.pack import PackEnv
from replaykit.replay.batch import Batch
from replaykit.replay.components import ReplayMethod
from replaykit.replay.pack import PackReplay
from replaykit.replay.trajectories import Trajectories
from replaykit.training.hyperparameters import Hyperparameters
from replaykit.training.interval_statistics import IntervalMean


class HeldOut(Settings):
    """From step `since` on, curves.csv gains `<name>_loss` and `<name>_open_loop` for each set.

    It also gains `replayed_since`, the fraction of replayed steps that were taken from `since` on.
    """

    sets: dict[str, dict[str, Any]]
    """Name -> the overrides of `env_options` under which a random policy collects that set."""
    since: Natural = 0
    windows: BatchSize = 128
    context: Count = 8
    imagined: Count = 5
    """The open-loop error covers this many steps, after `context` observed ones."""


class HeldOutEvaluator(Stateful):
    """Collects the sets of `held_out` once, in windows of `window_length`, and scores a model."""

    checkpoint_exclude = ("seeds", "batches", "_cached_scores", "_cached_update")

    def __init__(
        self,
        held_out: HeldOut,
        runs: Sequence[Hyperparameters],
        seeds: Sequence[Seed],
        window_length: int,
        action_correlation: float | None,
    ) -> None:
        self.held_out, self.seeds = held_out, seeds
        self.batches = {
            name: self._collect_set(name, runs, window_length, action_correlation)
            for name in held_out.sets
        }
        self.replayed_since = IntervalMean(len(runs))
        self._cached_scores: dict[str, np.ndarray] = {}
        self._cached_update = -1

    def record_batch(self, batch: Batch) -> None:
        """Add a training `batch` to `replayed_since`."""
        is_recent = batch.step_ids >= self.held_out.since
        self.replayed_since.add(is_recent.sum((1, 2)) / (batch.step_ids >= 0).sum((1, 2)))

    def pop_metrics(
        self, model: WorldModel, run: int, step_count: int, update_count: int
    ) -> dict[str, float]:
        """The columns of curves.csv for `run`; none before step `since`."""
        replayed_since = self.replayed_since.pop_mean(run)
        if step_count < self.held_out.since:
            return {}
        if update_count != self._cached_update:  # One pass scores every run of the pack.
            self._cached_scores, self._cached_update = self._score_model(model), update_count
        scores = {name: float(values[run]) for name, values in self._cached_scores.items()}
        return scores | {"replayed_since": replayed_since}

    @torch.no_grad()
    def _score_model(self, model: WorldModel) -> dict[str, np.ndarray]:
        scores, context, imagined = {}, self.held_out.context, self.held_out.imagined
        rng = BatchedRNG(self.seeds, "held-out samples")  # The same noise at every evaluation.
        for name, replay_batch in self.batches.items():
            batch = model.prepare_batch(TensorBatch(replay_batch, model.device))
            prediction_loss, kl_loss, states = model.compute_losses(batch, rng)
            error = model.compute_open_loop_error(batch, states, context, imagined, rng)
            scores[f"{name}_loss"] = to_array((prediction_loss + kl_loss).mean(1))
            scores[f"{name}_open_loop"] = to_array(error)
        return scores

    def _collect_set(
        self, name: str, runs: Sequence[Hyperparameters], length: int, correlation: float | None
    ) -> Batch:
        settings, overrides = runs[0], self.held_out.sets[name]
        step_count, active = self.held_out.windows * length, np.ones(len(runs), bool)
        envs = PackEnv(
            [[run.replace(env_options=run.env_options | overrides).make_env()] for run in runs],
            BatchedRNG(self.seeds, f"held-out episodes {name}"),
        )
        rng = BatchedRNG(self.seeds, f"held-out actions {name}")
        policy = RandomPolicy(settings.get_spaces(), correlation, rng)
        windows = Trajectories(length, release_every=step_count)
        methods = [ReplayMethod()] * len(runs)
        replay = PackReplay(settings.get_layout(), windows, methods, self.seeds, step_count)
        for _ in range(step_count):
            replay.add(*envs.step(policy(1, active), active[:, None]))
        anchors = np.tile(np.arange(length - 1, step_count, length), (len(runs), 1))
        return windows.gather(replay.store, replay.run_indices, anchors)
