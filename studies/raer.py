"""Re-attentive experience replay in off-policy reinforcement learning (Wei et al., 2024)."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from replaykit import Experiment, Study
from replaykit.agents.sac import SAC
from replaykit.envs.reward_noise import RewardNoise
from replaykit.methods.on_policiness import LFIW, RAER
from replaykit.methods.target_accuracy import Temporal
from replaykit.replay import ReplayMethod
from replaykit.stats.final_scores import average_final_evaluations

MEMORY_LENGTHS = (10, 20, 30, 40, 50)
NOISE_SCALES = (0.0, 0.001, 0.01, 0.1, 1.0)
COMPARED_NOISE = 0.01

PAPER = SAC(steps=1_000_000, log_every=5_000, eval_episodes=20)
SMALL = PAPER.replace(hidden=(64, 64), batch_size=64, learning_rate=1e-3, eval_episodes=1)
DESK = SMALL.replace(log_every=10_000, eval_episodes=5, precision="float32")
FULL_SIZE = PAPER.replace(log_every=DESK.log_every, eval_episodes=DESK.eval_episodes)
QUICK = SMALL.replace(steps=4_800, warmup_steps=800, log_every=200)


def make_tasks(*names: str, **changes: Any) -> dict[str, dict[str, Any]]:
    """The MuJoCo tasks `names`, with `changes` to the settings, as points of the `task` axis."""
    return {name: {"env": f"{name}-v4", **changes} for name in names}


def make_methods(base: SAC, memory: int = 50) -> dict[str, dict[str, Any]]:
    """Every method, with buffers in proportion to `base.steps` and RAER's M set to `memory`.

    The classifiers are half as wide as the agent.
    """
    length_ratio = base.steps / PAPER.steps
    classifier: dict[str, Any] = {
        "hidden": [width // 2 for width in base.hidden],
        "learning_rate": base.learning_rate,
    }
    episode_steps = round(1_000 * length_ratio)
    raer = RAER(memory=memory, episode_steps=episode_steps, **classifier)
    lfiw = LFIW(recent=round(100_000 * length_ratio), **classifier)
    matched_lfiw = lfiw.replace(recent=memory * episode_steps)
    capacity = round(100_000 * length_ratio)
    return {
        "SAC": {},
        # Its episodes give figure 5's Re-attention curves.
        "RAER": {"replay": ReplayMethod(weights=(raer,)), "log_episodes": True},
        "AER": {"replay": "aer"},
        "SEM": {"replay": "sem", "capacity": capacity},
        "small FIFO": {"capacity": capacity},
        "RAER†": {"replay": ReplayMethod(weights=(raer, Temporal()))},
        "ReMERT": {"replay": ReplayMethod(weights=(lfiw, Temporal()))},
        "LFIW": {"replay": ReplayMethod(weights=(lfiw,))},
        # Its recent buffer has the size of RAER's, which isolates Re-attention.
        "matched LFIW": {"replay": ReplayMethod(weights=(matched_lfiw,))},
    }


def select_methods(base: SAC, *names: str) -> dict[str, dict[str, Any]]:
    """The methods `names` of `make_methods`, in that order."""
    methods = make_methods(base)
    return {name: methods[name] for name in names}


def is_in_noise_figure(labels: Mapping[str, Any]) -> bool:
    """Figure 7 has RAER† at every noise scale, and the other methods at `COMPARED_NOISE`."""
    return labels["method"] == "RAER†" or labels["noise"] == COMPARED_NOISE


def make_experiments(
    base: SAC, all_tasks: Mapping[str, Any], seeds: Sequence[int], sweep_seed_count: int
) -> list[Experiment]:
    """The experiments of figures 2 to 7.

    The sweeps of M and of noise use only Walker2d, and the first `sweep_seed_count` of `seeds`.
    """
    make_experiment = partial(Experiment, base, seeds=seeds, final_score=average_final_evaluations)
    walker, sweep_seeds = make_tasks("Walker2d"), seeds[:sweep_seed_count]
    noises = {n: {"wrappers": (RewardNoise(scale=n),) if n else ()} for n in NOISE_SCALES}
    return [
        make_experiment(
            select_methods(base, "SAC", "RAER", "AER", "SEM", "small FIFO"),
            {"task": all_tasks},
            name="comparison",
            figures=(
                "raer-2",
                "raer-3",
                "raer-4",
                "raer-ratios",
                "raer-baseline",
                "raer-diagnostics",
            ),
        ),
        make_experiment(
            {"RAER": {}},
            {"task": walker, "memory": {m: make_methods(base, m)["RAER"] for m in MEMORY_LENGTHS}},
            seeds=sweep_seeds,
            name="memory",
            figures=("raer-5",),
        ),
        make_experiment(
            select_methods(base, "SAC", "RAER†", "ReMERT", "LFIW", "matched LFIW"),
            {"task": all_tasks},
            name="replacement",
            figures=("raer-6", "raer-ratios", "raer-diagnostics"),
        ),
        make_experiment(
            select_methods(base, "SAC", "RAER†", "ReMERT"),
            {"task": walker, "noise": noises},
            seeds=sweep_seeds,
            name="noise",
            figures=("raer-7",),
            where=is_in_noise_figure,
        ),
    ]


# Walker2d is chosen for its large published gap between RAER and SAC.
FULL_SIZE_EXPERIMENT = Experiment(
    FULL_SIZE,
    select_methods(FULL_SIZE, "SAC", "RAER", "matched LFIW"),
    {"task": make_tasks("Walker2d")},
    seeds=range(110, 116),
    final_score=average_final_evaluations,
    name="full-size",
    figures=("raer-full-size",),
)
DESK_TASKS = make_tasks("Walker2d", "Hopper", "HalfCheetah")
PAPER_TASKS = make_tasks("Walker2d", "Ant", "Hopper")
PAPER_TASKS |= make_tasks("HalfCheetah", "Humanoid", "Swimmer", steps=2_000_000)

STUDY = Study(
    "raer",
    title="re-attentive replay and its baselines, with SAC on MuJoCo",
    quick=make_experiments(QUICK, make_tasks("Walker2d", "Hopper"), range(5), 5),
    desk=[*make_experiments(DESK, DESK_TASKS, range(100, 110), 5), FULL_SIZE_EXPERIMENT],
    paper=make_experiments(PAPER, PAPER_TASKS, range(10), 10),
    deviations=(
        "Tasks are Gymnasium's v4, not v2.",
        "Every arm has the same batch size. The authors' code doubles it for ReMERT and RAER†.",
        "quick and desk use 64×64 networks, batch 64, rate 0.001 and a classifier half as wide, "
        "except that desk's full-size experiment has the paper's agent.",
        "desk takes 1M steps on 3 of the 6 tasks, and evaluates 5 episodes every 10,000 steps. Its "
        "sweeps of M and of noise have 5 seeds. Ant is left out, as this agent hardly learns it.",
        "quick takes 4,800 steps on 2 tasks, with 5 seeds, a shorter warm-up and 1 episode an "
        "evaluation. It shrinks the recent-data buffers and SEM's capacity in proportion.",
        "Unconfirmed at every scale: which method SEM is and its capacity, AER's constants, "
        "LFIW's buffer size, ReMERT's temporal form, and the definition of figure 3's stages.",
    ),
)
