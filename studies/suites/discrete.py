"""Replay methods under DQN, on four tasks that take seconds a run."""

from replaykit.agents.dqn import DQN
from replaykit.ranking.suite import Methods, Suite, SuiteTask

# Chosen on seeds from 1000 with uniform replay alone, which learns each task without saturating.
AGENT = DQN(
    steps=20_000,
    capacity=10_000,
    target="double",
    target_period=100,
    epsilon_steps=4_000,
    eval_episodes=5,
    eval_epsilon=0.01,
)
# A reference is the optimal return, except for Acrobot's, which is our choice.
TASKS = {
    "CartPole": SuiteTask("CartPole-v1", 500, random_return=22.3, reference_return=500),
    "Acrobot": SuiteTask("Acrobot-v1", 200, random_return=-200, reference_return=-70),
    "Maze": SuiteTask("replaykit/Maze-v0", 100, random_return=0.044, reference_return=1),
    "FrozenLake": SuiteTask("FrozenLake8x8-v1", 200, random_return=0.002, reference_return=0.913),
}
NAMES = (
    *("per", "rank-per", "lap", "pal", "relo", "laber", "reaper"),
    *("curious", "curious-count", "curious-adversarial"),
    *("truncated-geometric", "swd", "rr-c", "cer", "ere", "aer", "sem"),
    *("lfiw", "lfiw-ratio", "raer", "raer-dagger", "discor"),
    *("remern", "remert", "remert-linear", "remert-adaptive"),
)
BASELINES: Methods = {
    "uniform": {},
    "small FIFO": {"capacity": 1_000},
    **{name: {"replay": name} for name in NAMES},
}

SUITE = Suite(
    "discrete",
    AGENT,
    TASKS,
    BASELINES,
    seeds=range(20),
    title="DQN for 20,000 steps on CartPole, Acrobot, the Dyna maze and FrozenLake, with 20 seeds. "
    "Baselines have their published settings, scaled to the run, and are not tuned.",
)
