"""Reader of TensorBoard event files, which streams records and keeps only scalars."""

import struct
from array import array
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from replaykit.comparison.readers.column_names import select_metric
from replaykit.comparison.readers.table import ColumnTable
from replaykit.comparison.readers.types import ReaderOptions, ReaderWarnings
from replaykit.core.delimited import UnsupportedFileError
from replaykit.errors import UsageError, import_optional

_RECORD_HEADER = struct.Struct("<QI")  # The data's length, and the length's checksum.
_CHECKSUM_BYTES = 4
_MAX_EVENT_BYTES = 2**26
"""A longer record contains a video or a graph, and is skipped unread."""


def read_events(path: Path, options: ReaderOptions, notes: ReaderWarnings) -> ColumnTable:
    """Return the steps and values of the selected scalar tag."""
    event_type = import_optional("tensorboard.compat.proto.event_pb2", "tensorboard").Event
    from google.protobuf.message import DecodeError
    from tensorboard.util.tensor_util import make_ndarray

    points: dict[str, array[float]] = defaultdict(lambda: array("d"))
    start_time = np.nan
    for index, record in enumerate(_read_records(path, notes)):
        try:
            # A reused message would keep every image in its arena.
            event = event_type.FromString(record)
        except DecodeError:
            raise UsageError(f"{path}: event {index + 1} is damaged") from None
        if index == 0:
            start_time = event.wall_time
        for value in event.summary.value:
            if value.HasField("simple_value"):
                points[value.tag].extend((event.step, value.simple_value))
            elif value.HasField("tensor") and not value.tensor.tensor_shape.dim:
                # TensorFlow 2 may name the plugin only in a tag's first event.
                plugin = value.metadata.plugin_data.plugin_name
                if plugin == "scalars" or (not plugin and value.tag in points):
                    points[value.tag].extend((event.step, make_ndarray(value.tensor).item()))
    if not points:
        raise UnsupportedFileError("it has no scalars")
    tag = select_metric(options.metrics, sorted(points), str(path))
    steps, values = np.reshape(points[tag], (-1, 2)).T
    return ColumnTable.from_series(str(path), tag, steps, values, start_time)


def _read_records(path: Path, notes: ReaderWarnings) -> Iterator[bytes]:
    """Yield each record's data. TensorBoard's loader computes checksums in Python, far slower."""
    remaining = path.stat().st_size
    with path.open("rb") as file:
        while remaining:
            header = file.read(_RECORD_HEADER.size).ljust(_RECORD_HEADER.size)
            length = _RECORD_HEADER.unpack(header)[0]
            remaining -= _RECORD_HEADER.size + length + _CHECKSUM_BYTES
            if remaining < 0:
                notes.add("The last event is truncated, and was skipped", path)
                return
            if length > _MAX_EVENT_BYTES:
                file.seek(length + _CHECKSUM_BYTES, 1)
            else:
                yield file.read(length + _CHECKSUM_BYTES)[:length]
