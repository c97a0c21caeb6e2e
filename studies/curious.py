"""Curious Replay for Model-based Adaptation (Kauvar et al., 2023; arXiv 2306.15934)."""

from collections.abc import Mapping, Sequence
from typing import Any

from replaykit import Experiment, Study
from replaykit.agents.dreamer import (
    SIZES,
    TINY_DREAMER,
    TINY_MODEL,
    TINY_PLAN2EXPLORE,
    Dreamer,
    HeldOut,
    ModelLearner,
    Plan2Explore,
    Size,
)
from replaykit.methods.curious import Adversarial, CountBased, Curious, TemporalDifference
from replaykit.replay import ReplayMethod, Uniform
from replaykit.stats.final_scores import compute_crafter_score

ARENA, CRAFTER = "replaykit/Arena-v0", "replaykit/Crafter-v0"
PATH_STEPS = 3_000
type Arms = dict[str, Any]


def make_methods(*names: str, **options: Any) -> Arms:
    """The methods `names`, with `options` for Curious Replay and its two terms."""
    samplers = {
        "uniform": Uniform(),
        "curious": Curious(**options),
        "count": CountBased(**options),
        "adversarial": Adversarial(**options),
        "TD": TemporalDifference(),
        "curious, c = 400": Curious(c=400, initial_priority=4_000, **options),
    }
    return {name: {"replay": ReplayMethod(sampler=samplers[name])} for name in names}


def make_random_play(base: ModelLearner) -> ModelLearner:
    """Independent uniform actions in the environment of `base`, without learning."""
    copied = {name: getattr(base, name) for name in ("env", "env_options", "steps", "log_every")}
    return TINY_MODEL.replace(**copied, updates_per_step=0, capacity=100)


ABLATION = ("uniform", "curious", "count", "adversarial")
ARENA_SETTINGS: dict[str, Any] = {"env": ARENA, "predict_rewards": False, "action_correlation": 0.9}

# The authors ran this experiment on DreamerV2, whose replay differs in these options.
V2_SAMPLER = {"subtract_minimum": True, "count_first": False, "refresh_first_row": False}
V2_MODEL: dict[str, Any] = {
    "size": Size(recurrent=200, width=400, layers=4, depth=48),
    "batch_length": 50,
    "updates_per_step": 1 / 5,
    "model_rate": 3e-4,
    "anchor": "second",
    "release_every": 250,
    "release_at_episode_end": True,
    "report_kl": False,
    "capacity": 2_000_000,
}
PAPER_ARENA = {"sensor": "camera", "width": 9.3}  # The paper's width, in agent diameters.
PAPER_BALL_AT, PAPER_OBSERVED_STEPS = 250_000, 500_000  # Each step there is two control steps.


# Stage A. For each seed, the arms share their initial weights and one stream of random play.
def make_held_out_sets(since: int, windows: int = 128) -> HeldOut:
    """Held-out sets with and without the ball, of `windows` windows, scored from step `since`."""
    sets: dict[str, Any] = {"ball": {"ball_at": 0}, "no_ball": {"ball_at": None}}
    return HeldOut(sets=sets, since=since, windows=windows)


def make_adaptation_experiment(
    ball_at: int, designs: Mapping[str, tuple[str, str]], methods: Sequence[str], seed_count: int
) -> Experiment:
    """Model learning on random play, with a ball from step `ball_at`.

    `designs` maps each task's name to its (sensor, schedule).
    """
    schedules = {
        "slow": {"release_every": 500, "updates_per_step": 1 / 8, "steps": ball_at + 2_400},
        "fast": {"release_every": 100, "updates_per_step": 1 / 4, "steps": ball_at + 2_000},
    }
    base = TINY_MODEL.replace(**ARENA_SETTINGS, batch_size=16, model_rate=1e-3, warmup_steps=0)
    base = base.replace(env_options={"ball_at": ball_at}, held_out=make_held_out_sets(ball_at))
    tasks = {
        name: {"env_options.sensor": sensor, **schedules[schedule]}
        for name, (sensor, schedule) in designs.items()
    }
    return Experiment(
        base.replace(log_every=200, log_episodes=False),
        make_methods(*methods, subtract_minimum=True),
        {"task": tasks},
        range(seed_count),
        "adaptation",
        ["curious-adaptation"],
    )


