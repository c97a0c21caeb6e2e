"""Running a function of tensors eagerly, or capturing its kernels once and replaying them.

Replay skips Python, autograd and allocation. On a GPU the kernels form CUDA graphs, and on a CPU a
tape. A captured function must launch the same kernels at every call: it keeps state only by
writing into tensors in place, and whatever needs NumPy or a tensor's values goes through
`call_on_host`.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any, ClassVar, Protocol

import numpy as np
import torch
from torch import Tensor

from replaykit.backend.capture_checks import refuse_frozen_operations
from replaykit.backend.cuda_graphs import CudaGraphRecorder
from replaykit.backend.guards import Guards
from replaykit.backend.tape import Tape
from replaykit.backend.tensors import ACTIVE_CAPTURE, TensorBatch, flatten_arrays, to_tensors
from replaykit.backend.value_guards import create_guards
from replaykit.core.execution_mode import EAGER_MODE
from replaykit.errors import UsageError

MAX_CACHED_GRAPHS = 32
"""Maximum graphs per function, keyed by input shapes. The oldest is evicted to bound memory."""
MAX_CONSECUTIVE_RECAPTURES = 10
"""A function whose graph is stale at this many calls in a row is refused."""


class Recorder(Protocol):
    """Captures the kernels of one device, in segments between calls on the host."""

    warm_up_calls: int
    """How many eager calls must precede capture."""

    def begin_segment(self) -> None: ...

    def end_segment(self) -> Callable[[], None]:
        """The callable that replays the segment. Its kernels have run once when this returns."""

    def finalize(self) -> None:
        """Called once the captured function has returned."""


RECORDERS: dict[str, Callable[[torch.device], Recorder]] = {"cpu": Tape, "cuda": CudaGraphRecorder}


class Capturable:
    """A base class whose subclasses may opt in to capture, also when pickled for a worker."""

    capture: ClassVar[bool | str] = False
    """Set it to True to capture the class's tensor functions. Each subclass must opt in."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # cloudpickle omits a class attribute that is identical to the inherited one.
        if vars(cls).get("capture"):
            cls.capture = f"{cls.__module__}.{cls.__qualname__}"


def is_capture_enabled(owner: object) -> bool:
    """Whether the class of `owner` itself sets `capture = True`, and eager mode is off.

    The opt-in is not inherited, since a subclass may override any method with ordinary torch.
    """
    return bool(vars(type(owner)).get("capture")) and not EAGER_MODE.get()


class CapturedFunction:
    """Called with arrays or batches, it passes tensors on `device` to `function`.

    The result, which is None, a tensor, or a tuple or dict of tensors, is returned as arrays.
    `function` is a method of `owner`. It is captured, once for each set of input shapes, if
    `capture` is true, which defaults to `is_capture_enabled(owner)`. It is captured again after an
    attribute of `owner` that it read, or a parameter or optimizer behind one, has changed. Global
    variables and closures are not checked.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        device: torch.device,
        owner: object,
        *,
        capture: bool | None = None,
    ) -> None:
        self.function, self.device, self.owner = function, device, owner
        self.capture = is_capture_enabled(owner) if capture is None else capture
        self._graphs: dict[tuple[Any, ...], _Graph] = {}
        self._recapture_count = 0

    def __call__(self, *arguments: Any) -> Any:
        if not self.capture:
            return _make_reader(self.function(*to_tensors(arguments, self.device)))()
        arrays = flatten_arrays(arguments)
        shapes = tuple([array.shape for array in arrays])
        graph = self._graphs.get(shapes)
        if graph and graph.guards:
            if changed_name := graph.guards.find_change():
                self._discard_stale_graph(shapes, changed_name)
                graph = None
            else:
                self._recapture_count = 0
        if graph is None:
            if len(self._graphs) == MAX_CACHED_GRAPHS:
                del self._graphs[next(iter(self._graphs))]
            graph = self._graphs[shapes] = _Graph(arguments, self.device)
        graph.inputs.write(arguments, arrays)
        return graph.run(self.function, self.owner)

    def _discard_stale_graph(self, shapes: tuple[Any, ...], changed_name: str) -> None:
        del self._graphs[shapes]
        self._recapture_count += 1
        if self._recapture_count == MAX_CONSECUTIVE_RECAPTURES:
            raise UsageError(
                f"a captured function of {type(self.owner).__name__} depends on {changed_name!r}, "
                "which changes at every call: read it through call_on_host, or run eagerly with "
                "--eager or by removing `capture = True` from the class"
            )


def call_on_host(device: torch.device, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` with the tensors in `arguments` as arrays, and return its arrays as tensors.

    Inside a captured function this happens again at every replay, with results of the same shapes.
    """
    with graph.pause_capture() if (graph := ACTIVE_CAPTURE.get()) else nullcontext():
        read_arguments = _make_reader(arguments)
        results = _StaticInputs(function(*read_arguments()), device)
        if graph:
            graph.segments.append(lambda: results.write_checked(function(*read_arguments())))
    return results.tensors


