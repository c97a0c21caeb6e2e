"""Layer normalization over the last axis of contiguous float32 arrays [runs, batch, features].

    x̂ = (x − mean(x)) / σ,  σ = √(var(x) + ε),  y = x̂ · gain + bias

`gain` and `bias` are [runs, 1, features], and `inverse_std` is 1 / σ [runs, batch, 1].
"""

import numpy as np

from replaykit.kernels.jit import njit

_compile = njit(cache=True, error_model="numpy", fastmath={"contract", "reassoc"})


@_compile
def normalize(
    x: np.ndarray,
    gain: np.ndarray,
    bias: np.ndarray,
    epsilon: np.float32,
    normalized: np.ndarray,
    inverse_std: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write x̂ to `normalized`, 1 / σ to `inverse_std` and y to `out`."""
    run_count, batch_size, size = x.shape
    inverse_size = np.float32(1 / size)
    for run in range(run_count):
        for row in range(batch_size):
            total, square_sum = np.float32(0), np.float32(0)
            for i in range(size):
                total += x[run, row, i]
            mean = total * inverse_size
            for i in range(size):
                normalized[run, row, i] = centered = x[run, row, i] - mean
                square_sum += centered * centered
            scale = np.float32(1) / np.sqrt(square_sum * inverse_size + epsilon)
            inverse_std[run, row, 0] = scale
            for i in range(size):
                normalized[run, row, i] = value = normalized[run, row, i] * scale
                out[run, row, i] = value * gain[run, 0, i] + bias[run, 0, i]


@_compile
def compute_input_gradient(
    grad: np.ndarray,
    gain: np.ndarray,
    normalized: np.ndarray,
    inverse_std: np.ndarray,
    out: np.ndarray,
) -> None:
    """∂x = (g − mean(g) − x̂ · mean(g x̂)) / σ, where g = `grad` · gain."""
    run_count, batch_size, size = grad.shape
    inverse_size = np.float32(1 / size)
    for run in range(run_count):
        for row in range(batch_size):
            total, dot_product = np.float32(0), np.float32(0)
            for i in range(size):
                value = grad[run, row, i] * gain[run, 0, i]
                total += value
                dot_product += value * normalized[run, row, i]
            mean, projection = total * inverse_size, dot_product * inverse_size
            scale = inverse_std[run, row, 0]
            for i in range(size):
                value = grad[run, row, i] * gain[run, 0, i]
                out[run, row, i] = (value - mean - normalized[run, row, i] * projection) * scale


@_compile
def compute_gain_gradient(grad: np.ndarray, normalized: np.ndarray, out: np.ndarray) -> None:
    """∂gain = Σ_batch `grad` · x̂."""
    run_count, batch_size, size = grad.shape
    out[:] = 0
    for run in range(run_count):
        for row in range(batch_size):
            for i in range(size):
                out[run, 0, i] += grad[run, row, i] * normalized[run, row, i]
