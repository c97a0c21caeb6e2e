"""A `ReplayBuffer` behind the interface of Stable-Baselines3's buffers."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common import buffers
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor

from replaykit.errors import UsageError
from replaykit.replay.batch import Batch
from replaykit.replay.buffer import ReplayBuffer
from replaykit.replay.components import ReplayMethod
from replaykit.replay.layout import Field, to_dict
from replaykit.replay.learner import LearnerSpec

SUPPLIED_NEEDS = {
    *("transitions", "loss", "td_error", "critic_errors", "target_errors", "next_action"),
    *("q_values", "policy_actions"),
}


class Samples(NamedTuple):
    """The fields of Stable-Baselines3's samples. Discrete actions and the last three are [B, 1]."""

    observations: PyTorchObs
    actions: Tensor
    next_observations: PyTorchObs
    dones: Tensor
    rewards: Tensor
    discounts: Tensor
    """γ^k after k steps, or 0 after termination."""


@dataclass(frozen=True, kw_only=True)
class BufferConfig:
    """The settings on which a model and its buffer must agree."""

    replay_method: ReplayMethod
    observation_space: spaces.Space
    action_space: spaces.Space
    n_envs: int
    n_steps: int
    critic_count: int
    handle_timeout_termination: bool = True
    frame_stack: int = 1