# The first two designs differ in sensor and schedule at once. The other two separate them.
DESIGNS = {"broad rays": ("broad", "slow"), "thin rays": ("thin", "fast")}
CROSSED_DESIGNS = {"broad rays, fast": ("broad", "fast"), "thin rays, slow": ("thin", "slow")}

PAPER_ADAPTATION = Experiment(
    ModelLearner(
        **ARENA_SETTINGS,
        **V2_MODEL,
        env_options=PAPER_ARENA | {"ball_at": PAPER_BALL_AT},
        steps=PAPER_BALL_AT + 100_000,
        held_out=make_held_out_sets(PAPER_BALL_AT, windows=32),
        log_every=2_500,
    ),
    make_methods(*ABLATION, **V2_SAMPLER),
    {"task": {"camera": {}}},
    range(5),
    "adaptation",
    ["curious-adaptation"],
)


# Stage B. Plan2Explore chooses the actions.
CONTROL_ARMS = ("uniform", "curious", "independent random", "correlated random")


def make_interaction_experiment(
    base: Plan2Explore,
    methods: Arms,
    ball_at: int,
    observed_steps: int,
    seeds: range,
    *,
    control: bool = True,
) -> Experiment:
    """Exploration for `observed_steps` after the ball appears at step `ball_at`.

    `control` adds a task of the same length that has the ball from the start.
    """
    tasks = {"ball appears": {"env_options.ball_at": ball_at, "env_options.path_steps": PATH_STEPS}}
    if control:
        tasks["ball throughout"] = {"env_options.ball_at": 0}
    base = base.replace(log_episodes=False, steps=ball_at + observed_steps)
    random = make_random_play(base)
    baselines: Arms = {
        "small FIFO": {"capacity": observed_steps // 10},
        "independent random": random,  # The authors' baseline.
        "correlated random": random.replace(action_correlation=base.action_correlation),
    }
    return Experiment(
        base,
        methods | baselines,
        {"task": tasks},
        seeds,
        "interaction",
        ["curious-interaction"],
        where=lambda labels: labels["task"] == "ball appears" or labels["method"] in CONTROL_ARMS,
    )


# In the 4 m arena of stage A, random play hits the ball too often to be a useful baseline.
EXPLORER = TINY_PLAN2EXPLORE.replace(
    **ARENA_SETTINGS,
    env_options={"width": 8},
    learn_task=False,
    updates_per_step=1 / 4,
    warmup_steps=500,
)
PAPER_EXPLORER = Plan2Explore(
    **ARENA_SETTINGS,
    **V2_MODEL,
    env_options=PAPER_ARENA,
    learn_task=False,
    gamma=0.99,
    actor_critic_rate=8e-5,
    entropy_scale=1e-4,
)


def make_crafter_experiment(base: Dreamer, seed_count: int) -> Experiment:
    """Uniform and Curious Replay on Crafter, with the official score as `final_score`."""
    base = base.replace(env=CRAFTER)
    methods = make_methods("uniform", "curious") | {"random": make_random_play(base)}
    return Experiment(
        base,
        methods,
        {},
        range(seed_count),
        "crafter",
        ["curious-crafter"],
        final_score=compute_crafter_score,
        final_score_table="episodes",
    )


# The image loss sums 12,288 values, so it is scaled down to leave the reward loss some weight.
TINY_CRAFTER = TINY_DREAMER.replace(
    observation_scale=0.02, model_rate=1e-3, updates_per_step=1 / 4, entropy_scale=3e-3
)


# The published entropy bonus. On seeds from 1000, neither 0.003 nor the preset's 0.01 did better.
TINY_CONTROL = TINY_DREAMER.replace(entropy_scale=3e-4)


def make_control_experiment(
    base: Dreamer, tasks: Mapping[str, Any], seeds: range, name: str = "control"
) -> Experiment:
    """Uniform and Curious Replay on the DeepMind Control `tasks`."""
    methods = make_methods("uniform", "curious") | {"random": make_random_play(base)}
    return Experiment(base, methods, {"task": tasks}, seeds, name, ["curious-control"])


def make_control_tasks(
    repeats: Mapping[str, int], steps: int, change: str = "", **options: Any
) -> Arms:
    """Points of the `task` axis. `repeats` maps each task to its action repeat.

    `change` labels a variant, and `options` go to its environment.
    """
    return {
        f"{task}, {change}" if change else task: {
            "env": f"replaykit/dmc-{task}-v0",
            "env_options": {"action_repeat": repeat, **options},
            "steps": steps,
        }
        for task, repeat in repeats.items()
    }


def make_pixel_tasks(tasks: str, steps: int, change: str = "", **options: Any) -> Arms:
    """The whitespace-separated `tasks` from pixels, with an action repeat of 2."""
    repeats = dict.fromkeys(tasks.split(), 2)
    return make_control_tasks(repeats, steps, change, obs_type="pixels", **options)


SUITE = """
    acrobot-swingup ball_in_cup-catch cartpole-balance cartpole-balance_sparse cartpole-swingup
    cartpole-swingup_sparse cheetah-run finger-spin finger-turn_easy finger-turn_hard hopper-hop
    hopper-stand pendulum-swingup quadruped-run quadruped-walk reacher-easy reacher-hard walker-run
    walker-stand walker-walk
"""
CONSTRAINED_TASKS = "acrobot-swingup ball_in_cup-catch cartpole-swingup_sparse cheetah-run"
BACKGROUND_SWAP_TASKS = "ball_in_cup-catch cartpole-swingup cheetah-run walker-walk"
PAPER_CONTROL = (
    make_pixel_tasks(SUITE, 500_000)
    | make_pixel_tasks(CONSTRAINED_TASKS, 500_000, "constrained", release_at=250_000)
    | make_pixel_tasks(
        BACKGROUND_SWAP_TASKS, 1_500_000, "background swap", swap_at=(500_000, 1_000_000)
    )
)

STUDY = Study(
    "curious",
    title="Curious Replay for world models",
    quick=[
        make_adaptation_experiment(5_000, DESIGNS, ABLATION, seed_count=5),
        make_interaction_experiment(
            EXPLORER,
            make_methods("uniform", "curious", "TD", subtract_minimum=True),
            ball_at=3_000,
            observed_steps=3_000,
            seeds=range(5),
            control=False,
        ),
        make_crafter_experiment(TINY_CRAFTER.replace(steps=1_500), seed_count=2),
        make_control_experiment(
            TINY_CONTROL.replace(log_every=250),
            make_control_tasks({"cartpole-swingup": 8}, 4_000)
            | make_control_tasks({"cartpole-swingup": 8}, 4_000, "constrained", release_at=2_000),
            range(5),
        ),
    ],
    desk=[
        make_adaptation_experiment(
            10_000, DESIGNS | CROSSED_DESIGNS, [*ABLATION, "curious, c = 400"], seed_count=10
        ),
        make_interaction_experiment(
            EXPLORER,
            make_methods(*ABLATION, "TD", subtract_minimum=True),
            20_000,
            10_000,
            seeds=range(100, 110),
        ),
        make_crafter_experiment(TINY_CRAFTER.replace(steps=40_000), seed_count=2),
        make_control_experiment(
            TINY_CONTROL.replace(log_every=800),
            make_control_tasks({"cartpole-swingup": 8, "cheetah-run": 4}, 20_000),
            range(100, 105),
        ),
        make_control_experiment(
            TINY_CONTROL.replace(log_every=800),
            make_control_tasks({"cheetah-run": 4}, 20_000, "constrained", release_at=10_000),
            range(100, 125),  # Enough to detect a difference of about 20 in return.
            "constrained",
        ),
    ],
    paper=[
        PAPER_ADAPTATION,
        make_interaction_experiment(
            PAPER_EXPLORER,
            make_methods(*ABLATION, "TD", **V2_SAMPLER),
            PAPER_BALL_AT,
            PAPER_OBSERVED_STEPS,
            range(5),
        ),
        make_crafter_experiment(Dreamer(size=SIZES["XL"], steps=1_000_000), seed_count=10),
        make_control_experiment(Dreamer(log_every=10_000), PAPER_CONTROL, range(5)),
    ],
    deviations=(
        "At every scale Plan2Explore runs on DreamerV3, where the paper used DreamerV2, and in our "
        "own arena of sliding spheres. Model adaptation is measured on shared random play.",
        "quick and desk use tiny networks with larger learning rates, rays in place of the "
        "camera, and control tasks from state, so they have no background swap.",
        "quick and desk play Crafter for 1,500 and 40,000 steps, not a million, and leave its "
        "claim as not run. They weigh its image loss by 0.02.",
        "paper swaps generated backgrounds, not photographs, and renders with coarse shadows and "
        "without antialiasing.",
        "Unconfirmed at every scale: what separates two interactions, the held-out sets, the "
        "critic behind TD priorities in the arena, seed counts, and the lengths and choice of "
        "the changing control tasks.",
    ),
)
