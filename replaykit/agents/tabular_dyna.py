"""The planning loop of van Hasselt, Hessel and Aslanides (2019), with tables, in a gridworld."""

from typing import Any, Literal, NamedTuple

import numpy as np

from replaykit.core.jobs import Computation, RunResult
from replaykit.core.rng import BatchedRNG, Seed
from replaykit.core.settings import Count, Fraction, Natural, NonNegative, StepCount
from replaykit.envs.grids import Grid, GridEnv, get_next_state
from replaykit.envs.make import make_env
from replaykit.errors import UsageError
from replaykit.kernels.jit import njit

REPLAY, FORWARD, BACKWARD = range(3)
_MODEL_CODES = {"replay": REPLAY, "forward": FORWARD, "backward": BACKWARD}
CURVE_POINT_COUNT = 50
FINAL_FRACTION = 1 / 8
"""`final_length` is the mean over this last fraction of the episodes."""


class TabularDyna(Computation):
    """Q-learning on each real step, and then on steps that a model generates.

    A planning step samples a stored transition (s, a, r, γ, s′) uniformly, and the model resamples
    part of it: `replay` nothing, `forward` r, γ and s′, and `backward` s and a.
    """

    env: str = "replaykit/FourRooms-v0"
    episodes: StepCount = 4_000
    model: Literal["replay", "forward", "backward"] = "replay"
    real_steps: Count = 1
    planning_steps: Natural = 1
    """P planning steps follow every M = `real_steps` real steps."""
    search_depth: Natural = 0
    """Select actions by searching the forward model to this depth. The search does not update Q."""
    prior: NonNegative = 1.0
    """The models' Dirichlet pseudo-count."""
    prior_per: Literal["outcome", "distribution"] = "outcome"
    """Whether `prior` applies to each outcome, or is the total over a distribution's outcomes."""
    independent_outcomes: bool = True
    """The forward model samples r, γ and s′ independently. Otherwise s′ determines r and γ."""
    step_size: Fraction = 0.3
    gamma: Fraction = 0.99
    epsilon: Fraction = 0.1

    def get_task_name(self) -> str:
        return self.env

    def check(self, device: str) -> None:
        self.load_grid()

    def load_grid(self) -> tuple[Grid, int]:
        """The environment's grid and time limit."""
        with make_env(self.env) as env:
            base_env, time_limit = env.unwrapped, env.spec and env.spec.max_episode_steps
        if not isinstance(base_env, GridEnv) or not time_limit:
            raise UsageError(f"TabularDyna needs a gridworld with a time limit, not {self.env}")
        return base_env.grid, time_limit

    def create_kernel_config(self, state_count: int, action_count: int) -> KernelConfig:
        """The kernel's settings, for a grid of `state_count` states and `action_count` moves."""
        per_outcome = self.prior_per == "outcome"
        return KernelConfig(
            _MODEL_CODES[self.model],
            self.real_steps,
            self.planning_steps,
            self.search_depth,
            self.prior * (state_count if per_outcome else 1),
            self.prior * (state_count * action_count if per_outcome else 1),
            self.independent_outcomes,
            self.step_size,
            self.gamma,
            self.epsilon,
        )

    def get_step_count(self) -> float:
        return self.episodes

    def get_code_dependencies(self) -> list[Any]:
        return [*super().get_code_dependencies(), GridEnv]

    def compute(self, seed: Seed) -> RunResult:
        grid, time_limit = self.load_grid()
        (rng,) = BatchedRNG([seed], "tabular dyna").generators
        config = self.create_kernel_config(*grid.moves.shape)
        lengths, update_count = run_episodes(grid, config, self.episodes, time_limit, rng)
        bins = np.array_split(lengths, min(CURVE_POINT_COUNT, self.episodes))
        scores = {
            "total_steps": int(lengths.sum()),
            "total_episodes": self.episodes,
            "final_length": float(lengths[int((1 - FINAL_FRACTION) * self.episodes) :].mean()),
            "updates": update_count,
        }
        curves = {
            "step": np.cumsum([bin_lengths.sum() for bin_lengths in bins]).tolist(),
            "episodes": np.cumsum([len(bin_lengths) for bin_lengths in bins]).tolist(),
            "episode_length": [bin_lengths.mean() for bin_lengths in bins],
        }
        return RunResult(scores, curves)


class KernelConfig(NamedTuple):
    """The settings in a form that Numba accepts. Each prior is the total of a distribution."""

    model: int
    real_steps: int
    planning_steps: int
    search_depth: int
    forward_prior: float
    backward_prior: float
    independent_outcomes: bool
    step_size: float
    gamma: float
    epsilon: float


