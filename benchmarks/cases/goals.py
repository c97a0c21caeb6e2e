"""Hindsight replay against Stable-Baselines3's, and the cost of prior data, wrappers and fields."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.agents import measure_agent, measure_sb3_model
from benchmarks.harness import Case, Side, Timing

BIT_COUNT = 16


def measure_hindsight(runs: int) -> Timing:
    from replaykit.agents.dqn import DQN

    settings = DQN(env="replaykit/BitFlip-v0", env_options={"bits": BIT_COUNT}, batch_size=128)
    return measure_agent(settings.replace(replay="her", warmup_steps=100, eval_episodes=0), runs)


def measure_sb3_hindsight() -> Timing:
    from stable_baselines3 import DQN, HerReplayBuffer
    from stable_baselines3.common.envs import BitFlippingEnv

    model = DQN(
        "MultiInputPolicy",
        BitFlippingEnv(BIT_COUNT),
        replay_buffer_class=HerReplayBuffer,
        buffer_size=100_000,
        learning_starts=100,
        batch_size=128,
        train_freq=1,
        target_update_interval=250,
        policy_kwargs={"net_arch": [64, 64]},
        device="cpu",
    )
    return measure_sb3_model(model, 200)


def measure_sac(has_prior_data: bool = False, is_normalized: bool = False) -> Timing:
    import gymnasium as gym

    from replaykit.agents.sac import SAC
    from replaykit.replay import ReplayBuffer

    settings = SAC(env="Pendulum-v1", hidden=(64, 64), batch_size=64, eval_episodes=0)
    settings = settings.replace(warmup_steps=100, precision="float32")
    if is_normalized:
        settings = settings.replace(wrappers=gym.wrappers.NormalizeObservation)
    with TemporaryDirectory() as directory:
        if has_prior_data:
            envs = gym.make_vec(settings.env, 10, "sync")
            buffer, (observation, _) = ReplayBuffer.from_env(envs, 20_000), envs.reset(seed=0)
            for _ in range(2_000):
                action = envs.action_space.sample()
                next_observation, reward, terminated, truncated, _ = envs.step(action)
                buffer.add(observation, action, reward, next_observation, terminated, truncated)
                observation = next_observation
            buffer.save(path := Path(directory, "prior.npz"))
            settings = settings.replace(prior_data=path)
        return measure_agent(settings, 1)


def create_image_env() -> Any:
    """CartPole's state beside a constant 64×64 RGB image, so that rendering is not timed."""
    import gymnasium as gym
    import numpy as np

    env, image = gym.make("CartPole-v1"), np.random.default_rng(0).integers(256, size=(64, 64, 3))
    image_space = gym.spaces.Box(0, 255, image.shape, np.uint8)
    space = gym.spaces.Dict(image=image_space, state=env.observation_space)
    fields = {"image": image.astype(np.uint8)}
    return gym.wrappers.TransformObservation(env, lambda state: fields | {"state": state}, space)


def measure_fields() -> Timing:
    import gymnasium as gym

    from replaykit.agents.dqn import DQN

    gym.register("ImageCartPole-v0", f"{__name__}:create_image_env")
    settings = DQN(env="ImageCartPole-v0", hidden=(256, 64), capacity=10_000, eval_episodes=0)
    return measure_agent(settings.replace(warmup_steps=100), 1)


def measure_sb3_fields() -> Timing:
    from stable_baselines3 import DQN

    # Its extractor ends in a layer of 256, which is the first of `hidden` above.
    model = DQN(
        "MultiInputPolicy",
        create_image_env(),
        buffer_size=10_000,
        learning_starts=20,
        train_freq=1,
        policy_kwargs={"net_arch": [64]},
        device="cpu",
    )
    return measure_sb3_model(model, 40)


HINDSIGHT_WORK = "DQN with hindsight replay on 16-bit flipping, 64×64, batch 128"
SB3_HINDSIGHT = Side("Stable-Baselines3", measure_sb3_hindsight, peer="sb3")
SAC_WORK, PLAIN_SAC = "SAC on Pendulum, 64×64, batch 64, one run", Side("without", measure_sac)
CASES = [
    *(
        Case(
            name,
            HINDSIGHT_WORK,
            "steps",
            Side(label, measure_hindsight, {"runs": runs}),
            [SB3_HINDSIGHT],
        )
        for name, label, runs in (("her-alone", "one run", 1), ("her-pack", "pack of 16", 16))
    ),
    Case(
        "prior-data",
        SAC_WORK,
        "steps",
        Side("half from prior data", measure_sac, {"has_prior_data": True}),
        [PLAIN_SAC],
    ),
    Case(
        "wrappers",
        SAC_WORK,
        "steps",
        Side("NormalizeObservation", measure_sac, {"is_normalized": True}),
        [PLAIN_SAC],
    ),
    Case(
        "dict-observations",
        "DQN on a 64×64 RGB image beside a state, batch 32",
        "steps",
        Side("one run", measure_fields),
        [Side("Stable-Baselines3", measure_sb3_fields, peer="sb3")],
    ),
]
