"""The components of a replay method: a sampler, transforms, loss weights and an eviction rule."""

import operator
from collections.abc import Set
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field

from replaykit.core.checkpoint import Stateful
from replaykit.core.settings import Settings
from replaykit.errors import UsageError
from replaykit.replay.batch import Batch, Need
from replaykit.replay.layout import Layout
from replaykit.replay.learner import QUERY_METHODS
from replaykit.replay.scaling import (
    REFERENCE_STEPS,
    PerMillionItems,
    PerMillionSteps,
    ScalableCount,
)
from replaykit.replay.view import ReplayView

_SAMPLER_FIELDS = {"probability", "min_probability"}
"""The needs that the sampler supplies, and not the learner."""
UNREPORTED_NEEDS = {*_SAMPLER_FIELDS, *QUERY_METHODS, "transitions"}
"""The needs that are not arguments of `update` or `loss_weights`."""


class Component(Settings, Stateful):
    """Annotated attributes are settings. All other attributes are checkpointed with the run.

    Each run gets its own copy, so a component is written for one run unless it is `stacked`.
    """

    needs: ClassVar[Set[Need]] = frozenset()
    """What the learner must supply: fields such as `td_error`, or queries such as `q_values`."""

    assumes_fifo: ClassVar[bool] = False
    """If true, it relies on `replay.newest`, and cannot be combined with an eviction rule."""

    reads_episodes: ClassVar[bool] = False
    """If true, it relies on episode boundaries, so `ReplayBuffer` refuses interleaved steps."""

    stacked: ClassVar[bool] = False
    """If true, one copy serves all the runs of a pack that use this class, which is faster.

    Arrays then have a leading axis of runs, float settings are columns [runs, 1], and a slot
    of −1 is padding.
    """

    scalar_fields: ClassVar[Set[str]] = frozenset()
    """Float settings that stay scalars if stacked. Runs that differ in one get separate copies."""

    def scale_to_run(self, total_steps: int, item_count: int) -> Self:
        """Resolve each `PerMillionSteps` setting for a run of `total_steps` steps.

        `item_count` is the size that the replay reaches, which resolves `PerMillionItems`.
        """
        changes = {
            name: value.scale(item_count if isinstance(value, PerMillionItems) else total_steps)
            for name, value in self.values().items()
            if isinstance(value, PerMillionSteps)
        }
        return self.replace(**changes) if changes else self

    def check(self, layout: Layout, envs: int) -> None:
        """Raise a UsageError if `layout` or `envs` is unsupported. Called before any training."""

    def start(self, replay: ReplayView) -> None:
        """Initialize state, before the first step."""

    def added(self, replay: ReplayView, slots: np.ndarray) -> None:
        """Called after new items were inserted at `slots`."""

    def update(self, replay: ReplayView, batch: Batch) -> None:
        """Called after a gradient update on `batch`, which includes the learner's reports."""

    def metrics(self, replay: ReplayView) -> dict[str, Any]:
        """Columns of curves.csv: scalars, or arrays [runs] if stacked."""
        return {}

    def estimate_bytes_per_item(self) -> int:
        """The memory of this component's per-item state, for the planner."""
        return 0


class Sampler(Component):
    """Selects the items of each batch."""

    updates_in_bursts: ClassVar[bool] = False
    """If true, all of an episode's updates are deferred until it ends."""

    def sample(self, replay: ReplayView, batch_size: int) -> np.ndarray:
        """`batch_size` slots, each in [0, `replay.size`)."""
        raise UsageError(f"{type(self).__name__} must define sample(self, replay, batch_size)")

    def probabilities(self, replay: ReplayView, slots: np.ndarray) -> np.ndarray:
        """The sampling probability of each of `slots`. Only importance weights need it."""
        raise NotImplementedError

    def get_min_probability(self, replay: ReplayView) -> Any:
        """The smallest of all items' probabilities: a scalar, or [runs, 1] if stacked. Optional."""
        raise NotImplementedError

    @property
    def batch_multiple(self) -> int:
        """The factor by which a batch exceeds `batch_size`, for loss weights that subsample it."""
        return 1

    @property
    def has_probabilities(self) -> bool:
        return type(self).probabilities is not Sampler.probabilities

    @property
    def has_min_probability(self) -> bool:
        return type(self).get_min_probability is not Sampler.get_min_probability


class LossWeight(Component):
    """Scales each item's loss. The weights of a method are multiplied."""

    defines_loss: ClassVar[bool] = False
    """If true, w δ² has the gradient of another loss, so the learner's loss must be squared.

    Such a weight also gets the rows of `ExternalData`. Under any other weight, those rows take
    the mean over the stored rows, which preserves their fraction of the loss.
    """

    def weights(self, replay: ReplayView, batch: Batch) -> np.ndarray:
        """A factor for each item of `batch`: [batch], or [batch, critics]."""
        raise UsageError(f"{type(self).__name__} must define weights(self, replay, batch)")


class Eviction(Component):
    """Selects the item to overwrite, instead of the oldest.

    An item may then survive the whole run, so every step stays in storage: the capacity bounds
    the number of items, but not memory.
    """

    def evict(self, replay: ReplayView) -> int:
        """The slot for a new item. Called only when the replay is full.

        If a step completes several items, `added` is called for each before the next eviction.
        """
        raise UsageError(f"{type(self).__name__} must define evict(self, replay)")