@njit(cache=True)
def run_episodes(
    grid: Grid, config: KernelConfig, episode_count: int, time_limit: int, rng: np.random.Generator
) -> tuple[np.ndarray, int]:
    """Train from Q = 0. Returns the length of each episode and the number of updates."""
    state_count, action_count = grid.moves.shape
    q = np.zeros((state_count, action_count))
    counts = np.zeros((state_count, action_count, state_count), np.int32)
    reverse_counts = np.zeros((state_count, state_count * action_count), np.int32)
    transitions = [(0, 0, 0) for _ in range(0)]  # An empty list whose type Numba can infer.
    lengths, update_count, goal = np.zeros(episode_count, np.int64), 0, grid.goal
    for episode in range(episode_count):
        state = grid.starts[int(rng.random() * len(grid.starts))]
        while state != goal and lengths[episode] < time_limit:
            values = q[state]
            if config.search_depth:
                values = search_forward_model(q, counts, goal, config, state)
            action = _select_epsilon_greedy(values, config.epsilon, rng)
            next_state = get_next_state(grid.moves, grid.slip, state, action, rng.random())
            counts[state, action, next_state] += 1
            reverse_counts[next_state, state * action_count + action] += 1
            transitions.append((state, action, next_state))
            _update_q(q, config, state, action, next_state == goal, next_state == goal, next_state)

            planning_steps = 0 if len(transitions) % config.real_steps else config.planning_steps
            for _ in range(planning_steps):
                stored = transitions[int(rng.random() * len(transitions))]
                resampled = resample_transition(counts, reverse_counts, goal, config, stored, rng)
                _update_q(q, config, *resampled)
            update_count += 1 + planning_steps
            lengths[episode] += 1
            state = next_state
    return lengths, update_count


@njit(cache=True)
def resample_transition(
    counts: np.ndarray,
    reverse_counts: np.ndarray,
    goal: int,
    config: KernelConfig,
    transition: tuple[int, int, int],
    rng: np.random.Generator,
) -> tuple[int, int, bool, bool, int]:
    """The model's sample (s, a, reward, terminal, s′) for a stored `transition` (s, a, s′).

    `counts` is [s, a, s′], and `reverse_counts` has the same entries as [s′, s × actions + a].
    """
    state, action, next_state = transition
    if config.model == BACKWARD:
        state_action = _sample_posterior(reverse_counts[next_state], config.backward_prior, rng)
        state, action = divmod(state_action, counts.shape[1])
    elif config.model == FORWARD:
        outcome_counts = counts[state, action]
        next_state = _sample_posterior(outcome_counts, config.forward_prior, rng)
        if config.independent_outcomes:
            p_goal = outcome_counts[goal] / outcome_counts.sum()
            return state, action, rng.random() < p_goal, rng.random() < p_goal, next_state
    return state, action, next_state == goal, next_state == goal, next_state


@njit(cache=True)
def search_forward_model(
    q: np.ndarray, counts: np.ndarray, goal: int, config: KernelConfig, root_state: int
) -> np.ndarray:
    """Q_depth(root_state, ·), with Q_0 = q and Q_k(s, a) = r + γ Σ P(s′|s, a) max Q_(k−1)(s′, ·).

    r and γ are the means observed at (s, a). An untried action has reward 0 and does not terminate.
    """
    state_count, action_count = q.shape
    for depth in range(config.search_depth, 0, -1):
        values = np.array([row.max() for row in q])
        prior_value = values.mean()
        q = np.zeros_like(q)
        # Under the prior every state is a possible successor, so only the root level is pruned.
        for state in range(state_count) if depth > 1 else range(root_state, root_state + 1):
            for action in range(action_count):
                visit_count, next_value = counts[state, action].sum(), prior_value
                if visit_count:
                    total = config.forward_prior * prior_value
                    for next_state in range(state_count):
                        total += counts[state, action, next_state] * values[next_state]
                    next_value = total / (visit_count + config.forward_prior)
                p_goal = counts[state, action, goal] / max(visit_count, 1)
                q[state, action] = p_goal + config.gamma * (1 - p_goal) * next_value
    return q[root_state]


@njit(inline="always")
def _sample_posterior(counts: np.ndarray, prior: float, rng: np.random.Generator) -> int:
    """Outcome i with probability (counts[i] + prior / outcomes) / (Σ counts + prior)."""
    position = rng.random() * (counts.sum() + prior)
    if position < prior:
        return int(rng.random() * len(counts))
    rank, outcome = min(int(position - prior), counts.sum() - 1), 0
    while rank >= counts[outcome]:
        rank -= counts[outcome]
        outcome += 1
    return outcome


@njit()
def _update_q(
    q: np.ndarray,
    config: KernelConfig,
    state: int,
    action: int,
    reward: bool,
    terminal: bool,
    next_state: int,
) -> None:
    td_target = reward + (0.0 if terminal else config.gamma) * q[next_state].max()
    q[state, action] += config.step_size * (td_target - q[state, action])


@njit(inline="always")
def _select_epsilon_greedy(values: np.ndarray, epsilon: float, rng: np.random.Generator) -> int:
    """Ties are broken uniformly, or a table of zeros would always select its first action."""
    threshold = -np.inf if rng.random() < epsilon else values.max()
    selected = candidate_count = 0
    for action, value in enumerate(values):
        if value >= threshold:
            candidate_count += 1
            if rng.random() * candidate_count < 1:
                selected = action
    return selected
