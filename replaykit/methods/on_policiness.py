"""Weights from a classifier of recent against replayed data: LFIW and RAER."""

from collections.abc import Set
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from replaykit.backend.graph_capture import CapturedFunction
from replaykit.core.rng import BatchedRNG
from replaykit.core.settings import Count, Fraction, Positive, Widths
from replaykit.methods.learnt import LearntWeight, compute_mean_one_softmax
from replaykit.methods.re_attention import compute_re_attention
from replaykit.networks.mlp import sample_symmetric_uniform
from replaykit.networks.optimizer import Adam, minimize_loss
from replaykit.replay.batch import Batch, Need
from replaykit.replay.components import ReplayMethod
from replaykit.replay.episodes import EpisodeLog, find_recent_steps
from replaykit.replay.scaling import PerMillionItems, ScalableCount
from replaykit.replay.view import ReplayView


def _init_classifier_layer(
    rng: BatchedRNG, input_size: int, output_size: int
) -> tuple[np.ndarray, np.ndarray]:
    """A layer's weight and bias, as in RAER's code. Initial logits are near 0."""
    if output_size == 1:
        weight = sample_symmetric_uniform(rng, 3e-3, input_size, 1)
        return weight, sample_symmetric_uniform(rng, 3e-3, 1, 1)
    weight = sample_symmetric_uniform(rng, output_size**-0.5, input_size, output_size)
    return weight, np.full((len(rng), 1, output_size), 0.1)


class OnPoliciness(LearntWeight):
    """A logit z(s, a) is trained toward label 0 on each batch, and ρ on as many recent steps.

    Its optimum is σ(z) = ρ p_recent / (p_recent + p_replay). After one gradient step, the weights
    are σ(z / T), scaled to mean 1. A subclass defines the recent steps and ρ.
    """

    needs: ClassVar[Set[Need]] = {"transitions"}

    hidden: Widths = (128, 128)
    temperature: Positive = 7.5
    form: Literal["sigmoid", "ratio"] = "sigmoid"
    """`ratio` weights by exp(z / T), the density ratio to the power 1 / T."""

    def find_recent_ids(self, replay: ReplayView, quantiles: np.ndarray) -> np.ndarray:
        """The ids at `quantiles` [runs, batch] of the recent steps, or −1 for a run with none.

        They are read from the step store, so they must be among the newest `replay.capacity`.
        """
        raise NotImplementedError

    def compute_labels(self, replay: ReplayView, ids: np.ndarray) -> np.ndarray | float:
        """ρ for the recent steps `ids` [runs, batch]."""
        return 1.0

    def start(self, replay: ReplayView) -> None:
        network = self.build_network(replay, replay.random, _init_classifier_layer)
        self.optimizer = Adam(network.parameters(), self.learning_rate)
        self.train_step = CapturedFunction(self._train_step, self.device, owner=self)

    def weights(self, replay: ReplayView, batch: Batch) -> np.ndarray:
        batch_size = batch.slots.shape[1]
        ids = self.find_recent_ids(replay, replay.random.uniform(batch_size))
        has_data, ids = ids[:, :1] >= 0, np.maximum(ids, 0)
        labels = np.zeros((len(ids), 2 * batch_size, 1), np.float32)
        labels[:, batch_size:, 0] = self.compute_labels(replay, ids)
        logits = self.train_step(
            np.concatenate([batch.observation, replay.observations(ids)], axis=1),
            np.concatenate([batch.action, replay.read("action", ids)], axis=1),
            labels,
            has_data[..., None] / np.float32(batch_size),
        )
        z = logits / self.temperature
        log_weights = z if self.form == "ratio" else np.minimum(z, 0) - np.log1p(np.exp(-abs(z)))
        return np.where(has_data, compute_mean_one_softmax(log_weights), 1)

    def _train_step(
        self, observation: Tensor, action: Tensor, label: Tensor, loss_scale: Tensor
    ) -> Tensor:
        """One gradient step. Returns the new logits of the inputs' first half, the batch."""
        inputs = self.encode_inputs(observation, action)
        logits = self.network(inputs)
        loss = binary_cross_entropy_with_logits(logits, label, loss_scale, reduction="sum")
        minimize_loss(self.optimizer, loss)
        with torch.no_grad():
            return self.network(inputs.chunk(2, dim=1)[0])[..., 0]


