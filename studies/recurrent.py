"""Recurrent Experience Replay in Distributed Reinforcement Learning (Kapturowski et al., 2019)."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from replaykit import Experiment, Study
from replaykit.agents.r2d2 import R2D2
from replaykit.envs.memory import Flicker
from replaykit.replay import Importance, Proportional, ReplayMethod
from replaykit.stats.atari import load_published_scores
from replaykit.stats.final_scores import average_final_third

type Arms = Mapping[str, Mapping[str, Any]]

FIGURES = ("recurrent-discrepancy", "recurrent-returns")
FEED_FORWARD = {"feed-forward": {"recurrent": False, "discrepancy_every": None}}
# Seven episodes have about as many steps as a batch of windows.
WHOLE_EPISODES = {
    "whole episodes": {"whole_episodes": True, "batch_size": 7, "discrepancy_every": None}
}
make_experiment = partial(Experiment, final_score=average_final_third)


def make_methods(burn_in: int, short_burn_in: int | None = None) -> Arms:
    """Zero and stored initial states, each with no burn-in and with the given lengths in steps."""
    lengths = {"state": 0, "+ short burn-in": short_burn_in, "+ burn-in": burn_in}
    return {
        f"{start} {name}": {"stored_state": start == "stored", "burn_in": steps}
        for start in ("zero", "stored")
        for name, steps in lengths.items()
        if steps is not None
    }


SMALL = R2D2(
    width=32,
    previous_inputs=False,  # Otherwise the agent could store the cue in its actions.
    sequence_length=8,
    n_step=3,
    batch_size=32,
    learning_rate=3e-3,
    max_grad_norm=None,
    target_period=100,
    envs=8,
    updates_per_step=1 / 8,
    epsilon=0.1,
    warmup_steps=1_000,
    log_every=1_000,
    eval_episodes=16,
    eval_epsilon=0,
    discrepancy_every=17,
)
REPEAT_PREVIOUS = {
    "env": "replaykit/RepeatPrevious-v0",
    "reward_scale": 48,  # To ±1.
    "gamma": 0.5,
    "capacity": 4_000,
}
# A burn-in of 4 steps covers the default delay of 3, but not this one.
LONG_DELAY = REPEAT_PREVIOUS | {"env_options": {"delay": 6}, "reward_scale": 45}
T_MAZE = {
    "env": "replaykit/TMaze-v0",
    "env_options": {"max_episode_steps": 32},
    "gamma": 0.97,
    "capacity": 2_000,
}


def make_schedule(actors: int, updates: int, log_updates: int) -> dict[str, Any]:
    """Settings for a run of `updates` updates, logged every `log_updates`.

    Each of the `actors` takes one step per update, so more actors overwrite the replay sooner.
    """
    steps = SMALL.warmup_steps + actors * updates
    return {
        "envs": actors,
        "updates_per_step": 1 / actors,
        "steps": steps,
        "log_every": log_updates * actors,
    }


def make_small_experiments(
    updates: int, methods: Arms, actors: Sequence[int], seeds: range
) -> list[Experiment]:
    """The memory tasks at two window lengths, which change the outcome, and a sweep of `actors`."""
    log_updates = updates // 12  # Each row of the log adds m rows to discrepancy.csv.
    tasks = {
        "RepeatPrevious": REPEAT_PREVIOUS | make_schedule(8, updates, log_updates),
        "RepeatPrevious, delay 6": LONG_DELAY | make_schedule(8, updates, log_updates),
        "T-maze": T_MAZE | make_schedule(8, 2 * updates, log_updates),
    }
    sweep: dict[str, Any] = {
        "task": {"RepeatPrevious": REPEAT_PREVIOUS},
        "actors": {n: make_schedule(n, updates, log_updates) for n in actors},
    }
    stored = {"stored state": methods["stored state"]}
    return [
        make_experiment(
            SMALL, methods, {"task": tasks, "sequence_length": [4]}, seeds, "short", FIGURES
        ),
        make_experiment(
            SMALL, methods, {"task": tasks, "sequence_length": [8]}, seeds, "long", FIGURES
        ),
        make_experiment(
            SMALL, WHOLE_EPISODES | FEED_FORWARD, {"task": tasks}, seeds, "baselines", FIGURES[1:]
        ),
        make_experiment(SMALL, stored, sweep, seeds, "actors", ["recurrent-actors"]),
    ]


PAPER = R2D2(
    env_options={"full_action_space": True},
    steps=2_500_000_000,  # 10 billion frames
    warmup_steps=50_000,
    envs=256,
    actor_period=400,
    updates_per_step=0.8 / (64 * 80),  # Each step is trained on 0.8 times.
    capacity=4_000_000,
    replay=ReplayMethod(sampler=Proportional(alpha=0.9), weights=(Importance(beta=0.6),)),
    batch_size=64,
    sequence_length=80,
    burn_in=40,
    n_step=5,
    gamma=0.997,
    width=512,
    learning_rate=1e-4,
    adam_epsilon=1e-3,
    target_period=2_500,
    log_every=25_000_000,
    discrepancy_every=997,
)


def make_atari_task(game: str) -> dict[str, Any]:
    """The settings that select `game`, from pixels."""
    return {"env": f"replaykit/{game}-pixels-v0"}


def make_paper_experiments() -> list[Experiment]:
    """The strategies and the actor sweep on two games, and the complete agent on all 57."""
    tasks = {game: make_atari_task(game) for game in ("Pong", "MsPacman")}
    tasks |= {f"{game}, flickering": tasks[game] | {"wrappers": (Flicker(),)} for game in tasks}
    games = [rom.title().replace("_", "") for rom in load_published_scores().index]
    # Updates per step of one actor are the same for every number of actors.
    actors = {
        n: {"envs": n, "updates_per_step": PAPER.updates_per_step * 256 / n} for n in (64, 256)
    }
    methods = make_methods(40, 20)
    stored = {"stored state": methods["stored state"]}
    return [
        make_experiment(
            PAPER, methods, {"task": tasks, "sequence_length": [80]}, range(5), "long", FIGURES
        ),
        make_experiment(PAPER, FEED_FORWARD, {"task": tasks}, range(5), "baselines", FIGURES[1:]),
        make_experiment(
            PAPER,
            stored,
            {"task": tasks, "actors": actors},
            range(5),
            "actors",
            ["recurrent-actors"],
        ),
        make_experiment(
            PAPER,
            {"R2D2": {}} | FEED_FORWARD,
            {"task": {game: make_atari_task(game) for game in games}},
            seeds=[0],
            name="atari-57",
        ),
    ]


STUDY = Study(
    "recurrent",
    title="stored state and burn-in in recurrent replay",
    quick=make_small_experiments(1_500, make_methods(4), (2, 8, 32), range(6)),
    desk=make_small_experiments(3_000, make_methods(4, 2), (2, 4, 8, 16, 32), range(20)),
    paper=make_paper_experiments(),
    deviations=(
        "DMLab, where the paper compared the strategies, is not covered at any scale. paper "
        "compares them on two Atari games, plain and flickering, and runs the agent on all 57.",
        "quick and desk use three small memory tasks, 32 units, windows of 4 and 8 steps, uniform "
        "replay, 8 actors that explore alike with current weights, and no previous action or "
        "reward as input.",
        "Actors step together in one process and refresh their weights together. A new window "
        "gets the largest priority so far, and not one from its own TD errors.",
        "Discrepancy compares the states after each observation, one step later than the paper's "
        "index, and is a median over windows.",
        "Unconfirmed at paper scale: the run's length, the warm-up, and no sticky actions.",
    ),
)
