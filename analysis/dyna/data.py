"""The Dyna study's results as tables. Published Atari scores are the paper's Table 1."""

import pandas as pd

from replaykit.envs import grids
from replaykit.report import Results
from replaykit.stats.atari import get_game_name, load_published_scores

from ..common import select_finished

REPLAY, FORWARD, BACKWARD = "replay", "forward Dyna", "backward Dyna"
CONSISTENT = "forward, consistent"
ATARI_STEPS = 100_000
ATARI_GAME_COUNT = 26
MAZE_DESIGNS = {"maze-warmup": "random until the first reward", "maze": "training from the start"}
"""Each maze experiment's description. The second is a sensitivity check."""


def load_maze_runs(results: Results, experiment: str) -> pd.DataFrame:
    """The maze's finished runs, with `max_steps`: an upper bound on the steps for all episodes.

    It exceeds `total_steps` only for a run that reached the step limit.
    """
    runs = select_finished(results.runs(experiment))
    remaining_episodes = runs["total_episodes"].max() - runs["total_episodes"]
    return runs.assign(max_steps=runs["total_steps"] + remaining_episodes * grids.MAZE_TIME_LIMIT)


def find_first_reward_steps(results: Results, experiment: str, runs: pd.DataFrame) -> pd.Series:
    """The step at which each of the maze's `runs` first reached the goal, or else its last step."""
    if not runs["total_episodes"].any():  # Then there is no episodes.csv.
        return runs["total_steps"]
    rewarded_episodes = results.table("episodes", experiment).query("`return` > 0")
    first_steps = rewarded_episodes.groupby("run_id")["step"].min()
    return runs["run_id"].map(first_steps).fillna(runs["total_steps"])


def load_atari_runs(results: Results) -> pd.DataFrame:
    """The scored Atari runs, joined with their games' published scores."""
    runs = select_finished(results.runs("atari")).dropna(subset="score")
    return runs.join(load_published_scores(), on=runs["task"].map(get_game_name).rename("game"))
