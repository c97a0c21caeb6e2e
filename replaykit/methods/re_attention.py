"""RAER's score of the trend in an agent's returns (Wei et al., 2024)."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike


def compute_re_attention(returns: ArrayLike, memory: int) -> np.ndarray:
    """RA(τ) for the episodes τ = 1, 2, …: 1 for rising returns, ½ on a plateau, 0 for falling.

    `returns` has one value per episode. With M = `memory`,
    P_τ counts the M episodes before τ whose return was strictly lower.

        RA(τ) = P_τ / min(τ − 1, M)            τ ≤ 2M
                (P_{τ−M+1} + … + P_τ) / M²     τ > 2M
    """
    returns = np.asarray(returns, float)
    earlier_returns = sliding_window_view(np.append(np.full(memory, np.inf), returns), memory)[:-1]
    lower_counts = (returns[:, None] > earlier_returns).sum(axis=1)
    scores = lower_counts / np.arange(len(returns)).clip(1, memory)
    cumulative = lower_counts.cumsum()
    scores[2 * memory :] = (cumulative[2 * memory :] - cumulative[memory:-memory]) / memory**2
    return scores
