"""Capturing a GPU's kernels as CUDA graphs."""

import gc
import warnings
from collections.abc import Callable
from contextlib import ExitStack

import torch


class CudaGraphRecorder:
    """One CUDA graph for each segment between calls on the host.

    They share a memory pool and a stream, so that one may hold a forward pass and the next its
    backward pass.
    """

    warm_up_calls = 1  # cuBLAS and cuDNN initialize on first use, which capture forbids.

    def __init__(self, device: torch.device) -> None:
        self.device, self._capture = device, ExitStack()
        self._pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream(device)

    def begin_segment(self) -> None:
        self._graph = torch.cuda.CUDAGraph()
        if gc.isenabled():  # Collecting an old graph would invalidate the capture of this one.
            gc.disable()
            self._capture.callback(gc.enable)
        self._capture.enter_context(torch.cuda.device(self.device))
        self._capture.enter_context(torch.cuda.graph(self._graph, self._pool, self._stream))

    def end_segment(self) -> Callable[[], None]:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The CUDA Graph is empty")
            self._capture.close()
        self._graph.replay()  # Capture itself launches no kernel.
        return self._graph.replay

    def finalize(self) -> None:
        pass