class Transform(Component):
    """Rewrites the data of each sampled batch, before loss weights and the learner see it."""

    def transform(self, replay: ReplayView, batch: Batch) -> Batch:
        """`batch`, with fields modified in place or replaced by arrays of the same shape.

        The batch is a copy, so stored steps do not change. `slots` and `ids` are read-only.
        """
        raise UsageError(f"{type(self).__name__} must define transform(self, replay, batch)")


class ExternalData(Transform):
    """Fills the last rows of each batch from outside the replay. The sampler selects the others.

    External rows have slot and id −1. They are not counted as samples of any item, and neither
    other transforms nor any `update` hook see them.
    """

    scalar_fields: ClassVar[Set[str]] = {"fraction"}

    fraction: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """Of each batch. The row count is rounded, and leaves at least one row to the sampler."""

    def sample_rows(self, replay: ReplayView, row_count: int) -> Batch:
        """`row_count` rows of each data field of a batch: `observation`, `action` and so on."""
        raise UsageError(f"{type(self).__name__} must define sample_rows(self, replay, row_count)")


class Uniform(Sampler):
    """Samples uniformly, with replacement."""

    stacked = True

    def sample(self, replay: ReplayView, batch_size: int) -> np.ndarray:
        return replay.random.sample_integers(replay.size, batch_size)

    def probabilities(self, replay: ReplayView, slots: np.ndarray) -> np.ndarray:
        return np.ones(slots.shape) / np.maximum(replay.size, 1)


class ReplayMethod(Settings):
    """A sampler, any transforms and loss weights, and an eviction rule (FIFO by default)."""

    sampler: Sampler = Uniform()
    weights: tuple[LossWeight, ...] = ()
    eviction: Eviction | None = None
    transforms: tuple[Transform, ...] = ()
    """Applied in order."""
    capacity: ScalableCount | None = None
    """An upper bound on the buffer's capacity, for a method that is defined on a small replay."""

    @property
    def external_fraction(self) -> float:
        """The fraction of each batch that is `ExternalData`. The runs of a pack must agree."""
        return sum(data.fraction for data in self.transforms if isinstance(data, ExternalData))

    def scale_to_run(self, total_steps: int, buffer_capacity: int, stride: int = 1) -> Self:
        """This method with its `PerMillionSteps` settings resolved. Idempotent.

        `total_steps` is the run's length, or 0 if unknown, and `stride` the steps per item.
        `buffer_capacity` is the requested capacity in items: one below both the run's item count
        and this method's limit already determines when eviction starts, and is not reduced.
        """
        capacity, total_items = self.capacity, -(-total_steps // stride)
        if isinstance(capacity, PerMillionSteps):
            is_limited = buffer_capacity < total_items and buffer_capacity <= capacity
            capacity = int(capacity) if is_limited else capacity.scale(total_items)
        item_count = min(limit for limit in (total_items, buffer_capacity, capacity) if limit)
        components = self.list_components()
        scaled = [component.scale_to_run(total_steps, item_count) for component in components]
        if capacity is self.capacity and all(map(operator.is_, scaled, components, strict=True)):
            return self
        remaining = iter(scaled)
        return self.replace(
            sampler=next(remaining),
            weights=tuple(next(remaining) for _ in self.weights),
            eviction=self.eviction and next(remaining),
            transforms=tuple(remaining),
            capacity=capacity,
        )

    def remove_scaling(self) -> Self:
        """This method with its `PerMillionSteps` settings fixed at their published values."""
        method = self.replace(capacity=None).scale_to_run(REFERENCE_STEPS, REFERENCE_STEPS)
        return method.replace(capacity=self.capacity and int(self.capacity))

    def limit_capacity(self, capacity: int) -> int:
        """The smaller of `capacity` and this method's limit."""
        return min(capacity, self.capacity or capacity)

    def list_components(self) -> list[Component]:
        """The sampler, the loss weights, the eviction rule and the transforms, in that order."""
        evictions = [self.eviction] if self.eviction else []
        return [self.sampler, *self.weights, *evictions, *self.transforms]

    def check(
        self, learner_name: str, supplied: Set[str] | None, layout: Layout, envs: int
    ) -> None:
        """Raise a UsageError if the components conflict, or need a field outside `supplied`.

        `supplied` is what the learner reports, or None if that is unknown.
        """
        sources = [
            type(data).__name__ for data in self.transforms if isinstance(data, ExternalData)
        ]
        if len(sources) > 1:
            raise UsageError(f"a method can have one source of external rows, not {sources}")
        if sources and self.sampler.batch_multiple > 1:
            raise UsageError(
                f"{sources[0]} cannot be used with {type(self.sampler).__name__}: an actor trains "
                "on the first batch_size rows, which would exclude the external rows"
            )
        if self.eviction and self.eviction.stacked:
            rule = type(self.eviction).__name__
            raise UsageError(f"{rule} cannot set stacked = True: evict returns one run's slot")
        sampler = type(self.sampler).__name__
        for component in self.list_components():
            name = type(component).__name__
            if "probability" in component.needs and not self.sampler.has_probabilities:
                raise UsageError(f"{name} needs probabilities(), which {sampler} does not define")
            if "min_probability" in component.needs and not self.sampler.has_min_probability:
                raise UsageError(
                    f"{name} needs get_min_probability(), which {sampler} does not define"
                )
            if component.assumes_fifo and self.eviction:
                rule = type(self.eviction).__name__
                raise UsageError(f"{name} needs FIFO eviction, so it cannot be used with {rule}")
            if supplied is not None and (missing := component.needs - _SAMPLER_FIELDS - supplied):
                fields = " and ".join(sorted(missing))
                raise UsageError(f"{name} needs {fields}, which {learner_name} does not supply")
            component.check(layout, envs)
