"""The equations that Q-learning agents have in common."""

from collections.abc import Callable, Sequence, Set
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from replaykit.core.checkpoint import Stateful
from replaykit.kernels.jit import njit
from replaykit.replay.batch import Need

type TargetRule = Literal["q", "target_q", "inverse_double", "double"]

QUERIES: Set[Need] = frozenset({"q_values", "policy_actions"})
TD_REPORTS: Set[Need] = frozenset(
    {"transitions", "loss", "td_error", "critic_errors", "target_errors", "next_action", *QUERIES}
)
"""What an agent can supply to a replay method if it minimizes squared TD errors of transitions."""


class Bootstrap(Stateful):
    """The bootstrap value v(s) of van Hasselt et al. (2018), with one of `rules` per run.

    With q the online network and q′ the target network:

        q                max_a q(s, a)
        target_q         max_a q′(s, a)
        inverse_double   q(s, argmax_a q′(s, a))
        double           q′(s, argmax_a q(s, a))
    """

    def __init__(self, rules: Sequence[TargetRule], device: torch.device) -> None:
        def create_mask(*selected: TargetRule) -> Tensor:
            return torch.tensor([rule in selected for rule in rules], device=device).view(-1, 1, 1)

        self.online_selects = create_mask("q", "double")
        self.online_evaluates = create_mask("q", "inverse_double")
        self.common_rule = rules[0] if len(set(rules)) == 1 else None

    def __call__(
        self, compute_online_q: Callable[[], Tensor], compute_target_q: Callable[[], Tensor]
    ) -> Tensor:
        """v [runs, batch]. Each argument returns Q [runs, batch, actions], and runs if needed."""
        if self.common_rule in ("q", "target_q"):
            return (compute_online_q if self.common_rule == "q" else compute_target_q)().amax(dim=2)
        online_q, target_q = compute_online_q(), compute_target_q()
        action = torch.where(self.online_selects, online_q, target_q).argmax(dim=2, keepdim=True)
        return torch.where(self.online_evaluates, online_q, target_q).gather(2, action).squeeze(2)


@njit(cache=True)
def select_epsilon_greedy(
    q: np.ndarray, epsilon: np.ndarray | float, uniform_samples: np.ndarray
) -> np.ndarray:
    """ε-greedy actions [...] for `q` [..., actions], from `uniform_samples` [...] in [0, 1).

    A sample below ε is uniform on [0, ε), so it also selects the random action.
    """
    actions, action_count = np.empty(uniform_samples.shape, np.int64), q.shape[-1]
    epsilons = np.broadcast_to(epsilon, actions.shape)
    for i in np.ndindex(actions.shape):
        if uniform_samples[i] < epsilons[i]:
            actions[i] = min(int(uniform_samples[i] * action_count / epsilons[i]), action_count - 1)
        else:
            actions[i] = q[i].argmax()
    return actions


@njit(cache=True)
def decay_epsilon(steps: np.ndarray, decay_steps: np.ndarray, final: np.ndarray) -> np.ndarray:
    """ε [runs] after `steps`, which falls linearly from 1 to `final` over `decay_steps`."""
    return final + (1 - final) * (np.maximum(decay_steps - steps, 0) / np.maximum(decay_steps, 1))
