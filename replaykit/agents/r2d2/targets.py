"""n-step targets along a sequence, with the value rescaling of Pohlen et al. (2018)."""

from torch import Tensor

EPSILON = 1e-3


def rescale_value(x: Tensor) -> Tensor:
    """g(x) = sign(x)(√(|x| + 1) − 1) + εx."""
    return x.sign() * ((x.abs() + 1).sqrt() - 1) + EPSILON * x


def invert_rescaling(x: Tensor) -> Tensor:
    """g⁻¹(x), in float64 because the formula subtracts nearly equal numbers."""
    x = x.double()
    root = ((1 + 4 * EPSILON * (x.abs() + 1 + EPSILON)).sqrt() - 1) / (2 * EPSILON)
    return x.sign() * (root.square() - 1)


def compute_n_step_returns(
    reward: Tensor, discount: Tensor, value: Tensor, mask: Tensor, n_step: int
) -> Tensor:
    """r_t + γ r_{t+1} + … + γ^k v_{t+k}, where k is `n_step`, or less at the sequence's end.

    All tensors are [..., positions]. `mask` is false at the last position. At the first position
    where it is false, `value` is that of the sequence's final observation.
    """
    returns = value
    for _ in range(min(n_step, value.shape[-1] - 1)):
        returns = reward.addcmul(discount, returns.roll(-1, dims=-1)).where(mask, value)
    return returns
