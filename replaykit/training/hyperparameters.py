"""The hyperparameters that every agent has, and the environment and replay that they describe."""

from collections.abc import Sequence, Set
from os import PathLike
from typing import Annotated, Any, ClassVar, Literal, Self

import gymnasium as gym
import numpy as np
from pydantic import BeforeValidator

from replaykit.core.code import Code, to_code
from replaykit.core.jobs import RunSettings
from replaykit.core.settings import (
    BatchSize,
    Count,
    Fraction,
    Natural,
    NonNegative,
    Positive,
    StepCount,
)
from replaykit.envs.make import Env, EnvWrapper, Spaces, get_spaces, make_env
from replaykit.envs.migrations import get_env_id_salt, upgrade_version_1_settings
from replaykit.envs.wrappers import set_statistics_updates, validate_wrappers
from replaykit.errors import UsageError
from replaykit.methods import method_named
from replaykit.methods.prior_data import PriorData
from replaykit.replay.batch import Need
from replaykit.replay.components import ReplayMethod
from replaykit.replay.layout import Layout
from replaykit.replay.task import TaskSpec
from replaykit.replay.windows import Transitions, Windows

type NamedMethod = Annotated[
    ReplayMethod,
    BeforeValidator(lambda value: method_named(value) if isinstance(value, str) else value),
]


def _convert_wrappers(value: Any) -> tuple[EnvWrapper | Code, ...]:
    wrappers = value if isinstance(value, tuple | list) else [value]
    return tuple(w if isinstance(w, EnvWrapper) else to_code(w, gym.Wrapper) for w in wrappers)


type NamedPriorData = Annotated[
    PriorData | None,
    BeforeValidator(lambda v: PriorData(source=v) if isinstance(v, str | PathLike) else v),
]
type Wrappers = Annotated[tuple[Any, ...], BeforeValidator(_convert_wrappers)]
"""`EnvWrapper`s, and callables from an environment to a Gymnasium wrapper, innermost first."""

SPACES_CACHE: dict[str, Spaces] = {}
"""Spaces by environment configuration, since creating an environment can take a second."""


