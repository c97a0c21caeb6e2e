"""DQN in one file, in CleanRL's style, with a vector environment and a replaykit buffer.

Run it as `python docs/examples/dqn_vector_env.py --replay per`.
"""

import argparse
from copy import deepcopy

import gymnasium as gym
import numpy as np
import torch
from torch import nn

from replaykit.methods import method_named
from replaykit.replay import ReplayBuffer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--env", default="CartPole-v1")
parser.add_argument("--replay", default="per", help="uniform, or a method that needs only td_error")
parser.add_argument("--num-envs", type=int, default=8)
parser.add_argument("--total-steps", type=int, default=60_000, help="over all environments")
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()
WARMUP_STEPS, BATCH_SIZE, TARGET_PERIOD = 1_000, 128, 100

torch.manual_seed(args.seed)
rng = np.random.default_rng(args.seed)
envs = gym.wrappers.vector.RecordEpisodeStatistics(gym.make_vec(args.env, args.num_envs, "sync"))
buffer = ReplayBuffer.from_env(
    envs,
    50_000,
    method=method_named(args.replay),
    n_step=3,
    gamma=0.99,
    total_steps=args.total_steps,
    seed=args.seed,
)

(observation_size,), action_count = envs.single_observation_space.shape, envs.single_action_space.n
q_network = nn.Sequential(
    *(nn.Linear(observation_size, 128), nn.ReLU()),
    *(nn.Linear(128, 128), nn.ReLU()),
    nn.Linear(128, action_count),
)
target_network = deepcopy(q_network).requires_grad_(False)
optimizer = torch.optim.Adam(q_network.parameters(), lr=1e-3)

observation, _ = envs.reset(seed=args.seed)
for iteration in range(1, args.total_steps // args.num_envs + 1):
    step = iteration * args.num_envs
    epsilon = max(0.02, 1 - 4 * step / args.total_steps)
    greedy_action = q_network(torch.as_tensor(observation).float()).argmax(1).numpy()
    random_action = rng.integers(action_count, size=args.num_envs)
    action = np.where(rng.random(args.num_envs) < epsilon, random_action, greedy_action)
    next_observation, reward, terminated, truncated, info = envs.step(action)
    # The buffer skips reset steps and keeps final observations.
    buffer.add(observation, action, reward, next_observation, terminated, truncated, info)
    observation = next_observation
    if step < WARMUP_STEPS:
        continue

    batch = buffer.sample(BATCH_SIZE)
    next_value = target_network(torch.as_tensor(batch.next_observation).float()).amax(1)
    # `discount` is gamma^k after k steps, or 0 after termination.
    target = torch.as_tensor(batch.reward) + torch.as_tensor(batch.discount) * next_value
    q_values = q_network(torch.as_tensor(batch.observation).float())
    q = q_values.gather(1, torch.as_tensor(batch.action)[:, None]).squeeze(1)
    td_error = (target - q).detach().numpy()
    weights = torch.as_tensor(buffer.loss_weights(batch, td_error=td_error))
    loss = (weights * nn.functional.huber_loss(q, target, reduction="none")).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    buffer.update(batch, td_error=td_error)

    if iteration % TARGET_PERIOD == 0:
        target_network.load_state_dict(q_network.state_dict())
        mean_return, age = np.mean(envs.return_queue), buffer.diagnostics()["replay_age"]
        print(f"step={step} return={mean_return:.1f} replay_age={age:.0f}")
envs.close()
