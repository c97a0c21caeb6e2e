"""Connects a Stable-Baselines3 model to a replay method: its buffer and its update schedule."""

import io
import pathlib
from dataclasses import replace
from typing import Any, cast

import numpy as np
from gymnasium import spaces
from stable_baselines3.common import buffers
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.save_util import load_from_pkl
from stable_baselines3.common.type_aliases import TrainFreq, TrainFrequencyUnit

from replaykit.errors import UsageError, make_unknown_name_error
from replaykit.integrations.sb3.buffer import BufferConfig, MethodReplayBuffer
from replaykit.integrations.sb3.queries import ModelQueries
from replaykit.methods import method_named
from replaykit.replay.components import ReplayMethod
from replaykit.replay.layout import validate_integer
from replaykit.replay.learner import LearnerSpec
from replaykit.replay.task import TaskSpec

STANDARD_BUFFER_CLASSES = buffers.ReplayBuffer, buffers.DictReplayBuffer, buffers.NStepReplayBuffer
REPLAYKIT_OPTIONS = {"total_steps", "frame_stack"}
BUFFER_OPTIONS = REPLAYKIT_OPTIONS | {"handle_timeout_termination"}


class ReplayMethodModel(OffPolicyAlgorithm):
    """Precedes an algorithm in a class's bases, and replaces its buffer."""

    replay_buffer: MethodReplayBuffer
    train_freq: TrainFreq  # type: ignore[assignment]

    def __init__(
        self, *args: Any, replay_method: str | ReplayMethod = "uniform", **kwargs: Any
    ) -> None:
        self.replay_method = replay_method
        self._buffer_options: dict[str, Any] = {}
        """The `replay_buffer_kwargs` that only this class takes."""
        self._deferred_updates: list[tuple[int, int]] = []
        """The arguments of the `train` calls that wait for the end of an episode."""
        self._is_episode_end = False
        super().__init__(*args, **kwargs)

    def train(self, gradient_steps: int, batch_size: int | None = None) -> None:
        """Apply `gradient_steps` updates, or defer them if the method updates in bursts."""
        if not len(self.replay_buffer.replay):  # No n-step transition is complete yet.
            return
        self.replay_buffer.gamma = self.gamma  # A callback may change it.
        self._deferred_updates.append((gradient_steps, batch_size or self.batch_size))
        is_due = self._is_episode_end or self.num_timesteps >= self._total_timesteps
        if is_due or not self.replay_buffer.method.sampler.updates_in_bursts:
            self._run_deferred_updates()

    def load_replay_buffer(
        self, path: str | pathlib.Path | io.BufferedIOBase, truncate_last_traj: bool = True
    ) -> None:
        """Load a buffer that this class saved, or the steps of one that Stable-Baselines3 saved.

        If the environments do not continue the last stored episodes, those count as truncated.
        """
        self._attach_buffer(load_from_pkl(path, self.verbose))

    def dump_logs(self) -> None:
        """Also logs the age and reuse of the samples, and the method's metrics, as replay/*."""
        for name, value in self.replay_buffer.replay.diagnostics().items():
            if not np.isnan(value):
                self.logger.record(f"replay/{name.removeprefix('replay_')}", value)
        super().dump_logs()

    def _run_updates(self, gradient_steps: int, batch_size: int) -> None:
        super().train(gradient_steps, batch_size)

    def _run_deferred_updates(self) -> None:
        calls, self._deferred_updates = self._deferred_updates, []
        for gradient_steps, batch_size in calls:
            self._run_updates(gradient_steps, batch_size)

    def _store_transition(
        self,
        replay_buffer: buffers.ReplayBuffer,
        buffer_action: np.ndarray,
        new_obs: np.ndarray | dict[str, np.ndarray],
        reward: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        self._is_episode_end = True in dones.tolist()
        if not self._is_episode_end and self._vec_normalize_env is None:
            # No observation needs replacing, so the base class's deep copy is skipped.
            self._last_original_obs, self._last_obs = self._last_obs, new_obs
            step = self._last_original_obs, new_obs, buffer_action, reward, dones, infos
            self.replay_buffer.add(*step)
            return
        super()._store_transition(replay_buffer, buffer_action, new_obs, reward, dones, infos)
        # An episode can end within a rollout, and a burst must precede the next episode's steps.
        if self._is_episode_end and self._deferred_updates:
            self._run_deferred_updates()
            self.policy.set_training_mode(False)
            if self.use_sde:
                self.actor.reset_noise(self.n_envs)  # type: ignore[operator]

    def _setup_model(self) -> None:
        if self.replay_buffer_class not in (None, *STANDARD_BUFFER_CLASSES):
            raise UsageError(
                f"replay_buffer_class={self.replay_buffer_class.__name__} cannot be used: "
                "replay_method selects the buffer (for HerReplayBuffer, use replay_method='her')"
            )
        if self.replay_buffer_class is buffers.NStepReplayBuffer:
            self.n_steps = self.replay_buffer_kwargs.pop("n_steps", 3)
            self.replay_buffer_kwargs.pop("gamma", None)
        # Moved, so that Stable-Baselines3's class can load a saved model.
        self.replay_buffer_kwargs = options = dict(self.replay_buffer_kwargs)
        for name in REPLAYKIT_OPTIONS & options.keys():
            self._buffer_options[name] = options.pop(name)
        self.optimize_memory_usage = False  # This buffer always stores an observation once.
        self._convert_train_freq()
        saved_buffer = self.replay_buffer  # Set if the model was saved with its buffer.
        self._attach_buffer(self._create_buffer() if saved_buffer is None else saved_buffer)
        # The base class refuses n_steps > 1 with Dict observations, for its own buffers' sake.
        n_steps, self.n_steps, self.replay_buffer_class = self.n_steps, 1, None
        super()._setup_model()
        self.n_steps, self.replay_buffer_class = n_steps, None
        if self.env is not None:  # Builds the buffer, which refuses a method that does not fit.
            self.replay_buffer.size()

    def _setup_learn(
        self, total_timesteps: int, *args: Any, **kwargs: Any
    ) -> tuple[int, BaseCallback]:
        self._attach_buffer(self.replay_buffer)  # The user may have assigned or reconfigured it.
        self._plan_run(total_timesteps)
        normalizer = self._vec_normalize_env
        transforms = self.replay_buffer.method.transforms
        if transforms and self.n_steps > 1 and normalizer and normalizer.norm_reward:
            raise UsageError(
                f"VecNormalize clips each reward, but {type(transforms[0]).__name__} gives only "
                f"their sum over n_steps={self.n_steps}: use norm_reward=False or n_steps=1"
            )
        return super()._setup_learn(total_timesteps, *args, **kwargs)

    def _plan_run(self, step_count: int) -> None:
        """Scale the method to the buffer's steps so far plus the `step_count` of this call."""
        buffer, (frequency, unit) = self.replay_buffer, self.train_freq
        is_episodic = unit == TrainFrequencyUnit.EPISODE
        rollout_steps = 1 if is_episodic else frequency * self.n_envs  # Rollouts are never cut.
        end_step = buffer.step_count + step_count + -step_count % rollout_steps
        planned_steps = self._buffer_options.get("total_steps", 0)
        total_steps = max(end_step, planned_steps + -planned_steps % rollout_steps)
        if (rule := buffer.method.eviction) and buffer.step_count:
            total_steps = buffer.total_steps
        if rule and (end_step > total_steps or (is_episodic and total_steps == end_step)):
            raise UsageError(
                f"{type(rule).__name__} retains every step, in storage for {total_steps} steps, "
                f"but this run reaches {'more than ' * is_episodic}{end_step}: construct the model "
                "with replay_buffer_kwargs={'total_steps': N}, where N covers all learn calls"
            )
        buffer.set_total_steps(total_steps)

    def _get_buffer_config(self) -> BufferConfig:
        method, options = self.replay_method, self._buffer_options | self.replay_buffer_kwargs
        if not isinstance(method, str | ReplayMethod):
            raise UsageError(f"replay_method={method!r}: must be a name or a ReplayMethod")
        for name in sorted(options.keys() - BUFFER_OPTIONS):
            raise make_unknown_name_error("replay_buffer_kwargs key", name, BUFFER_OPTIONS)
        validate_integer("total_steps", options.pop("total_steps", 0), 0)
        is_discrete = isinstance(self.action_space, spaces.Discrete)
        return BufferConfig(
            replay_method=method_named(method) if isinstance(method, str) else method,
            observation_space=self.observation_space,
            action_space=self.action_space,
            n_envs=self.n_envs,
            n_steps=self.n_steps,
            critic_count=1 if is_discrete else self.policy_kwargs.get("n_critics", 2),
            **options,
        )

    def _create_buffer(self) -> MethodReplayBuffer:
        config, (frequency, unit) = self._get_buffer_config(), self.train_freq
        has_fixed_rate = self.gradient_steps >= 0 and unit == TrainFrequencyUnit.STEP
        updates_per_step = self.gradient_steps / (frequency * self.n_envs) if has_fixed_rate else 1
        learner = LearnerSpec(
            device=str(self.device),
            action_count=int(getattr(self.action_space, "n", 0)) or None,
            critic_count=config.critic_count,
            batch_size=self.batch_size,
            updates_per_step=(updates_per_step,),
            networks=(queries := ModelQueries(),),
            tasks=(TaskSpec(make_env=queries.describe_env, has_unit_actions=True),),
        )
        queries.model = self
        # Without a seed, the buffer follows NumPy's global generator, as the replaced one does.
        seed = np.random.randint(2**31) if self.seed is None else self.seed  # noqa: NPY002
        # `learn` gives the run's length. Until then, assume that the run fills the buffer.
        total_steps = self._buffer_options.get("total_steps") or self.buffer_size
        return MethodReplayBuffer(config, self.buffer_size, self.gamma, learner, total_steps, seed)

    def _attach_buffer(self, source: Any) -> None:
        """Use the buffer `source`, or a copy of its steps if it is Stable-Baselines3's."""
        config = self._get_buffer_config()
        if isinstance(source, MethodReplayBuffer):
            buffer = source
            _validate_settings(vars(source.config), config)
        elif type(source) in STANDARD_BUFFER_CLASSES:
            names = "observation_space", "action_space", "n_envs"
            _validate_settings({name: getattr(source, name) for name in names}, config)
            buffer = self._create_buffer()
            buffer.set_total_steps(max(buffer.total_steps, source.size() * source.n_envs))
            buffer.copy_steps(source)
        else:
            raise UsageError(f"{type(source).__name__} cannot be used with a replay_method")
        buffer.device = self.device
        buffer.learner = replace(buffer.learner, device=str(self.device))
        cast(ModelQueries, buffer.learner.networks[0]).model = self
        self.replay_buffer = buffer


def _validate_settings(buffer_settings: dict[str, Any], config: BufferConfig) -> None:
    for name, value in buffer_settings.items():
        if value != (expected := getattr(config, name)):
            raise UsageError(f"the buffer has {name}={value}, but the model has {name}={expected}")