class MethodReplayBuffer(buffers.ReplayBuffer):
    """Stores raw observations and rewards in `replay`, and normalizes them when sampling."""

    def __init__(
        self,
        config: BufferConfig,
        buffer_size: int,
        gamma: float,
        learner: LearnerSpec,
        total_steps: int,
        seed: int,
    ) -> None:
        # Skips the direct base class, which would allocate its own arrays.
        buffers.BaseBuffer.__init__(
            self,
            max(buffer_size // config.n_envs, 1),
            config.observation_space,
            config.action_space,
            learner.device,
            config.n_envs,
        )
        self.config, self.learner, self.total_steps, self.seed = config, learner, total_steps, seed
        self.gamma = self._initial_gamma = gamma
        self.handle_timeout_termination = config.handle_timeout_termination
        is_discrete = isinstance(config.action_space, spaces.Discrete)
        self._action_field = Field((), np.int64) if is_discrete else Field((self.action_dim,))
        self._archive = b""
        """The saved `replay`, from unpickling until its first use."""
        self.latest_batch = Batch()
        self.reports: dict[str, np.ndarray] = {}
        """The learner's fields for `latest_batch`."""

    @cached_property
    def replay(self) -> ReplayBuffer:
        """Built on first use, since a method may need the model's environment and device."""
        config = self.config
        replay = ReplayBuffer(
            self.buffer_size * self.n_envs,
            config.observation_space,
            self._action_field,
            method=config.replay_method,
            n_step=config.n_steps,
            gamma=self._initial_gamma,  # `replay.load` requires the value of the saved buffer.
            frame_stack=config.frame_stack,
            num_envs=self.n_envs,
            autoreset_mode="disabled",  # The model passes final observations, and no reset steps.
            total_steps=self.total_steps,
            seed=self.seed,
            learner=self.learner,
        )
        layout = replay.pack.store.layout
        replay.method.check("Stable-Baselines3", SUPPLIED_NEEDS, layout, self.n_envs)
        if self._archive:
            with TemporaryDirectory() as directory:
                (path := Path(directory, "replay.npz")).write_bytes(self._archive)
                replay.load(path)
            self._archive = b""
        replay.pack.store.validate_reset = None  # Each `learn` call may reset the environments.
        return replay

    @property
    def method(self) -> ReplayMethod:
        """The method, scaled to `total_steps`."""
        return self.replay.method

    @property
    def step_count(self) -> int:
        """The steps added so far, over all environments."""
        return int(self.replay.pack.store.step_counts[0]) * self.n_envs

    def reset(self) -> None:
        super().reset()
        vars(self).pop("replay", None)
        self._archive = b""

    def size(self) -> int:
        """The number of transitions of each environment that can be sampled."""
        return len(self.replay) // self.n_envs

    def set_total_steps(self, total_steps: int) -> None:
        """Scale the method to a run of `total_steps` steps."""
        if not self.step_count:
            self.total_steps = total_steps
            self.reset()
        elif total_steps != self.total_steps:
            self.replay.set_total_steps(total_steps)
            self.total_steps = total_steps

    def add(
        self,
        obs: Any,
        next_obs: Any,
        action: np.ndarray,
        reward: np.ndarray,
        done: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        terminated = done = np.asarray(done, bool)
        if self.handle_timeout_termination and True in done.tolist():  # Faster than any().
            terminated = done & [not info.get("TimeLimit.truncated") for info in infos]
        action = action.reshape(self.n_envs, *self._action_field.shape)
        self.replay.pack.add(obs, action, reward, next_obs, terminated, done)
        self.pos = (self.pos + 1) % self.buffer_size
        self.full |= self.pos == 0

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> Samples:  # type: ignore[override]
        self.replay.pack.windows.gamma[0] = self.gamma  # type: ignore[attr-defined]
        self.latest_batch = batch = self.replay.sample(batch_size)
        reward = self._normalize_returns(batch, env) if env and env.norm_reward else batch.reward
        return Samples(
            observations=self.convert_observations(batch.observation, env),
            actions=self.convert_actions(batch.action),
            next_observations=self.convert_observations(batch.next_observation, env),
            dones=self._convert_array((batch.discount == 0).astype(np.float32), (1,)),
            rewards=self._convert_array(reward, (1,)),
            discounts=self._convert_array(batch.discount, (1,)),
        )

    def convert_observations(self, observation: Any, env: VecNormalize | None) -> PyTorchObs:
        """Stored observations [B, ...] as a network's input, normalized by `env`."""
        if isinstance(observation, np.ndarray) and observation.dtype.names:
            observation = to_dict(observation)
        observation = self._normalize_obs(observation, env)
        if isinstance(observation, dict):
            return {
                key: self._convert_array(observation[key], shape)
                for key, shape in self.obs_shape.items()  # type: ignore[attr-defined]
            }
        return self._convert_array(observation, self.obs_shape)

    def convert_actions(self, action: np.ndarray) -> Tensor:
        """Stored actions [B, ...] as a network's input [B, action_dim]."""
        return self._convert_array(action, (self.action_dim,))

    def _convert_array(self, array: np.ndarray, shape: tuple[int, ...]) -> Tensor:
        return torch.from_numpy(array.reshape(-1, *shape)).to(self.device)

    def _normalize_returns(self, batch: Batch, env: VecNormalize) -> np.ndarray:
        """Σ_j γ^j normalize(r_j). Normalization clips, so it cannot be applied to the sum."""
        if self.config.n_steps == 1:
            return env.normalize_reward(batch.reward)
        store, runs = self.replay.pack.store, self.replay.pack.run_indices
        offsets = np.arange(self.config.n_steps)
        ids = batch.ids[None, :, None] + offsets * self.n_envs
        _, last_ids = store.get_episode_bounds(runs, ids[..., :1])
        rewards = env.normalize_reward(store.read("reward", runs, np.minimum(ids, last_ids)))
        return ((rewards * (ids <= last_ids))[0] @ self.gamma**offsets).astype(np.float32)

    def copy_steps(self, source: buffers.ReplayBuffer) -> None:
        """Add the steps of one of Stable-Baselines3's own buffers, oldest first."""
        if source.optimize_memory_usage:
            raise UsageError(
                "the buffer was saved with optimize_memory_usage=True, which overwrites the final "
                "observation of each episode"
            )
        oldest_index = source.pos if source.full else 0
        for index in np.roll(np.arange(source.size()), -oldest_index).tolist():
            observation, next_observation = (
                _select_step(array, index, self.observation_space)
                for array in (source.observations, source.next_observations)
            )
            infos = [{"TimeLimit.truncated": timeout} for timeout in source.timeouts[index]]
            step = source.actions[index], source.rewards[index], source.dones[index]
            self.add(observation, next_observation, *step, infos)

    def __getstate__(self) -> dict[str, Any]:
        """Replaces `replay` by its archive, since components' captured graphs do not pickle."""
        with TemporaryDirectory() as directory:
            self.replay.save(path := Path(directory, "replay.npz"))
            state = vars(self) | {"_archive": path.read_bytes(), "latest_batch": Batch()}
        del state["replay"]
        return state


def _select_step(observations: Any, index: int, space: spaces.Space) -> Any:
    """Row `index` [n_envs, ...] of a Stable-Baselines3 buffer's array, or dict of arrays."""
    if isinstance(space, spaces.Dict):
        return {key: _select_step(observations[key], index, item) for key, item in space.items()}
    return observations[index].reshape(-1, *space.shape or ())
