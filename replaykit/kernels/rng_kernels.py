"""Sampling from many of NumPy's generators in one call, through their C interface."""

from collections.abc import Sequence
from ctypes import c_void_p, cast
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from replaykit.kernels.intrinsics import intrinsic
from replaykit.kernels.jit import njit


def get_generator_addresses(generators: Sequence[np.random.Generator]) -> np.ndarray:
    """[generators, 2]: each generator's `next_double` and state, valid while it lives."""
    interfaces = [generator.bit_generator.ctypes for generator in generators]
    pairs = [(cast(api.next_double, c_void_p).value, api.state_address) for api in interfaces]
    return np.array(pairs, np.uintp).reshape(-1, 2)


@intrinsic
def _next_double(_: Any, function: Any, state: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = ir.IntType(8).as_pointer()
        function_type = ir.FunctionType(ir.DoubleType(), [pointer]).as_pointer()
        function, state = arguments
        return builder.call(
            builder.inttoptr(function, function_type), [builder.inttoptr(state, pointer)]
        )

    return types.float64(types.uintp, types.uintp), generate


@njit(cache=True)
def fill_uniform(
    out: np.ndarray, addresses: np.ndarray, active: np.ndarray | None, scale: np.ndarray | None
) -> None:
    """out[run] = scale[run, 0] × what the run's `Generator.random` would give, if it is active."""
    for run in range(len(addresses)):
        if active is None or active[run]:
            values, factor = out[run : run + 1].reshape(-1), 1 if scale is None else scale[run, 0]
            for i in range(len(values)):
                values[i] = factor * _next_double(addresses[run, 0], addresses[run, 1])