class _StaticInputs:
    """Tensors at fixed addresses, into which each call's arrays are copied."""

    def __init__(self, value: Any, device: torch.device) -> None:
        self.tensors = to_tensors(value, device)
        self._writers = [_make_writer(tensor) for tensor in flatten_arrays(self.tensors)]
        self._shapes = [array.shape for array in flatten_arrays(value)]
        items = self.tensors if isinstance(self.tensors, tuple) else ()
        self._batches = [(i, item) for i, item in enumerate(items) if isinstance(item, TensorBatch)]

    def write(self, value: Any, arrays: list[np.ndarray]) -> None:
        """Copy in `arrays`, which is `value` flattened."""
        for write_array, array in zip(self._writers, arrays, strict=True):
            write_array(..., array)
        for index, batch in self._batches:
            batch.source = value[index]

    def write_checked(self, value: Any) -> None:
        arrays = flatten_arrays(value)
        if (shapes := [array.shape for array in arrays]) != self._shapes:
            raise UsageError(
                f"call_on_host returned shapes {shapes}, not {self._shapes} as during capture"
            )
        self.write(value, arrays)


def _make_writer(tensor: Tensor) -> Callable[[Any, np.ndarray], Any]:
    if tensor.is_cpu:
        return tensor.numpy().__setitem__
    return lambda _, array: tensor.copy_(torch.from_numpy(array))


def _make_reader(value: Any) -> Callable[[], Any]:
    """A callable that copies the current values of the tensors in `value` into new arrays.

    A TensorBatch reads as the batch that it was made from.
    """
    if isinstance(value, Tensor):
        tensor = value.detach()
        return tensor.numpy().copy if tensor.is_cpu else lambda: tensor.numpy(force=True)
    if isinstance(value, dict):
        named_readers = {name: _make_reader(item) for name, item in value.items()}
        return lambda: {name: read() for name, read in named_readers.items()}
    if isinstance(value, tuple):
        readers = [_make_reader(item) for item in value]
        return lambda: tuple([read() for read in readers])
    return lambda: value.source if isinstance(value, TensorBatch) else value


class _Graph:
    """The kernels of one function for one set of input shapes."""

    def __init__(self, arguments: tuple[Any, ...], device: torch.device) -> None:
        self.inputs = _StaticInputs(arguments, device)
        self.recorder = RECORDERS[device.type](device)
        self.segments: list[Callable[[], None]] = []
        self.guards: Guards | None = None
        """Set once capture is complete."""
        self._warm_up_calls = self.recorder.warm_up_calls
        self._checks = ExitStack()

    def run(self, function: Callable[..., Any], owner: object) -> Any:
        if self.guards:
            for replay_segment in self.segments:
                replay_segment()
            return self._read_results()
        if self._warm_up_calls:
            self._warm_up_calls -= 1
            return _make_reader(function(*self.inputs.tensors))()
        self.segments, self._pending_guards = [], create_guards(owner)
        with self._pending_guards.record_reads():
            self._begin_segment()
            try:
                results = function(*self.inputs.tensors)
            finally:
                self._end_segment()
        self._read_results: Callable[[], Any] = _make_reader(results)
        self.recorder.finalize()
        self.guards = self._pending_guards
        return self._read_results()

    @contextmanager
    def pause_capture(self) -> Iterator[None]:
        self._end_segment()
        try:
            yield
        finally:
            self._begin_segment()

    def _begin_segment(self) -> None:
        self.recorder.begin_segment()
        self._checks.enter_context(self._pending_guards.record_global_rng_use())
        self._checks.enter_context(refuse_frozen_operations())
        ACTIVE_CAPTURE.set(self)

    def _end_segment(self) -> None:
        ACTIVE_CAPTURE.set(None)
        self._checks.close()
        self.segments.append(self.recorder.end_segment())
