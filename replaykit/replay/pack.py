"""The replay of a pack of runs, each with its own steps, method and random generators."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from replaykit.core.checkpoint import Stateful
from replaykit.core.rng import Seed
from replaykit.errors import UsageError
from replaykit.replay.batch import Batch
from replaykit.replay.binding import BoundComponent, bind_components, bind_in_order
from replaykit.replay.components import Component, ReplayMethod
from replaykit.replay.eviction import insert_with_eviction, require_free_row
from replaykit.replay.items import BYTES_PER_ITEM, ItemTable
from replaykit.replay.layout import Layout, validate_integer
from replaykit.replay.learner import LearnerSpec
from replaykit.replay.sequences import get_stride
from replaykit.replay.step_encoder import Observation
from replaykit.replay.storage import StepStore
from replaykit.replay.transforms import (
    compute_stored_row_weights,
    count_external_rows,
    select_stored_rows,
    transform_batch,
)
from replaykit.replay.view import ReplayState, ReplayView
from replaykit.replay.windows import Windows


class PackReplay(Stateful):
    """Holds `capacity` items per run. Steps are added as [runs, envs, ...].

    `methods` and `seeds` have one entry per run. `total_steps` is each run's planned length, or 0
    if unknown; methods need it to anneal, to scale their sizes, and for eviction rules.
    """

    checkpoint_exclude = (
        "_added_listeners",
        "_update_listeners",
        "_external_fraction",
        "_run_lengths",
    )

    def __init__(
        self,
        layout: Layout,
        windows: Windows,
        methods: Sequence[ReplayMethod],
        seeds: Sequence[Seed],
        capacity: int,
        *,
        envs: int = 1,
        total_steps: ArrayLike = 0,
        learner: LearnerSpec | None = None,
        create_store: Callable[[Layout, int, int, int], StepStore] = StepStore,
    ) -> None:
        validate_integer("capacity", capacity, 1)
        run_count = len(methods)
        self._run_lengths = run_lengths = np.full(run_count, total_steps, np.int64)
        methods = [
            method.scale_to_run(run_length, capacity, get_stride(windows))
            for method, run_length in zip(methods, run_lengths.tolist(), strict=True)
        ]
        for method in methods:
            method.check("the learner", None, layout, envs)
        length = _count_stored_steps(windows, methods, capacity, envs, int(run_lengths.max()))
        self.store = create_store(layout, run_count, length, envs)
        self.windows, self.items = windows, ItemTable(run_count, capacity)
        self.active = np.ones(run_count, bool)
        self.run_indices = np.arange(run_count)
        (self.batch_multiple,) = {method.sampler.batch_multiple for method in methods}
        self._external_fraction, *other_fractions = {method.external_fraction for method in methods}
        if other_fractions:
            raise UsageError("the runs of a pack must have the same fraction of external rows")

        state = ReplayState(self.store, windows, self.items, run_lengths, learner or LearnerSpec())
        samplers = [[method.sampler] for method in methods]
        weights = [method.weights for method in methods]
        evictions = [[method.eviction] if method.eviction else [] for method in methods]
        self.samplers = bind_components(samplers, state, seeds, "sampler")
        self.weights = bind_components(weights, state, seeds, "weight")
        self.evictions = bind_components(evictions, state, seeds, "eviction")
        transforms = [method.transforms for method in methods]
        self.transforms = bind_in_order(transforms, state, seeds, "transform")
        self.needs = {need for bound in self._list_components() for need in bound.component.needs}
        """The fields that the learner must report. It can skip all others."""
        self._added_listeners = [  # `insert_with_eviction` calls the hook of an eviction rule.
            bound for bound in self._find_hook_overrides("added") if bound not in self.evictions
        ]
        self._update_listeners = self._find_hook_overrides("update")

    def add(
        self,
        observation: Observation,
        action: ArrayLike,
        reward: ArrayLike,
        next_observation: Observation,
        terminal: ArrayLike,
        last: ArrayLike,
        *,
        active: np.ndarray | None = None,
        **extras: ArrayLike,
    ) -> np.ndarray:
        """Store a step for each environment of the `active` runs.

        `terminal` stops bootstrapping, and `last` ends the episode: a time limit sets only
        `last`, and a lost life may set only `terminal`. Returns the slots [runs, n] of the items
        that the step completed, padded with −1.
        """
        active = self.active if active is None else active
        if self.evictions:
            require_free_row(self.store, active)
        self.store.add(
            active, observation, action, reward, next_observation, terminal, last, extras
        )
        ids = self.windows.release_items(self.store, active)
        if self.evictions:
            slots = insert_with_eviction(self.items, ids, [*self._iter_active(self.evictions)])
        else:
            slots = self.items.insert(ids)
        if self._added_listeners:
            for component, replay in self._iter_active(self._added_listeners):
                run_slots = slots if replay.covers_pack else slots[replay.index]
                if replay.stacked or len(run_slots := run_slots[run_slots >= 0]):
                    component.added(replay, run_slots)
        return slots

    def sample(self, batch_size: int) -> Batch:
        """A batch [runs, `batch_size` × `batch_multiple`, ...] from each run's method."""
        if batch_size < 1:
            raise UsageError(f"batch_size={batch_size!r}: must be >= 1")
        if 0 in self.items.size.tolist() and not self.items.size[self.active].all():
            raise UsageError("cannot sample from an empty buffer: no window is complete yet")
        batch_size *= self.batch_multiple
        fraction = self._external_fraction
        external_count = count_external_rows(fraction, batch_size) if fraction else 0
        batch_size -= external_count
        slots = np.zeros((len(self.run_indices), batch_size), np.int64)
        for sampler, replay in self._iter_active(self.samplers):
            run_slots = np.asarray(sampler.sample(replay, batch_size))
            if run_slots.shape[-1:] != (batch_size,) or run_slots.dtype.kind not in "iu":
                raise UsageError(
                    f"{type(sampler).__name__}.sample must return {batch_size} integers, "
                    f"not {run_slots.dtype}{list(run_slots.shape)}"
                )
            slots[replay.index] = run_slots
        ids = self.items.record_samples(slots, self.active, self.store.step_counts, self.store.envs)
        batch = self.windows.gather(self.store, self.run_indices, ids)
        batch.slots, batch.ids = slots, ids
        if "probability" in self.needs:
            batch.probability = self._compute_probabilities(slots)
        if "min_probability" in self.needs:
            batch.min_probability = self._compute_min_probabilities(slots)
        if self.transforms:
            return transform_batch(self._iter_active(self.transforms), batch, external_count)
        return batch

    def loss_weights(self, batch: Batch, **reported: np.ndarray) -> np.ndarray | None:
        """The product of each run's loss weights: float32 [runs, batch], or None if there are none.

        If a weight differs between critics, the product is [runs, batch, critics].
        """
        if not self.weights:
            return None
        batch = batch.with_fields(**reported) if reported else batch
        product = np.empty(batch.slots.shape, np.float32)
        product.fill(1)  # A third of the time of np.ones, which matters for small networks.
        for weight, replay in self._iter_active(self.weights):
            if self._external_fraction and not weight.defines_loss:
                factor = compute_stored_row_weights(weight, replay, batch)
            else:
                factor = np.asarray(weight.weights(replay, replay.select_runs(batch)))
            if factor.ndim > 1 + replay.stacked:
                if product.ndim == 2:
                    product = product[..., None].repeat(factor.shape[-1], axis=2)
            elif product.ndim == 3:
                factor = factor[..., None]
            try:
                product[replay.index] *= factor
            except ValueError:
                raise UsageError(
                    f"{type(weight).__name__}.weights must return shape "
                    f"{product[replay.index].shape}, not {factor.shape}"
                ) from None
        self.items.record_weights(product, batch.ids)
        return product

    def update(self, batch: Batch, **reported: np.ndarray) -> None:
        """Pass the `reported` fields to the components, except for items evicted since sampling."""
        if not self._update_listeners:
            return
        if self._external_fraction:
            batch, reported = select_stored_rows(batch.with_fields(**reported)), {}
        valid_slots = self.items.mask_evicted_slots(batch.slots, batch.ids, self.active)
        batch = batch.with_fields(**reported, slots=valid_slots)
        for component, replay in self._iter_active(self._update_listeners):
            run_batch = replay.select_runs(batch)
            if not replay.stacked and run_batch.slots.min() < 0:
                run_batch = run_batch[run_batch.slots >= 0]
            if len(run_batch.slots):
                component.update(replay, run_batch)

    def set_total_steps(self, total_steps: int, methods: Sequence[ReplayMethod]) -> None:
        """Change the planned length of a pack of one run. `methods` are scaled to `total_steps`."""
        (method,) = methods
        self._run_lengths[:] = total_steps
        for bound, scaled in zip(self._list_components(), method.list_components(), strict=True):
            counts = {name: v for name, v in scaled.values().items() if isinstance(v, int)}
            vars(bound.component).update(counts)

    def deactivate_runs(self, runs: Any) -> None:
        """Mark `runs`, an index or mask, as ended. Their rows of later batches are padding."""
        self.active[runs] = False

    def pop_metrics(self, run: int) -> dict[str, float]:
        """`run`'s diagnostics since the last call, and its components' metrics."""
        metrics = self.items.pop_diagnostics(run)
        for bound in self._list_components():
            for position in (bound.view.runs == run).nonzero()[0]:
                metrics |= bound.get_metrics(position)
        return metrics

    def _list_components(self) -> list[BoundComponent[Component]]:
        return [*self.samplers, *self.weights, *self.evictions, *self.transforms]

    def _find_hook_overrides(self, hook: str) -> list[BoundComponent[Component]]:
        return [
            bound
            for bound in self._list_components()
            if getattr(type(bound.component), hook) is not getattr(Component, hook)
        ]

    def _iter_active[C: Component](
        self, bound_components: Sequence[BoundComponent[C]]
    ) -> Iterator[tuple[C, ReplayView]]:
        for bound in bound_components:
            if bound.view.stacked or self.active[bound.view.index]:
                yield bound.component, bound.view

    def _compute_probabilities(self, slots: np.ndarray) -> np.ndarray:
        first = self.samplers[0]
        if first.view.covers_pack:
            return first.component.probabilities(first.view, slots)
        probabilities = np.ones(slots.shape)
        for sampler, replay in self._iter_active(self.samplers):
            if sampler.has_probabilities:
                probabilities[replay.index] = sampler.probabilities(replay, slots[replay.index])
        return probabilities

    def _compute_min_probabilities(self, slots: np.ndarray) -> np.ndarray:
        minima = np.ones(slots.shape)
        for sampler, replay in self._iter_active(self.samplers):
            if sampler.has_min_probability:
                minima[replay.index] = sampler.get_min_probability(replay)
        return minima


def _count_stored_steps(
    windows: Windows, methods: Sequence[ReplayMethod], capacity: int, envs: int, total_steps: int
) -> int:
    """The number of steps of each environment that the store must hold."""
    length = windows.count_required_steps(-(-capacity // envs))
    if not any(method.eviction for method in methods):
        return length
    if not total_steps:
        raise UsageError("an eviction rule retains every step, so the buffer needs total_steps")
    return max(length, -(-total_steps // envs))


def estimate_replay_bytes(
    layout: Layout, windows: Windows, method: ReplayMethod, capacity: int, envs: int, steps: int
) -> int:
    """The memory in bytes of one run's replay after `steps` environment steps."""
    step_count = min(steps, envs * _count_stored_steps(windows, [method], capacity, envs, steps))
    state_bytes = sum(component.estimate_bytes_per_item() for component in method.list_components())
    return step_count * layout.bytes_per_step + capacity * (BYTES_PER_ITEM + state_bytes)
