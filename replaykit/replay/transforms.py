"""Applies the batch transforms of a pack, and appends their external rows."""

from collections.abc import Iterable

import numpy as np

from replaykit.errors import UsageError
from replaykit.replay.batch import Batch
from replaykit.replay.components import ExternalData, LossWeight, Transform
from replaykit.replay.view import ReplayView

_BOOKKEEPING_FIELDS = {"slots": -1, "ids": -1, "probability": np.nan, "min_probability": np.nan}
"""The fields that refer to stored items, and their values in an external row."""


def transform_batch(
    transforms: Iterable[tuple[Transform, ReplayView]], batch: Batch, external_count: int
) -> Batch:
    """`batch`, a batch of the whole pack, transformed and with `external_count` more rows."""
    sources = []
    for transform, replay in transforms:
        if isinstance(transform, ExternalData):
            sources.append((transform, replay))
        else:
            _apply_transform(transform, replay, batch)
    if external_count:
        batch = _append_padding_rows(batch, external_count)
        for data, replay in sources:
            _fill_external_rows(data, replay, batch, external_count)
    return batch


def count_external_rows(fraction: float, batch_size: int) -> int:
    """`fraction` of `batch_size`, rounded so that the sampler selects at least one row."""
    return min(round(fraction * batch_size), batch_size - 1)


def select_stored_rows(batch: Batch) -> Batch:
    """`batch` [runs, B, ...] without its trailing external rows."""
    return batch[:, : np.count_nonzero(batch.ids[0] >= 0)]


def compute_stored_row_weights(weight: LossWeight, replay: ReplayView, batch: Batch) -> np.ndarray:
    """`weight` on the stored rows of `batch`, followed by its mean for each external row."""
    stored_rows, axis = select_stored_rows(batch), int(replay.stacked)
    factor = np.asarray(weight.weights(replay, replay.select_runs(stored_rows)))
    if factor.ndim <= axis or factor.shape[axis] == 1:  # Broadcasts over the rows.
        return factor
    external_count = batch.slots.shape[1] - stored_rows.slots.shape[1]
    means = factor.mean(axis, keepdims=True).repeat(external_count, axis)
    return np.concatenate([factor, means], axis)


def _apply_transform(transform: Transform, replay: ReplayView, batch: Batch) -> None:
    """Transform the runs of `replay` in `batch`, a batch of the whole pack, in place."""
    run_batch = batch[replay.index]  # A new Batch, so that assignments do not reach `batch`.
    inputs = dict(vars(run_batch))
    originals = {name: inputs[name].tobytes() for name in _BOOKKEEPING_FIELDS if name in inputs}
    result, source = transform.transform(replay, run_batch), f"{type(transform).__name__}.transform"
    if not isinstance(result, Batch):
        raise UsageError(f"{source} must return a Batch, not {type(result).__name__}")
    is_view, changes = not isinstance(replay.index, np.ndarray), {}
    for name, array in vars(result).items():
        if name not in inputs:
            raise UsageError(f"{source} returned the field {name!r}, which the batch does not have")
        if name in originals:
            if np.asarray(array).tobytes() != originals[name]:
                raise UsageError(f"{source} must not change {name}: the sampler selects the items")
        elif array is not inputs[name] or not is_view:
            changes[name] = np.array(array)  # A copy: it may be a view of another changed field.
    for name, array in changes.items():
        _write_field(batch.get_field(name), replay, array, inputs[name].shape, source, name)


def _append_padding_rows(batch: Batch, row_count: int) -> Batch:
    """`batch` [runs, B, ...] with `row_count` more rows, which refer to no stored item."""
    fields = {}
    for name, array in vars(batch).items():
        run_count, stored_count, *shape = array.shape
        fields[name] = padded = np.empty((run_count, stored_count + row_count, *shape), array.dtype)
        padded[:, :stored_count] = array
        padded[:, stored_count:] = _BOOKKEEPING_FIELDS.get(name, 0)
    return batch.with_fields(**fields)


def _fill_external_rows(
    data: ExternalData, replay: ReplayView, batch: Batch, row_count: int
) -> None:
    """Write `row_count` rows of `data` to the end of `batch`, for the runs of `replay`."""
    rows, source = data.sample_rows(replay, row_count), f"{type(data).__name__}.sample_rows"
    leading_shape = (len(replay.runs), row_count) if replay.stacked else (row_count,)
    for name, array in vars(batch).items():
        if name not in _BOOKKEEPING_FIELDS:
            if name not in vars(rows):
                raise UsageError(f"{source} returned no field {name!r}, which the batch has")
            shape = leading_shape + array.shape[2:]
            _write_field(array[:, -row_count:], replay, rows.get_field(name), shape, source, name)


def _write_field(
    target: np.ndarray,
    replay: ReplayView,
    values: np.ndarray,
    shape: tuple[int, ...],
    source: str,
    name: str,
) -> None:
    """Assign `values` to the runs of `replay` in `target`, without broadcasting or truncation."""
    values = np.asarray(values)
    if values.shape != shape or not np.can_cast(values.dtype, target.dtype, "same_kind"):
        raise UsageError(
            f"{source} must return {name} as {target.dtype}{list(shape)}, "
            f"not {values.dtype}{list(values.shape)}"
        )
    target[replay.index] = values
