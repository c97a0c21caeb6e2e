"""Adam (Kingma and Ba, 2015) with one division and one square root per element."""

import numpy as np

from replaykit.kernels.jit import njit


@njit(cache=True, error_model="numpy", fastmath={"contract"})
def update_with_adam(
    parameter: np.ndarray,
    gradient: np.ndarray,
    exp_avg: np.ndarray,
    exp_avg_sq: np.ndarray,
    step: np.ndarray,
    hyperparameters: np.ndarray,
) -> None:
    """One step in place on flat float32 arrays. `step` [1] counts from 1.

    `hyperparameters` are the learning rate, β₁, β₂ and ε. Both bias corrections are folded into
    the step size and ε, as at the end of the paper's section 2.
    """
    learning_rate, beta1, beta2, epsilon = hyperparameters
    correction = np.sqrt(1 - beta2 ** np.float64(step[0]))
    step_size = np.float32(learning_rate * correction / (1 - beta1 ** np.float64(step[0])))
    offset = np.float32(epsilon * correction)
    rate1, rate2, decay2 = np.float32(1 - beta1), np.float32(1 - beta2), np.float32(beta2)
    for i in range(len(parameter)):
        exp_avg[i] = mean = exp_avg[i] + rate1 * (gradient[i] - exp_avg[i])
        exp_avg_sq[i] = square = decay2 * exp_avg_sq[i] + rate2 * gradient[i] * gradient[i]
        parameter[i] -= step_size * mean / (np.sqrt(square) + offset)
