"""Published Atari scores, and human normalization.

`random` and `human` are the 57 games' scores with no-op starts, as DeepMind's DQN Zoo lists
them. `simple` and `der` are Table 1 of van Hasselt, Hessel and Aslanides (2019), on 26 games.
"""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from replaykit.errors import make_unknown_name_error


@cache
def load_published_scores() -> pd.DataFrame:
    """Return the scores indexed by game, in ale-py's spelling, such as `bank_heist`."""
    return pd.read_csv(Path(__file__).with_name("atari_scores.csv"), index_col="game")


@cache
def get_game_name(task: str) -> str:
    """Map a `task` such as `BankHeist` or `ALE/BankHeist-v5` to its game, `bank_heist`."""
    games = {game.replace("_", ""): game for game in load_published_scores().index}
    key = re.sub(r"^.*/|^atari(100k|57)?[_ -]|-v\d+$", "", task.strip().lower())
    key = re.sub(r"[^a-z0-9]", "", re.sub(r"(-ram|-pixels)?(noframeskip|deterministic)?$", "", key))
    if key not in games:
        raise make_unknown_name_error("Atari game", task, games.values())
    return games[key]


def normalize_human_scores(scores: ArrayLike, tasks: Iterable[str]) -> np.ndarray:
    """Return (score − random) / (human − random), for `scores` and `tasks` of equal length."""
    rows = load_published_scores().loc[[get_game_name(task) for task in tasks]]
    random, human = rows["random"].to_numpy(), rows["human"].to_numpy()
    return (np.asarray(scores, float) - random) / (human - random)
