"""The classic examples in which TD learning diverges, under expected updates in float64."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from replaykit.core.jobs import Computation, RunResult
from replaykit.core.rng import Seed
from replaykit.core.settings import Count, Fraction, Positive, StepCount


def compute_key_matrix(
    features: np.ndarray, transitions: np.ndarray, weighting: np.ndarray, gamma: float
) -> np.ndarray:
    """A = XᵀD(I − γP)X. With no rewards, expected TD(0) is w ← (I − ηA) w.

    X is `features` [states, features], P is `transitions` [states, states], and D has `weighting`
    [states] on its diagonal.
    """
    return features.T @ (weighting[:, None] * (features - gamma * transitions @ features))


class ExpectedTD(Computation):
    """All rewards are 0, so every true value is 0."""

    gamma: Fraction = 0.99
    step_size: Positive = 0.01
    updates: StepCount = 1_000
    on_policy: bool = False
    """Weight the states by the target policy's visitation, instead of uniformly."""

    def iter_updates(self) -> Iterator[dict[str, float]]:
        """The values and weights at the start, and after each update."""
        raise NotImplementedError

    def get_step_count(self) -> float:
        return self.updates

    def compute(self, seed: Seed) -> RunResult:
        with np.errstate(over="ignore", invalid="ignore"):
            rows = list(islice(self.iter_updates(), self.updates + 1))
        columns = {name: [row[name] for row in rows] for name in rows[0]}
        max_abs_value = max(columns["max_abs_value"])
        scores = {"peak_abs_value": max_abs_value, "last_abs_value": rows[-1]["max_abs_value"]}
        return RunResult(scores, tables={"values": {"update": range(len(rows)), **columns}})


class TwoState(ExpectedTD):
    """Tsitsiklis and Van Roy (1997): s1 → s2, which loops or else terminates.

    v(s) = w (φ(s) + u) with φ = (1, 2). The offset u stays 0 unless it is learned.
    """

    termination: Fraction = 0.0
    learn_offset: bool = False
    target_period: Count = 1
    """Updates between copies of the weights to the bootstrap target."""

    def create_chain(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The features, the transition probabilities and the state weighting."""
        # On policy, s2 is visited 1 / termination times for each visit to s1.
        weighting = np.array([self.termination if self.on_policy else 1, 1])
        transitions = np.array([[0, 1], [0, 1 - self.termination]])
        return np.array([1.0, 2.0]), transitions, weighting / weighting.sum()

    def iter_updates(self) -> Iterator[dict[str, float]]:
        features, transitions, weighting = self.create_chain()
        w, u = 1.0, 0.0
        while True:
            target_values = w * (features + u)
            for _ in range(self.target_period):
                values = w * (features + u)
                yield {
                    "max_abs_value": abs(values).max(),
                    "v1": values[0],
                    "v2": values[1],
                    "w": w,
                    "u": u,
                }
                td_error = self.gamma * transitions @ target_values - values
                step = self.step_size * weighting * td_error
                w, u = w + step @ (features + u), u + self.learn_offset * w * step.sum()


class Baird(ExpectedTD):
    """Baird (1995): seven states, eight weights, and a target policy that always goes to state 7.

    v(i) = 2 w_i + w_8 for i = 1…6, and v(7) = w_7 + 2 w_8.
    """

    def create_chain(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        features = np.column_stack([np.diag([2.0] * 6 + [1]), [1] * 6 + [2]])
        state_7 = np.eye(7)[6]
        weighting = state_7 if self.on_policy else np.full(7, 1 / 7)
        return features, np.tile(state_7, (7, 1)), weighting

    def iter_updates(self) -> Iterator[dict[str, float]]:
        features, transitions, weighting = self.create_chain()
        key_matrix = compute_key_matrix(features, transitions, weighting, self.gamma)
        w = np.array([1.0] * 6 + [10, 1])
        while True:
            weights = {f"w{i}": value for i, value in enumerate(w, 1)}
            yield {"max_abs_value": abs(features @ w).max(), **weights}
            w = w - self.step_size * key_matrix @ w
