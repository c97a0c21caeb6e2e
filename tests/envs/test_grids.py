import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy.sparse.csgraph import shortest_path

from replaykit.envs.grids import (
    FOUR_ROOMS,
    MAZE,
    compute_random_episode_length,
    get_next_state,
    make_grid,
)
from replaykit.envs.make import make_env
from replaykit.errors import UsageError


def compute_goal_distances(grid):
    """Steps from each state to the goal."""
    return shortest_path(np.eye(len(grid.moves))[grid.moves].sum(1) > 0)[:, grid.goal]


@pytest.mark.parametrize("name", ["Maze", "FourRooms", "FourRoomsStochastic"])
def test_gymnasium_env_checker_passes(name):
    check_env(make_env(f"replaykit/{name}-v0").unwrapped)


def test_maze_has_47_distinct_windows_and_shortest_path_14():
    grid = make_grid(MAZE)
    assert len(np.unique(grid.windows, axis=0)) == len(grid.moves) == 47
    assert compute_goal_distances(grid)[grid.starts].tolist() == [14]


def test_window_is_centered_and_padded_with_walls():
    window = make_env("replaykit/Maze-v0").reset()[0].reshape(5, 5)
    assert window.tolist() == [[1, 1, 0, 0, 0]] + [[1, 1, 0, 0, 1]] * 3 + [[1, 1, 0, 0, 0]]


def test_maze_rewards_only_the_goal_and_walls_block_moves():
    env = make_env("replaykit/Maze-v0")
    start = env.reset()[0]
    np.testing.assert_array_equal(env.step(3)[0], start)
    path = [2, 2, 1, 1, 1, 0, 1, 1, 1, 1, 1, 0, 0, 0]
    assert [env.step(action)[1:3] for action in path] == [(0, False)] * 13 + [(1, True)]


def test_four_rooms_has_104_cells_at_most_14_from_the_goal():
    grid = make_grid(FOUR_ROOMS)
    steps = compute_goal_distances(grid)[grid.starts]
    assert (len(grid.moves), len(steps), steps.sum(), steps.max()) == (104, 103, 782, 14)


def test_slip_is_uniform_over_free_neighbors():
    grid = make_env("replaykit/FourRoomsStochastic-v0").unwrapped.grid
    # From the top left corner, going up hits the wall. Its neighbors are states 1 and 10.
    next_states = [get_next_state(grid.moves, grid.slip, 0, 0, (i + 0.5) / 100) for i in range(100)]
    assert dict(zip(*np.unique(next_states, return_counts=True), strict=True)) == {
        0: 80,
        1: 10,
        10: 10,
    }


def test_random_play_length_of_one_step_to_the_goal():
    grid = make_grid("SG")  # One action in four ends the episode.
    assert compute_random_episode_length(grid, 200) == pytest.approx(4)
    assert compute_random_episode_length(grid, 2) == 1.75
    # A slip can only lead to the goal, so a step arrives with probability 1/2 + 1/2 · 1/4.
    assert compute_random_episode_length(grid._replace(slip=0.5), 200) == pytest.approx(8 / 5)


def test_slip_above_one_is_rejected():
    with pytest.raises(UsageError, match="slip"):
        make_env("replaykit/FourRooms-v0", {"slip": 1.5})
