"""When linear TD is stable under replay and under a model (van Hasselt et al., 2019).

Expected TD(0) is w ← (I − αA) w + αb, with A = E[x (x − γx′)ᵀ], b = E[r x] and C = E[x xᵀ].
"""

from collections.abc import Iterator
from itertools import count
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field
from scipy.stats import binom

from replaykit.core.jobs import Computation, RunResult
from replaykit.core.rng import BatchedRNG, Seed
from replaykit.core.settings import BatchSize, Fraction, Width
from replaykit.errors import UsageError
from replaykit.theory.linear_td import ExpectedTD, compute_key_matrix


class LinearTransitions(NamedTuple):
    """Transitions as feature vectors: x and x′ are [n, features], and x′ is 0 after termination."""

    x: np.ndarray
    reward: np.ndarray
    next_x: np.ndarray

    def compute_moments(self, gamma: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A, b and C under uniform replay."""
        x_t = self.x.T / len(self.x)
        return x_t @ (self.x - gamma * self.next_x), x_t @ self.reward, x_t @ self.x

    def compute_stability_margin(self, gamma: float) -> float:
        """The minimum eigenvalue of (A + Aᵀ)/2 − (1 − γ) C; at least 0 for complete episodes."""
        a, _, c = self.compute_moments(gamma)
        return float(np.linalg.eigvalsh((a + a.T) / 2 - (1 - gamma) * c)[0])

    def solve_lstd(self, gamma: float) -> np.ndarray:
        """The least-squares TD solution w = A⁻¹b."""
        a, b, _ = self.compute_moments(gamma)
        return np.linalg.solve(a, b)

    def solve_model(self, gamma: float) -> np.ndarray:
        """(I − γF)⁻¹θ, the values of the least-squares model x′ ≈ Fᵀx, r ≈ θᵀx."""
        f, theta = (np.linalg.lstsq(self.x, y)[0] for y in (self.next_x, self.reward))
        return np.linalg.solve(np.eye(len(f)) - gamma * f, theta)

    def replay_to_convergence(self, gamma: float, doublings: int = 40) -> np.ndarray:
        """w after 2^`doublings` expected updates from 0, by squaring the update's affine map."""
        a, b, _ = self.compute_moments(gamma)
        # With this α, I − αA is a contraction whenever A + Aᵀ is positive definite.
        alpha = abs(np.linalg.eigvalsh(a + a.T)[0]) / (2 * np.linalg.norm(a, 2) ** 2)
        matrix, w = np.eye(len(a)) - alpha * a, alpha * b
        for _ in range(doublings):
            matrix, w = matrix @ matrix, matrix @ w + w
        return w


class RandomEpisodes(Computation):
    """A buffer of episodes whose features are a random walk with drift, which destabilizes TD."""

    features: Width = 4
    episodes: BatchSize = 10
    length: Annotated[BatchSize, Field(ge=2)] = 8
    gamma: Fraction = 0.99
    whole: bool = True
    """If false, the terminal transition of each episode is dropped."""

    def check(self, device: str) -> None:
        if (transition_count := self.episodes * (self.length - 1)) < self.features:
            raise UsageError(
                f"features={self.features} exceeds the {transition_count} non-terminal "
                "transitions, so the solution is not unique: increase episodes or length"
            )

    def generate_buffer(self, seed: Seed) -> LinearTransitions:
        """The transitions of `episodes` random walks in feature space, sampled from `seed`."""
        (rng,) = BatchedRNG([seed], "episodes").generators
        x = rng.normal(1, 1, (self.episodes, self.length, self.features)).cumsum(axis=1)
        next_x = np.pad(x[:, 1:], [(0, 0), (0, 1), (0, 0)])
        step_count = self.length if self.whole else self.length - 1
        x, next_x = (array[:, :step_count].reshape(-1, self.features) for array in (x, next_x))
        return LinearTransitions(x, rng.normal(size=len(x)), next_x)

    def compute(self, seed: Seed) -> RunResult:
        buffer, gamma = self.generate_buffer(seed), self.gamma
        lstd = buffer.solve_lstd(gamma)
        scores = {
            "stability_margin": buffer.compute_stability_margin(gamma),
            "least_eigenvalue": float(
                np.linalg.eigvals(buffer.compute_moments(gamma)[0]).real.min()
            ),
            "model_gap": float(np.abs(buffer.solve_model(gamma) - lstd).max()),
        }
        if scores["stability_margin"] >= 0:
            scores["replay_gap"] = float(np.abs(buffer.replay_to_convergence(gamma) - lstd).max())
        return RunResult(scores)


def compute_two_state_key(d: float, p: float, gamma: float) -> float:
    """A for features 1 and 2, if state 1 is sampled with probability d and is next with p."""
    transitions = np.array([[p, 1 - p]] * 2)
    features, weighting = np.array([[1.0], [2.0]]), np.array([d, 1 - d])
    return compute_key_matrix(features, transitions, weighting, gamma).item()


def compute_critical_d(p: float, gamma: float) -> float:
    """The d above which A < 0. A is linear in d, and decreasing."""
    key_at_0, key_at_1 = compute_two_state_key(0, p, gamma), compute_two_state_key(1, p, gamma)
    return key_at_0 / (key_at_0 - key_at_1)


def compute_divergence_probability(sample_count: int, p: float, gamma: float) -> float:
    """P(A < 0), with an exact model and d estimated from `sample_count` states."""
    state_1_counts = np.arange(sample_count + 1)
    diverges = state_1_counts / sample_count > compute_critical_d(p, gamma)
    return float(binom.pmf(state_1_counts, sample_count, p)[diverges].sum())


class TwoStatePlanning(ExpectedTD):
    """States come from a buffer, and successors from a model or else from the same buffer."""

    replayed_share: Fraction = 0.8
    """d, the fraction of state 1 in the buffer."""
    model_share: Fraction | None = 0.5
    """p, the model's probability that state 1 is next. Replay, or None, has p = d."""

    def iter_updates(self) -> Iterator[dict[str, float]]:
        p = self.replayed_share if self.model_share is None else self.model_share
        d = p if self.on_policy else self.replayed_share
        a = compute_two_state_key(d, p, self.gamma)
        for update in count():
            w = np.float64(1 - self.step_size * a) ** update
            yield {"max_abs_value": 2 * abs(w), "w": w, "a": a}


class TwoStateRegion(Computation):
    """Where the two-state example diverges, and the probability that a sampled buffer does."""

    gamma: Fraction = 0.99
    model_share: Fraction = 0.5
    most_samples: BatchSize = 100

    def compute(self, seed: Seed) -> RunResult:
        p_values = np.linspace(0, 1, 101).tolist()
        sample_counts = range(1, self.most_samples + 1)
        critical_d = [compute_critical_d(p, self.gamma) for p in p_values]
        probabilities = [
            compute_divergence_probability(n, self.model_share, self.gamma) for n in sample_counts
        ]
        return RunResult(
            {"critical_share": compute_critical_d(self.model_share, self.gamma)},
            tables={
                "region": {"p": p_values, "critical_d": critical_d},
                "chance": {"samples": sample_counts, "chance": probabilities},
            },
        )
