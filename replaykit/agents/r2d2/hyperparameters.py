"""R2D2's hyperparameters, and the replay windows that they define."""

from collections.abc import Sequence, Set
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from replaykit.core.settings import (
    BatchSize,
    Count,
    Fraction,
    Natural,
    NonNegative,
    Positive,
    StepCount,
    Width,
)
from replaykit.errors import UsageError
from replaykit.networks.torso import NATURE_CONVOLUTIONS, Conv
from replaykit.replay.batch import Need
from replaykit.replay.layout import Field, Layout
from replaykit.replay.sequences import Sequences
from replaykit.training.settings import AgentSettings


class R2D2Hyperparameters(AgentSettings):
    """Each of the `envs` is an actor. `capacity` counts steps, and `batch_size` windows."""

    envs: BatchSize = 8
    updates_per_step: NonNegative = 1 / 8
    capacity: StepCount = 100_000
    n_step: BatchSize = 5
    sequence_length: BatchSize = 20
    """Trained steps per window."""
    stride: Count | None = None
    """Steps between windows; half of `sequence_length` by default."""
    burn_in: Natural = 10
    stored_state: bool = True
    """Start a replayed window from its actor's recurrent state, instead of from zeros."""
    whole_episodes: bool = False
    """Replay complete episodes, ignoring `sequence_length`, `stride` and `burn_in`."""
    recurrent: bool = True
    previous_inputs: bool = True
    """Give the network the previous action and reward."""
    width: Width = 64
    convolutions: tuple[Conv, ...] = NATURE_CONVOLUTIONS
    reward_scale: Positive = 1.0
    """Multiplies the rewards in the TD targets."""
    priority_eta: Fraction = 0.9
    target_period: Count = 100
    learning_rate: Positive = 1e-3
    adam_epsilon: Positive = 1e-8
    max_grad_norm: Positive | None = 40.0
    epsilon: Fraction | None = None
    """The exploration rate of all actors. By default it ranges over them from 0.4 to 0.4⁸."""
    eval_epsilon: Fraction = 0.001
    actor_period: Count = 1
    """An actor's steps between copies of the learner's weights."""
    discrepancy_every: Count | None = None
    """Measure Q-value discrepancy on one window in this many."""

    actions = "discrete"
    supplies: ClassVar[Set[Need]] = {"td_error"}
    per_run_fields = (AgentSettings.per_run_fields - {"n_step"}) | {
        *("stored_state", "epsilon", "actor_period")
    }

    @classmethod
    def create_windows(cls, runs: Sequence[Self]) -> Sequences:
        run = runs[0]
        if not run.whole_episodes:
            burn_in = run.burn_in if run.recurrent else 0
            return Sequences(run.sequence_length, stride=run.stride, burn_in=burn_in)
        if (time_limit := run.get_spaces().time_limit) is None:
            raise UsageError(
                f"whole_episodes needs a time limit, and {run.env} declares none: "
                "set env_options.max_episode_steps"
            )
        return Sequences(time_limit, stride=time_limit)

    def get_layout(self) -> Layout:
        return replace(super().get_layout(), extras={"weights_version": Field((), np.int32)})

    def get_item_capacity(self) -> int:
        return min(self.replay.limit_capacity(self._get_window_capacity()), self.steps + self.envs)

    def resolve_defaults(self) -> Self:
        """Scale the replay method's default sizes, in windows rather than steps."""
        if super().resolve_defaults() is self:  # Finding the stride may create an environment.
            return self
        stride = self.create_windows([self]).stride
        replay = self.replay.scale_to_run(self.steps, self._get_window_capacity(), stride)
        return self.replace(replay=replay)

    def _get_window_capacity(self) -> int:
        return -(-self.capacity // self.create_windows([self]).stride)

    def check(self, device: str) -> None:
        super().check(device)
        self.create_windows([self])  # Validates stride and whole_episodes.
        if self.discrepancy_every and (self.whole_episodes or not self.recurrent):
            raise UsageError(
                "discrepancy_every compares recurrent states in mid-episode windows, "
                "so it needs recurrent=true and whole_episodes=false"
            )

    def get_pack_key(self) -> tuple[Any, ...]:
        return *super().get_pack_key(), repr(self.create_windows([self]))
