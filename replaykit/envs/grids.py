"""Two gridworlds: the Dyna maze (Sutton and Barto, 2018) and four rooms (Sutton et al., 1999)."""

from functools import cache
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from replaykit.core.settings import Fraction, Settings
from replaykit.envs.rendering import AGENT, EMPTY, GOAL, SOLID, RenderMode, draw_cells
from replaykit.kernels.jit import njit

MAZE = """
.......#G
..#....#.
S.#....#.
..#......
.....#...
.........
"""
FOUR_ROOMS = """
.....#.....
.....#.....
...........
.....#.....
.....#.....
#.####.....
.....###G##
.....#.....
.....#.....
...........
.....#.....
"""
DIRECTIONS = ((-1, 0), (0, 1), (1, 0), (0, -1))
"""Up, right, down and left, as changes of row and column."""
VIEW_RADIUS = 2
"""Visible cells in each direction."""
MAZE_TIME_LIMIT, FOUR_ROOMS_TIME_LIMIT = 2_000, 5_000
FOUR_ROOMS_SLIP = 0.2


class Grid(NamedTuple):
    """States are the free cells, row by row. The goal is terminal, with reward 1."""

    moves: np.ndarray
    """The next state, [states, actions]. A move into a wall leaves the state unchanged."""
    windows: np.ndarray
    """The walls around each state, as 0 or 1: [states, 25]."""
    starts: np.ndarray
    goal: int
    slip: float
    """The probability of moving to a random free neighbor, regardless of the action."""


def make_grid(layout: str, slip: float = 0.0) -> Grid:
    """Parse `layout`: `#` and the exterior are walls, `G` is the goal and `S` the start.

    Without `S`, episodes start in any free cell except the goal.
    """
    symbols = np.pad([list(row) for row in layout.split()], VIEW_RADIUS, constant_values="#")
    walls = symbols == "#"
    cells = np.argwhere(~walls)
    states = np.arange(len(cells))
    cell_states = np.full(walls.shape, -1)
    cell_states[~walls] = states
    adjacent_states = np.stack([cell_states[*(cells + step).T] for step in DIRECTIONS], axis=1)
    views = np.lib.stride_tricks.sliding_window_view(walls, (2 * VIEW_RADIUS + 1,) * 2)
    goal = cell_states[symbols == "G"].item()
    return Grid(
        np.where(adjacent_states < 0, states[:, None], adjacent_states),
        views[*(cells - VIEW_RADIUS).T].reshape(len(cells), -1).astype(np.int8),
        cell_states[symbols == "S"] if "S" in layout else states[states != goal],
        goal,
        float(slip),
    )


@njit(cache=True)
def get_next_state(moves: np.ndarray, slip: float, state: int, action: int, sample: float) -> int:
    """The next state. `sample` is uniform in [0, 1); below `slip`, it also selects the neighbor."""
    if sample >= slip:
        return moves[state, action]
    neighbors = moves[state][moves[state] != state]
    return neighbors[int(sample / slip * len(neighbors))]


def compute_random_episode_length(grid: Grid, time_limit: int) -> float:
    """The expected episode length under uniformly random actions, truncated at `time_limit`."""
    is_free = grid.moves != np.arange(len(grid.moves))[:, None]
    probabilities = (1 - grid.slip) / len(DIRECTIONS) + grid.slip * is_free / is_free.sum(
        1, keepdims=True
    )
    remaining_steps = np.zeros(len(grid.moves))
    for _ in range(time_limit):
        remaining_steps = 1 + (probabilities * remaining_steps[grid.moves]).sum(axis=1)
        remaining_steps[grid.goal] = 0
    return float(remaining_steps[grid.starts].mean())


class _GridOptions(Settings):
    slip: Fraction


class GridEnv(gym.Env[Any, Any]):
    """The observation is the state's index or, with `window`, the surrounding 5×5 cells."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(
        self, layout: str, slip: float = 0.0, window: bool = False, render_mode: RenderMode = None
    ) -> None:
        self.layout, self.render_mode = layout, render_mode
        self.grid, self.window = make_grid(layout, _GridOptions(slip=slip).slip), window
        states, cells = self.grid.windows.shape
        self.action_space = gym.spaces.Discrete(len(DIRECTIONS))
        self.observation_space = (
            gym.spaces.Box(0, 1, (cells,), np.int8) if window else gym.spaces.Discrete(states)
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = int(self.np_random.choice(self.grid.starts))
        return self._get_observation(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        grid, sample = self.grid, self.np_random.random()
        if not 0 <= action < len(DIRECTIONS):
            raise gym.error.InvalidAction(f"{action} is not in {self.action_space}")
        self.state = get_next_state(grid.moves, grid.slip, self.state, int(action), sample)
        terminated = self.state == grid.goal
        return self._get_observation(), float(terminated), terminated, False, {}

    def render(self) -> Any:
        """The walls, the goal and the agent, as uint8 [height, width, 3]."""
        walls = np.array([list(row) for row in self.layout.split()]) == "#"
        cells, positions = np.where(walls, SOLID, EMPTY), np.argwhere(~walls)
        cells[*positions[self.grid.goal]] = GOAL
        cells[*positions[self.state]] = AGENT
        return draw_cells(cells) if self.render_mode else None

    def _get_observation(self) -> Any:
        return self.grid.windows[self.state].copy() if self.window else self.state


@cache
def register() -> None:
    stochastic_options = {"layout": FOUR_ROOMS, "slip": FOUR_ROOMS_SLIP}
    for name, time_limit, options in (
        ("Maze", MAZE_TIME_LIMIT, {"layout": MAZE, "window": True}),
        ("FourRooms", FOUR_ROOMS_TIME_LIMIT, {"layout": FOUR_ROOMS}),
        ("FourRoomsStochastic", FOUR_ROOMS_TIME_LIMIT, stochastic_options),
    ):
        entry = "replaykit.envs.grids:GridEnv"
        gym.register(f"replaykit/{name}-v0", entry, max_episode_steps=time_limit, kwargs=options)
