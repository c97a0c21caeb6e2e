"""Atari from pixels: Rainbow, DQN, and the replay of frame stacks."""

import numpy as np

from benchmarks.agents import measure_agent, measure_sb3_model
from benchmarks.harness import Case, Side, Timing, measure_rate

ENV, WARMUP, BATCH = "replaykit/Pong-pixels-v0", 100, 32
ITEMS, EPISODE = 50_000, 1_000
GAMES = ("Pong", "Seaquest", "UpNDown")
"""Of the 26 Atari 100k games: one of the most static screens, the median, and the least static."""


def measure_rainbow() -> Timing:
    from replaykit.agents.rainbow import Rainbow

    return measure_agent(Rainbow(env=ENV, warmup_steps=WARMUP, eval_episodes=0), 1)


def measure_rainbow_network() -> Timing:
    """A step's acting, loss, gradient and Adam, without the game, the replay or the loop."""
    from replaykit.agents.rainbow import Rainbow
    from replaykit.training.loop import TrainingLoop

    settings = Rainbow(env=ENV, warmup_steps=WARMUP, eval_episodes=0)
    settings.initialize_worker(settings.get_worker_context())
    training = settings.start([settings], [0])
    assert isinstance(training, TrainingLoop)
    agent, envs = training.agent, training.envs
    while not agent.updates:
        training.advance()
    batch = agent.replay.sample(BATCH)

    def run_step() -> float:
        agent.act(envs.observation, envs.first, training.active)
        agent.train_step(batch)  # type: ignore[attr-defined]
        return 1

    return measure_rate(run_step)


def measure_dqn(game: str) -> Timing:
    from replaykit.agents.dqn import DQN

    env = f"replaykit/{game}-pixels-v0"
    settings = DQN(env=env, hidden=(512,), updates_per_step=1 / 4, learning_rate=1e-4)
    return measure_agent(
        settings.replace(warmup_steps=WARMUP, eval_episodes=0, max_grad_norm=10), 1
    )


def measure_sb3(game: str) -> Timing:
    from stable_baselines3 import DQN
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    env = VecFrameStack(make_atari_env(f"ale_py:{game}NoFrameskip-v4", seed=0), 4)
    model = DQN(
        "CnnPolicy",
        env,
        buffer_size=10_000,
        learning_starts=WARMUP,
        batch_size=BATCH,
        train_freq=4,
        # It skips the network when it explores, so start at the rate where most steps are taken.
        exploration_initial_eps=0.05,
        device="cpu",
    )
    model.learn(WARMUP + 40)
    return measure_sb3_model(model, 40)


def make_episode() -> tuple[np.ndarray, np.ndarray]:
    """Zero-padded stacks of random frames [steps + 1, 4, 84, 84], and TD errors."""
    rng = np.random.default_rng(0)
    frames = rng.integers(256, size=(EPISODE + 4, 84, 84), dtype=np.uint8)
    frames[:3] = 0
    stacks = np.stack([frames[t : t + 4] for t in range(EPISODE + 1)])
    return stacks, rng.random((EPISODE, BATCH), np.float32)


def measure_frame_replay() -> Timing:
    from replaykit.replay import Field, Importance, Proportional, ReplayBuffer, ReplayMethod

    method = ReplayMethod(sampler=Proportional(), weights=(Importance(),))
    buffer = ReplayBuffer(ITEMS, Field((4, 84, 84), np.uint8), method=method, frame_stack=4)
    stacks, errors = make_episode()

    def run_cycles(learn: bool = True) -> float:
        for t in range(EPISODE):
            buffer.add(stacks[t], 0, 1.0, stacks[t + 1], t == EPISODE - 1)
            if learn:
                batch = buffer.sample(BATCH)
                buffer.loss_weights(batch)
                buffer.update(batch, td_error=errors[t])
        return EPISODE

    while len(buffer) < ITEMS:
        run_cycles(learn=False)
    return measure_rate(run_cycles)


def measure_cpprb(stored_once: bool) -> Timing:
    from cpprb import PrioritizedReplayBuffer

    stacks, errors = make_episode()
    fields = {"obs": {"shape": (4, 84, 84), "dtype": np.uint8}, "act": {}, "rew": {}, "done": {}}
    if stored_once:  # It compresses along the last axis.
        stacks = np.ascontiguousarray(np.moveaxis(stacks, 1, 3))
        fields["obs"] = {"shape": (84, 84, 4), "dtype": np.uint8}
        buffer = PrioritizedReplayBuffer(ITEMS, fields, next_of="obs", stack_compress="obs")
    else:
        buffer = PrioritizedReplayBuffer(ITEMS, fields, next_of="obs")
    zeros = np.zeros(EPISODE)
    for _ in range(ITEMS // EPISODE):
        buffer.add(obs=stacks[:-1], act=zeros, rew=zeros, next_obs=stacks[1:], done=zeros)
        buffer.on_episode_end()

    def run_cycles() -> float:
        for t in range(EPISODE):
            buffer.add(obs=stacks[t], act=0, rew=1.0, next_obs=stacks[t + 1], done=0)
            buffer.update_priorities(buffer.sample(BATCH)["indexes"], errors[t])
        buffer.on_episode_end()
        return EPISODE

    return measure_rate(run_cycles)


CASES = [
    Case(
        "atari-rainbow",
        "Data-efficient Rainbow on Pong, float32",
        "steps",
        Side("one run", measure_rainbow),
        [Side("its network work alone", measure_rainbow_network)],
    ),
    *(
        Case(
            f"atari-dqn-{game.lower()}",
            f"DQN on {game}, Mnih et al.'s network, an update every 4 steps, float32",
            "steps",
            Side("one run", measure_dqn, {"game": game}),
            [Side("Stable-Baselines3", measure_sb3, {"game": game}, peer="sb3")],
        )
        for game in GAMES
    ),
    Case(
        "replay-frames",
        "Add, sample 32 Atari frame stacks with weights, update, 50k items",
        "cycles",
        Side("frames stored once", measure_frame_replay),
        [
            Side("cpprb, frames stored once", measure_cpprb, {"stored_once": True}, peer="cpprb"),
            Side(
                "cpprb, four times the memory", measure_cpprb, {"stored_once": False}, peer="cpprb"
            ),
        ],
    ),
]
