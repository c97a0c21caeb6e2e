"""Replay methods under a small SAC, on three MuJoCo tasks."""

from replaykit.agents.sac import SAC
from replaykit.ranking.suite import Methods, Suite, SuiteTask

# Chosen on seeds from 1000 with uniform replay alone, which learns each task without saturating.
AGENT = SAC(
    steps=100_000,
    capacity=50_000,
    warmup_steps=2_000,
    hidden=(64, 64),
    batch_size=64,
    learning_rate=1e-3,
    precision="float32",
    log_every=5_000,
    eval_episodes=2,
)
# A reference is full-size SAC's published return after 1M steps (Lee et al., 2025), rounded.
TASKS = {
    "HalfCheetah": SuiteTask("HalfCheetah-v5", 1_000, random_return=-285, reference_return=11_300),
    "Hopper": SuiteTask("Hopper-v5", 1_000, random_return=17, reference_return=2_800),
    "Walker2d": SuiteTask("Walker2d-v5", 1_000, random_return=2, reference_return=4_500),
}
NAMES = (
    *("per", "lap", "relo", "laber"),
    *("truncated-geometric", "swd", "cer", "ere", "aer", "sem"),
    *("lfiw", "raer", "remert"),
)
BASELINES: Methods = {
    "uniform": {},
    "small FIFO": {"capacity": 5_000},
    **{name: {"replay": name} for name in NAMES},
}

SUITE = Suite(
    "continuous",
    AGENT,
    TASKS,
    BASELINES,
    seeds=range(10),
    title="SAC with 64×64 networks for 100,000 steps on HalfCheetah, Hopper and Walker2d, with 10 "
    "seeds. Baselines have their published settings, scaled to the run, and are not tuned.",
)
