"""Deep Reinforcement Learning and the Deadly Triad (van Hasselt et al., 2018; arXiv 1812.02648)."""

from bisect import bisect_left
from collections.abc import Mapping
from typing import Any

from replaykit import Experiment, Study
from replaykit.agents.dqn import DQN
from replaykit.replay import Importance, Proportional, ReplayMethod
from replaykit.stats.atari import load_published_scores
from replaykit.theory.linear_td import Baird, TwoState

TARGETS = {
    "Q": {"target": "q"},
    "target Q": {"target": "target_q"},
    "inverse double Q": {"target": "inverse_double"},
    "double Q": {"target": "double"},
}
N_STEPS = (1, 3, 10)

# β does nothing at α = 0, which leaves seven settings. "P" is corrected and "UP" is not.
PRIORITIES = {"uniform": {"replay": ReplayMethod()}} | {
    f"{name} {alpha:g}": {
        "replay": ReplayMethod(sampler=Proportional(alpha=alpha), weights=weights)
    }
    for alpha in (0.5, 1.0, 2.0)
    for name, weights in {"P": (Importance(beta=0.4),), "UP": ()}.items()
}

SIZES = ("small", "medium", "large", "extra-large")
RAM_NETWORKS = {size: {"hidden": (16 << i, 16 << i)} for i, size in enumerate(SIZES)}
PIXEL_NETWORKS = {
    size: {"convolutions": ((4 << i, 8, 4), (8 << i, 4, 2)), "hidden": (64 << i,)}
    for i, size in enumerate(SIZES)
}

# Short games with frequent rewards and 18 actions each. Only Seaquest was run before the choice.
RAM_GAMES = {
    game: {"env": f"replaykit/{game}-ram-v0"} for game in ("Seaquest", "Alien", "Frostbite")
}
ALL_GAMES = {
    (game := rom.title().replace("_", "")): {"env": f"replaykit/{game}-pixels-v0"}
    for rom in load_published_scores().index
}

PAPER = DQN(
    steps=5_000_000,  # 20M frames
    capacity=1_000_000,
    warmup_steps=200_000,
    updates_per_step=1 / 4,
    batch_size=32,
    learning_rate=1e-4,
    target_period=625,  # 2,500 steps
    epsilon=0.01,
    epsilon_steps=0,
    gamma=0.99,
    reward_clip=1.0,
    log_every=12_500,  # 50,000 frames
    eval_episodes=0,
)
DESK = PAPER.replace(
    steps=30_000,
    warmup_steps=1_000,
    updates_per_step=1,
    learning_rate=1e-3,
    target_period=100,
    epsilon_steps=3_000,
    log_every=1_000,
)
QUICK = DESK.replace(steps=8_000, log_every=400)


def is_in_quick_subset(labels: Mapping[str, Any]) -> bool:
    """Select each (target, n, size) once, with games and replay settings balanced across them."""
    target, size = list(TARGETS).index(labels["method"]), SIZES.index(labels["size"])
    n_index = bisect_left(N_STEPS, labels["n_step"])
    game = list(RAM_GAMES)[(target + n_index + size) % 3]
    priority = list(PRIORITIES)[(2 * target + 3 * n_index + size) % 7]
    return (labels["task"], labels["priority"]) == (game, priority)


def make_grid_experiment(
    base: DQN, games: Mapping[str, Any], networks: Mapping[str, Any], **options: Any
) -> Experiment:
    """The 4 × 3 × 7 × 4 = 336 settings on each of `games`. `options` go to `Experiment`.

    Every claim pools over the other factors, so the settings have independent random streams.
    """
    axes: dict[str, Any] = {
        "task": games,
        "n_step": N_STEPS,
        "priority": PRIORITIES,
        "size": networks,
    }
    figures = ("triad-2", "triad-3", "triad-4")
    return Experiment(base, TARGETS, axes, figures=figures, independent=True, **options)


EXAMPLES = Experiment(
    TwoState(updates=6_000),
    {
        "off-policy": {},
        "on-policy": {"on_policy": True},
        "with a copy": {"target_period": 100},
        "learnt offset": {"learn_offset": True},
        "Baird, off-policy": Baird(),
        "Baird, on-policy": Baird(on_policy=True),
    },
    seeds=[0],
    name="examples",
    figures=["triad-1"],
)


def make_long_experiment(base: DQN, games: Mapping[str, Any], seeds: range) -> Experiment:
    """Runs five times as long as `base`: values grow only as fast as the target is updated."""
    base = base.replace(steps=5 * base.steps, log_every=base.steps // 8, **RAM_NETWORKS["large"])
    return Experiment(
        base, TARGETS, {"task": games}, seeds, "long", ["triad-long"], independent=True
    )


STUDY = Study(
    "triad",
    title="soft divergence in deep Q-learning",
    quick=[
        make_grid_experiment(QUICK, RAM_GAMES, RAM_NETWORKS, seeds=[0], where=is_in_quick_subset),
        make_long_experiment(QUICK, {"Seaquest": RAM_GAMES["Seaquest"]}, range(1)),
        EXAMPLES,
    ],
    desk=[
        make_grid_experiment(DESK, RAM_GAMES, RAM_NETWORKS, seeds=[0]),
        make_long_experiment(DESK, RAM_GAMES, range(100, 115)),
        EXAMPLES,
    ],
    paper=[make_grid_experiment(PAPER, ALL_GAMES, PIXEL_NETWORKS, seeds=range(3)), EXAMPLES],
    deviations=(
        "quick and desk play 3 games from RAM, not 57 from pixels, and two dense layers of 16, "
        "32, 64 or 128 units stand for the four networks.",
        "quick and desk take 8,000 and 30,000 steps with one update a step at rate 0.001, so "
        "they make 70 and 290 target copies where the paper made about 2,000. Their replay "
        "never fills, and exploration starts at 1.",
        "quick runs 48 of the 1,008 combinations of setting and game.",
        "Unconfirmed at every scale: the squared loss, importance weights divided by the batch's "
        "largest, the states that max|Q| is taken over (those acted in), no sticky actions, "
        "and scores taken from the last quarter of training.",
    ),
)
