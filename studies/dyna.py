"""When to use parametric models in reinforcement learning? (van Hasselt et al., 2019).

arXiv 1906.05243.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from replaykit import Experiment, Study
from replaykit.agents.dyna import Dyna
from replaykit.agents.rainbow import Rainbow
from replaykit.agents.tabular_dyna import TabularDyna
from replaykit.stats.atari import load_published_scores
from replaykit.theory.linear_planning import RandomEpisodes, TwoStatePlanning, TwoStateRegion


def make_maze_experiments(
    updates_per_step: Sequence[int], seeds: range, max_steps: int
) -> list[Experiment]:
    """The maze with a random search for the first reward, and with updates from the start.

    The second is a sensitivity check with 10 seeds. Its networks can lose every ReLU before the
    first reward, so runs stop at `max_steps`.
    """
    base = Dyna(episodes=25, steps=max_steps, eval_episodes=0, log_episodes=True)
    make_experiment = partial(
        Experiment,
        methods={"replay": {"model": "replay"}, "forward Dyna": {"model": "forward"}},
        grid={"updates_per_step": updates_per_step},
        figures=["dyna-1"],
        independent=True,  # A claim averages over the rates, which equal seeds would correlate.
    )
    return [
        make_experiment(base.replace(warmup_until_reward=True), seeds=seeds, name="maze-warmup"),
        make_experiment(base, seeds=range(10), name="maze"),
    ]


# The paper's step size is unknown, and its prior is ambiguous. Both affect verdicts.
SENSITIVITY_AXES: dict[str, Any] = {
    "step_size": (0.3, 0.1),
    "model_prior": {
        "Dirichlet(1)": {},
        "weak": {"prior_per": "distribution"},
        "none": {"prior": 0.0},
    },
}
ROOMS = {
    "deterministic": {"env": "replaykit/FourRooms-v0"},
    "stochastic": {"env": "replaykit/FourRoomsStochastic-v0"},
}
PLANNERS: dict[str, Any] = {
    "replay": {"model": "replay"},
    "forward Dyna": {"model": "forward"},
    "backward Dyna": {"model": "backward"},
    "forward, consistent": {"model": "forward", "independent_outcomes": False},
}


def make_rooms_experiments(seed_count: int) -> list[Experiment]:
    """Lookahead by search depth, and the planners on both tasks, with `seed_count` seeds."""
    figures = ["dyna-2", "dyna-sensitivity"]
    return [
        Experiment(
            TabularDyna(episodes=100, planning_steps=0),
            grid={"search_depth": (0, 1, 2), **SENSITIVITY_AXES},
            seeds=range(seed_count),
            name="lookahead",
            figures=figures,
        ),
        Experiment(
            TabularDyna(episodes=4_000),
            PLANNERS,
            {"task": ROOMS, **SENSITIVITY_AXES},
            seeds=range(seed_count),
            name="rooms",
            figures=figures,
        ),
    ]


THEORY = [
    Experiment(
        RandomEpisodes(),
        {"whole episodes": {}, "ends cut off": {"whole": False}},
        seeds=range(50),
        name="buffers",
        figures=["dyna-stability"],
    ),
    Experiment(
        TwoStatePlanning(),
        {"replay": {"model_share": None}, "model": {}, "region": TwoStateRegion()},
        seeds=[0],
        name="two-state",
        figures=["dyna-stability"],
    ),
]

ALL_GAMES = [rom.title().replace("_", "") for rom in load_published_scores()["der"].dropna().index]


def make_atari_experiment(base: Rainbow, games: Sequence[str], seeds: range) -> Experiment:
    """`base` from pixels on each of `games`."""
    tasks = {game: {"env": f"replaykit/{game}-pixels-v0"} for game in games}
    return Experiment(
        base,
        {"Rainbow": {}},
        {"task": tasks},
        seeds=seeds,
        name="atari",
        figures=["dyna-atari100k"],
    )


PAPER = Rainbow(steps=100_000, log_every=5_000, eval_every=10_000, eval_episodes=10)
DESK = PAPER.replace(eval_every=20_000)
QUICK = Rainbow(steps=4_000, target_period=200, log_every=1_000, eval_episodes=2)
UPDATE_RATES = (1, 2, 4, 8, 16, 32)

STUDY = Study(
    "dyna",
    title="replay against learnt models",
    quick=[
        *make_maze_experiments((1, 2, 4), range(100, 110), 10_000),
        *make_rooms_experiments(10),
        *THEORY,
        make_atari_experiment(QUICK, ["MsPacman", "BankHeist"], range(2)),
    ],
    desk=[
        *make_maze_experiments(UPDATE_RATES, range(100, 130), 20_000),
        *make_rooms_experiments(20),
        *THEORY,
        make_atari_experiment(DESK, ALL_GAMES, range(100, 102)),
    ],
    paper=[
        *make_maze_experiments(UPDATE_RATES, range(100, 130), 50_000),
        *make_rooms_experiments(20),
        *THEORY,
        make_atari_experiment(PAPER, ALL_GAMES, range(5)),
    ],
    deviations=(
        "SimPLe is not implemented: its scores are the published ones.",
        "desk plays the 26 games with 2 seeds. quick plays 2 of them for 4,000 of the 100,000 "
        "steps, and copies the target ten times as often.",
        "The maze's agents act at random, without updates, until their first reward. That is our "
        "choice, and agents that train from step 32 are a sensitivity check.",
        "A maze run that has not finished its 25 episodes stops at 10,000 steps at quick and "
        "20,000 at desk. Intervals allow for any number of steps that it could still have taken.",
        "Unconfirmed at every scale: the maze's networks and learning settings, and the step "
        "size, discount, exploration, goal and form of the prior in four rooms. Compare "
        "orderings with the paper, not values.",
    ),
)