class Hyperparameters(RunSettings):
    """What an `Agent` and the training loop read. A step is one action in one environment."""

    env: str = "CartPole-v1"
    """A Gymnasium id."""
    env_options: dict[str, Any] = {}  # noqa: RUF012
    wrappers: Wrappers = ()
    envs: BatchSize = 1
    """Parallel environments per run."""
    steps: StepCount = 100_000
    episodes: StepCount | None = None
    """If set, the run ends after this many episodes, or after `steps` if that comes first."""
    warmup_steps: Natural = 1_000
    """Steps before the first update."""
    updates_per_step: NonNegative = 1.0
    replay: NamedMethod = ReplayMethod()
    prior_data: NamedPriorData = None
    """A `PriorData` or its source, which is appended to `replay.transforms`."""
    capacity: StepCount = 1_000_000
    batch_size: BatchSize = 32
    n_step: BatchSize = 1
    gamma: Fraction = 0.99
    reward_clip: Positive | None = None
    """Train on rewards clipped to ±reward_clip. Reported returns are never clipped."""
    log_every: Count | None = None
    """Steps between rows of curves.csv; `steps` / 20 by default."""
    eval_every: Count | None = None
    """Steps between evaluations; `log_every` by default. The last step is always evaluated."""
    eval_episodes: Natural = 10
    max_eval_steps: StepCount = 27_000
    """Truncates an evaluation episode, for environments without a time limit."""
    log_episodes: bool = False
    """Also write episodes.csv, with one row per training episode."""

    actions: ClassVar[Literal["discrete", "continuous", "any"]] = "any"
    """The type of action space that the agent supports."""
    supports_dict_observations: ClassVar[bool] = False
    """Whether the agent takes observations as structured arrays, such as an image and a state."""
    supplies: ClassVar[Set[Need]] = frozenset()
    """The batch fields that the agent can report to its replay method."""
    per_run_fields: ClassVar[Set[str]] = {
        *("stream", "env", "env_options", "wrappers", "steps", "episodes", "warmup_steps"),
        *("updates_per_step", "replay", "prior_data", "n_step", "gamma", "reward_clip"),
        *("log_every", "eval_every", "log_episodes"),
    }
    """The settings in which the runs of a pack may differ."""

    @classmethod
    def create_windows(cls, runs: Sequence[Self]) -> Windows:
        """How stored steps form replay items, for the pack of `runs`."""
        return Transitions([run.n_step for run in runs], [run.gamma for run in runs])

    def get_layout(self) -> Layout:
        """The shapes and dtypes of a stored step."""
        spaces = self.get_spaces()
        return Layout(spaces.observation, spaces.action, frame_stack=spaces.frame_stack)

    def get_task_spec(self) -> TaskSpec:
        """The environment and the reward clipping, for the replay method."""
        return TaskSpec(make_env=self.make_env, reward_clip=self.reward_clip, has_unit_actions=True)

    def estimate_prior_data_bytes(self) -> int:
        """The memory of the prior data, which the runs of a pack share."""
        return sum(
            data.estimate_table_bytes(self.get_task_spec(), self.get_layout())
            for data in (self.prior_data, *self.replay.transforms)
            if isinstance(data, PriorData)
        )

    def get_item_capacity(self) -> int:
        """The replay's capacity in items, or less if the run is too short to fill it."""
        return min(self.replay.limit_capacity(self.capacity), self.steps + self.envs)

    def make_env(self, *, evaluation: bool = False) -> Env:
        """A new environment.

        With `evaluation`, training-only wrappers are omitted and running statistics are frozen.
        """
        wrappers = [w for w in self.wrappers if not evaluation or getattr(w, "in_evaluation", True)]
        env = make_env(self.env, self.env_options, wrappers)
        if evaluation:
            set_statistics_updates(env, enabled=False)
        return env

    def get_spaces(self) -> Spaces:
        """The environment's observation and action spaces, as the agent sees them."""
        key = repr((self.env, self.env_options, self.wrappers))
        if key not in SPACES_CACHE:
            with self.make_env() as env:
                SPACES_CACHE[key] = get_spaces(env)
        return SPACES_CACHE[key]

    def resolve_defaults(self) -> Self:
        """Scale the replay method's default sizes and schedules to `steps` and `capacity`."""
        if self.prior_data:
            replay = self.replay.replace(transforms=(*self.replay.transforms, self.prior_data))
            return self.replace(replay=replay, prior_data=None).resolve_defaults()
        replay = self.replay.scale_to_run(self.steps, self.capacity)
        return self if replay is self.replay else self.replace(replay=replay)

    def get_id_salt(self) -> str:
        return get_env_id_salt(self.env)

    def restore_version_1_behavior(self) -> Self:
        return self.replace(**upgrade_version_1_settings({"env_options": self.env_options}))

    def get_code_dependencies(self) -> list[Any]:
        named_code = [item for code in self.list_code() for item in code.dependencies]
        return [*super().get_code_dependencies(), *named_code]

    def get_task_name(self) -> str:
        return self.env

    def check(self, device: str) -> None:
        agent_name = type(self).__name__
        action_type = "continuous" if self.get_spaces().action_count is None else "discrete"
        if self.actions not in (action_type, "any"):
            raise UsageError(
                f"{agent_name} needs {self.actions} actions, but {self.env}'s are {action_type}"
            )
        has_fields = np.dtype(self.get_spaces().observation.dtype).names
        if has_fields and not self.supports_dict_observations:
            raise UsageError(
                f"{agent_name} cannot take the observations of {self.env}, which have an image "
                "among several fields: to train on one flat vector, set "
                "wrappers=gym.wrappers.FlattenObservation"
            )
        if any(isinstance(wrapper, Code) for wrapper in self.wrappers):
            with self.make_env() as env:
                validate_wrappers(env)
        if self.updates_per_step and self.warmup_steps >= self.steps:
            raise UsageError(
                f"steps={self.steps} ends within warmup_steps={self.warmup_steps}, "
                "so no update would run: increase steps or decrease warmup_steps"
            )
        if self.eval_episodes and self.get_spaces().changing:
            raise UsageError(
                f"{self.env} changes during training, and an evaluation environment would not: "
                "set eval_episodes=0 to score the training episodes"
            )
        replay = self.resolve_defaults().replay
        replay.check(agent_name, self.supplies, self.get_layout(), self.envs)
        for transform in replay.transforms:
            if check_task := getattr(transform, "check_task", None):
                check_task(self.get_task_spec(), self.get_layout())

    def get_pack_key(self) -> tuple[Any, ...]:
        shared_values = {
            name: value
            for name, value in self.get_non_default_values().items()
            if name not in self.per_run_fields
        }
        replay = self.resolve_defaults().replay
        replay_key = replay.limit_capacity(self.capacity), replay.sampler.batch_multiple
        return (
            type(self),
            repr(shared_values),
            self.get_spaces(),
            replay_key,
            replay.external_fraction,
        )

    def get_step_count(self) -> float:
        return self.steps