class LFIW(OnPoliciness):
    """Likelihood-free importance weights (Sinha et al., 2022): ρ = 1 for the `recent` steps."""

    capture = True

    recent: ScalableCount = PerMillionItems(100_000)

    def find_recent_ids(self, replay: ReplayView, quantiles: np.ndarray) -> np.ndarray:
        steps = replay.steps
        count = np.minimum(steps, min(self.recent, replay.capacity))
        ids = steps - 1 - (quantiles * count).astype(np.int64)
        if (is_reset := replay.is_reset_step(ids)).any():  # Only in a buffer of one run.
            # Repeating the other samples keeps them uniform. A reset always follows a real step.
            valid_ids = ids - replay.envs if is_reset.all() else ids[~is_reset]
            ids[is_reset] = np.resize(valid_ids, is_reset.sum())
        return ids


class RAER(OnPoliciness):
    """Re-attentive replay (Wei et al., 2024): ρ is the Re-attention of each step's episode.

    Recent data is therefore favored while returns rise, and not while they fall. The recent
    steps are the newest `memory` × `episode_steps` of the finished episodes. Those of several
    environments form one sequence, in the order in which they ended.
    """

    capture = True
    reads_episodes = True

    memory: Count = 50
    """M, in episodes."""
    episode_steps: ScalableCount = PerMillionItems(1_000)
    threshold: Fraction = 0.1
    """Labels below this are set to 0."""

    def start(self, replay: ReplayView) -> None:
        super().start(replay)
        run_count = len(replay.runs)
        self.logs = [EpisodeLog(replay.envs) for _ in range(run_count)]
        self.scores = np.zeros((run_count * replay.envs, 1))
        """The Re-attention of each environment's episodes, including 0 for the unfinished one."""
        self.score_counts = np.zeros(run_count, np.int64)

    def added(self, replay: ReplayView, slots: np.ndarray) -> None:
        self._score_new_episodes(replay)

    def find_recent_ids(self, replay: ReplayView, quantiles: np.ndarray) -> np.ndarray:
        self._score_new_episodes(replay)
        ids, max_count = np.empty(quantiles.shape, np.int64), self.memory * self.episode_steps
        for position, oldest_id in enumerate((replay.steps[:, 0] - replay.capacity).tolist()):
            ids[position] = find_recent_steps(
                self.logs[position].episodes, replay.envs, oldest_id, max_count, quantiles[position]
            )
        return ids

    def compute_labels(self, replay: ReplayView, ids: np.ndarray) -> np.ndarray:
        streams = np.arange(len(ids))[:, None] * replay.envs + ids % replay.envs
        scores = self.scores[streams, replay.read("episode", ids)]
        return scores * (scores >= self.threshold)

    def metrics(self, replay: ReplayView) -> dict[str, Any]:
        self._score_new_episodes(replay)
        scores = np.zeros(len(self.logs))
        for position, log in enumerate(self.logs):
            for episode in log.episodes[-1:]:
                stream = position * replay.envs + episode["env_index"]
                scores[position] = self.scores[stream, episode["index"]]
        return {"re_attention": scores}

    def _score_new_episodes(self, replay: ReplayView) -> None:
        """Also called before scores are read, since a checkpoint of format 1 has no logs."""
        for position, log in enumerate(self.logs):
            log.sync(table := replay.get_episode_table(position))
            if log.count == (start := self.score_counts[position]):
                continue
            if (max_index := table.counts.max()) >= self.scores.shape[1]:
                self.scores = np.pad(self.scores, [(0, 0), (0, max_index + 1)])
            # A score depends on at most 2M earlier episodes.
            returns = log.episodes["total_reward"][max(0, start - 2 * self.memory) :]
            scores = compute_re_attention(returns, self.memory)[start - log.count :]
            new_episodes = log.episodes[start:]
            streams = position * replay.envs + new_episodes["env_index"]
            self.scores[streams, new_episodes["index"]] = scores
            self.score_counts[position] = log.count


METHODS = {
    "lfiw": ReplayMethod(weights=(LFIW(),)),
    "lfiw-ratio": ReplayMethod(
        weights=(LFIW(form="ratio", temperature=5.0, recent=PerMillionItems(10_000)),)
    ),
    "raer": ReplayMethod(weights=(RAER(),)),
}
