"""Q-value discrepancy (Kapturowski et al., 2019): the error that a replayed state causes in Q."""

import warnings
from collections.abc import Callable
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from replaykit.agents.r2d2.actors import StoredStates
from replaykit.backend.tensors import TensorBatch, to_array, to_tensor
from replaykit.core.checkpoint import Stateful
from replaykit.networks.recurrent import RecurrentBatch, RecurrentInputs, RecurrentQNetwork
from replaykit.replay.batch import Batch
from replaykit.replay.sequences import read_windows
from replaykit.training.agent import Agent
from replaykit.training.metrics_logger import ColumnTable

REFERENCES = ("stored", "fresh")
"""The actor's states, and those of an unroll from the episode's start with the current weights."""
MIN_DENOMINATOR = 1e-6
UNROLL_CHUNK_STEPS = 32
"""Steps of a fresh unroll that are in memory at once."""


def compute_discrepancy(
    replayed_q: np.ndarray, reference_q: np.ndarray, mask: np.ndarray
) -> np.ndarray:
    """ΔQ(i) = ‖q̂_i − q_i‖₂ / |max_{a,j} q̂_j(a)|, or NaN where `mask` [..., steps] is false.

    q̂ is `replayed_q` and q is `reference_q`, both [..., steps, actions].
    """
    max_q = np.where(mask, replayed_q.max(axis=-1), -np.inf).max(axis=-1, keepdims=True)
    distance = np.linalg.norm(replayed_q - reference_q, axis=-1)
    return np.where(mask, distance / np.maximum(np.abs(max_q), MIN_DENOMINATOR), np.nan)


class DiscrepancyProbe(Stateful):
    """Measures ΔQ on the traced windows of `states`. It consumes no random numbers.

    `prepare_batch(batch, slots)` adds the `initial_state` that `agent` would train from.
    """

    checkpoint_exclude = ("agent", "states", "prepare_batch", "_cache")

    def __init__(
        self,
        agent: Agent[Any],
        states: StoredStates,
        prepare_batch: Callable[[Batch, np.ndarray], Batch],
    ) -> None:
        self.agent, self.states, self.prepare_batch = agent, states, prepare_batch
        self.tables = [ColumnTable() for _ in agent.runs]
        self._cache: dict[tuple[int, int], np.ndarray] = {}

    def log_discrepancy(self, run: int) -> dict[str, float]:
        """Append one row per position to the table of `run`; return the first and last medians."""
        cache_key = self.agent.updates, int(self.agent.steps.sum())
        if cache_key not in self._cache:  # One measurement covers every run of the pack.
            self._cache = {cache_key: self._measure_discrepancy()}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # A position that no window reaches.
            columns = {
                f"{reference}_{name}": statistic(values, axis=0)
                for reference, values in zip(REFERENCES, self._cache[cache_key][run], strict=True)
                for name, statistic in (("median", np.nanmedian), ("mean", np.nanmean))
            }
        for position, values in enumerate(zip(*columns.values(), strict=True)):
            row = {"step": int(self.agent.steps[run]), "position": position}
            self.tables[run].append(row | dict(zip(columns, values, strict=True)))
        return {
            f"discrepancy_{reference}_{suffix}": columns[f"{reference}_median"][position]
            for reference in REFERENCES
            for suffix, position in (("first", 0), ("last", -1))
        }

    @torch.no_grad()
    def _measure_discrepancy(self) -> np.ndarray:
        """ΔQ [runs, references, windows, steps], with NaN for the windows that are excluded."""
        replay, states, device = self.agent.replay, self.states, self.agent.device
        store, network = replay.store, cast(RecurrentQNetwork, self.agent.policy_network)
        slots = states.traced_slots[states.traced_slots < replay.items.size.max(initial=1)]
        anchors = replay.items.ids[:, slots]
        start_ids = store.get_episode_bounds(replay.run_indices, anchors)[0]
        # An episode's first window is excluded: every strategy starts it from the true state.
        valid = (
            (slots < replay.items.size[:, None]) & (start_ids < anchors) & replay.active[:, None]
        )
        oldest_step = store.step_counts[:, None] - (store.row_count - store.layout.frame_stack)
        has_history = valid & (start_ids // store.envs >= oldest_step)

        batch = self.prepare_batch(replay.windows.gather(store, replay.run_indices, anchors), slots)
        windows = RecurrentBatch.from_batch(TensorBatch(batch, device), states.windows.burn_in)
        replayed_q = to_array(windows.values(network))[:, :, :-1]
        stored_q = network.heads(to_tensor(states.traces[:, : len(slots)], device))
        state = self._unroll_history(network, np.where(has_history, start_ids, anchors), anchors)
        fresh_q = network(windows.inputs, state)[0][:, :, :-1]
        mask = batch.mask[:, :, states.windows.burn_in : -1]
        discrepancies = [
            compute_discrepancy(replayed_q, to_array(reference_q), mask & window_mask[..., None])
            for reference_q, window_mask in ((stored_q, valid), (fresh_q, has_history))
        ]
        return np.stack(discrepancies, axis=1)

    def _unroll_history(
        self, network: RecurrentQNetwork, start_ids: np.ndarray, anchors: np.ndarray
    ) -> Tensor:
        """The state [runs, windows, size] of `network` at `anchors`, unrolled from `start_ids`."""
        replay, device, chunk_steps = self.agent.replay, self.agent.device, UNROLL_CHUNK_STEPS
        state = torch.zeros(*anchors.shape, network.state_size, device=device)
        max_offset = (anchors - start_ids).max()
        for offset in reversed(range(0, max_offset, chunk_steps * replay.store.envs)):
            end_ids = np.maximum(anchors - offset, start_ids)
            history = read_windows(replay.store, replay.run_indices, end_ids, chunk_steps, 1)
            inputs = RecurrentInputs.from_batch(
                TensorBatch(history[:, :, :chunk_steps], device), padded=True
            )
            state = network.burn_in(inputs, state)
        return state
