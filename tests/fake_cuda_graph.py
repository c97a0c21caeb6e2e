"""CUDA's graph capture, emulated on a CPU for machines without a GPU.

As in CUDA, capture leaves existing tensors unchanged and its outputs undefined, no value may be
read during it, and a replay repeats the same operations on the same memory.
"""

from contextlib import contextmanager, nullcontext

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from replaykit.backend.tensors import flatten_arrays


class FakeCudaGraph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations, self.undo_log = [], []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        assert torch.Tag.data_dependent_output not in func.tags, f"{func} would synchronize"
        kwargs = kwargs or {}
        named_arguments = (
            dict(zip((a.name for a in func._schema.arguments), args, strict=False)) | kwargs
        )
        for argument in func._schema.arguments:
            if argument.is_write:
                self.undo_log += [
                    (tensor.data, tensor.clone())
                    for tensor in flatten_arrays(named_arguments[argument.name])
                ]
        result = func(*args, **kwargs)
        if func._schema.is_mutable and torch.Tag.inplace_view not in func.tags:
            self.operations.append((func, _detach_tensors(args), _detach_tensors(kwargs), []))
        elif not any(value.alias_info for value in func._schema.returns) and "view" not in str(
            func
        ):
            outputs = _detach_tensors(flatten_arrays(result))
            self.operations.append((func, _detach_tensors(args), _detach_tensors(kwargs), outputs))
            self.undo_log += [(tensor, torch.full_like(tensor, 99)) for tensor in outputs]
        return result

    @torch.no_grad()
    def replay(self):
        for func, args, kwargs, outputs in self.operations:
            for output, result in zip(outputs, flatten_arrays(func(*args, **kwargs)), strict=False):
                output.copy_(result)


def _detach_tensors(value):
    return torch.utils._pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.data, value)


@contextmanager
def capture_graph(graph, pool, stream):
    with graph:
        yield
    for tensor, saved_values in reversed(graph.undo_log):
        tensor.copy_(saved_values)


def install_fake_cuda(monkeypatch):
    monkeypatch.setattr(torch.cuda, "CUDAGraph", FakeCudaGraph)
    monkeypatch.setattr(torch.cuda, "graph", capture_graph)
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(torch.cuda, "Stream", lambda device: None)
    monkeypatch.setattr(torch.cuda, "graph_pool_handle", lambda: None)
