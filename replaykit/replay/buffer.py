"""A replay buffer to use in your own training loop."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from enum import Enum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from replaykit.core.checkpoint import load_state, save_state
from replaykit.errors import UsageError
from replaykit.replay.autoreset import (
    AutoresetMode,
    parse_autoreset_mode,
    restore_final_observations,
)
from replaykit.replay.batch import Batch, DictBatch
from replaykit.replay.components import UNREPORTED_NEEDS, ReplayMethod
from replaykit.replay.env_options import add_env_options, count_actions
from replaykit.replay.interleaving import DiscontinuityDetector, InterleavingDetector
from replaykit.replay.item_statistics import create_item_table
from replaykit.replay.layout import (
    Field,
    Layout,
    to_dict,
    to_field,
    to_structured,
    validate_integer,
)
from replaykit.replay.learner import LearnerNetworks, LearnerSpec
from replaykit.replay.mapped_storage import MappedStepStore, StoreDirectory
from replaykit.replay.pack import PackReplay
from replaykit.replay.sequences import get_stride
from replaykit.replay.step_encoder import Observation
from replaykit.replay.storage import StepStore
from replaykit.replay.windows import Transitions, Windows

if TYPE_CHECKING:
    import pandas as pd

_DISCRETE_ACTION = Field((), np.int64)


class ReplayBuffer:
    """Holds the newest `capacity` n-step transitions, or the items that `windows` defines.

    `observation`, `action` and `extras` declare each step's fields, as a `Field`, a Gymnasium
    space, or a dict of these. With `num_envs`, `add` takes a step of each environment.
    `total_steps` is the run's length, over all environments. `method` scales its default sizes to
    that and to `capacity`. docs/replay.md lists all arguments.

    >>> buffer = ReplayBuffer.from_env(env, 1000, n_step=3)
    >>> buffer.add(observation, action, reward, next_observation, terminated, truncated, info)
    >>> batch = buffer.sample(32)
    >>> target = batch.reward + batch.discount * value(batch.next_observation)
    """

    def __init__(
        self,
        capacity: int,
        observation: Any,
        action: Any = _DISCRETE_ACTION,
        *,
        num_envs: int | None = None,
        autoreset_mode: AutoresetMode | Enum = "next_step",
        method: ReplayMethod | None = None,
        n_step: int = 1,
        gamma: float = 0.99,
        windows: Windows | None = None,
        frame_stack: int = 1,
        padding: Literal["zero", "repeat"] = "zero",
        extras: Mapping[str, Any] | None = None,
        total_steps: int = 0,
        seed: int = 0,
        directory: str | Path | None = None,
        networks: LearnerNetworks | None = None,
        learner: LearnerSpec | None = None,
    ) -> None:
        validate_integer("capacity", capacity, 1)
        self._capacity, self._total_steps, self._seed = capacity, total_steps, seed
        self._layout = Layout(
            to_field(observation, frame_stack),
            to_field(action, name="action"),
            {name: to_field(spec, name=name) for name, spec in (extras or {}).items()},
            frame_stack,
            padding,
        )
        specs = {"action": action, "previous_action": action, **(extras or {})}
        self._dict_dtypes = {
            name: to_field(spec).dtype for name, spec in specs.items() if isinstance(spec, Mapping)
        }
        """The structured dtype of each field that a batch gives as a dict."""
        if (field := self._layout.observation).is_dict:
            self._dict_dtypes |= dict.fromkeys(("observation", "next_observation"), field.dtype)
        self._learner = learner or LearnerSpec(action_count=count_actions(action))
        if networks is not None:
            self._learner = replace(self._learner, networks=(networks,))
        self._windows = deepcopy(windows) if windows else Transitions(n_step, gamma)
        window_description = repr(windows) if windows else f"{n_step=}, {gamma=}"
        self._description = f"{capacity=}, {window_description}, {self._layout}"
        self.num_envs, self.autoreset_mode = None, parse_autoreset_mode(autoreset_mode)
        if num_envs is None:
            self.autoreset_mode = "disabled"
        else:
            self.num_envs = validate_integer("num_envs", num_envs, 1)
            self._description += f", num_envs={self.num_envs}, autoreset_mode={self.autoreset_mode}"
        if any(task.has_unit_actions for task in self._learner.tasks):
            self._description += ", has_unit_actions=True"  # For reading the save as prior data.
        if not isinstance(method, ReplayMethod | None):
            raise UsageError(
                f"method={method!r} must be a ReplayMethod, such as "
                "replaykit.methods.method_named('per')"
            )
        self._requested_method = method or ReplayMethod()
        self.method = self._scale_method(total_steps)
        self._directory = None if directory is None else StoreDirectory(Path(directory))
        try:
            self.pack = self._build_pack(self.method)
        except BaseException:  # A notebook keeps the traceback, and with it the directory's lock.
            if self._directory:
                self._directory.close()
            raise
        self._latest_batch = self._latest_pack_batch = Batch()

    @classmethod
    def from_env(cls, env: Any, capacity: int, **options: Any) -> Self:
        """A buffer for a Gymnasium environment or vector environment. `options` take precedence."""
        return cls(capacity, **add_env_options(env, options))

    def __len__(self) -> int:
        """The number of items that can be sampled."""
        return int(self.pack.items.size[0])

    def add(
        self,
        observation: Observation,
        action: ArrayLike,
        reward: ArrayLike,
        next_observation: Observation,
        terminated: Any = False,
        truncated: Any = False,
        info: Any = None,
        *,
        stop_bootstrap: Any = False,
        **extras: ArrayLike,
    ) -> None:
        """Store one step as Gymnasium reports it, with a leading axis if there is `num_envs`.

        At an episode's end, `next_observation` is its final observation, except that "same_step"
        autoreset has this in `info`. `stop_bootstrap` sets the step's discount to 0 without ending
        the episode, as at a lost life in Atari.
        """
        if self.num_envs is None:
            try:
                terminal, last = terminated or stop_bootstrap, terminated or truncated
            except ValueError:  # An array of flags, for which the store raises a shape error.
                terminal = last = terminated
        else:
            terminal = self._to_flags("terminated", terminated)
            last = terminal | self._to_flags("truncated", truncated)
            if stop_bootstrap is not False:
                terminal = terminal | self._to_flags("stop_bootstrap", stop_bootstrap)
            mode = self.autoreset_mode
            # "next_step" is the constructor's default, so "final_obs" overrides it.
            if mode == "same_step" or (mode == "next_step" and info and "final_obs" in info):
                next_observation = restore_final_observations(next_observation, last, info)
        if info is not None and "info" in self._layout.extras:
            extras["info"] = info
        self.pack.add(
            observation, action, reward, next_observation, terminal, last, active=None, **extras
        )

    def sample(self, batch_size: int) -> Batch:
        """A batch of `batch_size` items from the method's sampler."""
        self._latest_pack_batch = pack_batch = self.pack.sample(batch_size)
        batch = pack_batch[0]
        if self._dict_dtypes:
            fields = vars(batch)
            dicts: dict[str, Any]
            dicts = {name: to_dict(fields[name]) for name in self._dict_dtypes if name in fields}
            batch = DictBatch(**fields | dicts)
        self._latest_batch = batch
        return batch

    def loss_weights(self, batch: Batch, **reported: ArrayLike) -> np.ndarray:
        """The factor for each item's loss: float32 [batch], or [batch, critics].

        `reported` holds the fields that the weights need, such as `critic_errors`.
        """
        weights = self.pack.loss_weights(self._add_run_axis(batch), **_to_arrays(batch, reported))
        return np.ones(len(batch.slots), np.float32) if weights is None else weights[0]

    def update(self, batch: Batch, **reported: ArrayLike) -> None:
        """Report the learner's fields [batch, ...] for `batch`, such as `td_error`."""
        if missing := self.method.sampler.needs - reported.keys() - UNREPORTED_NEEDS:
            raise UsageError(f"{self.method.sampler} needs {' and '.join(sorted(missing))}")
        self.pack.update(self._add_run_axis(batch), **_to_arrays(batch, reported))

    def diagnostics(self) -> dict[str, float]:
        """The age, reuse and effective size of the samples since the last call."""
        return self.pack.pop_metrics(0)

    def describe_items(self) -> pd.DataFrame:
        """One row per stored item, oldest first: its age, replay count and priority."""
        return create_item_table(self.pack)

    def set_total_steps(self, total_steps: int) -> None:
        """Change the run's planned length, which rescales the method's sizes and its annealing."""
        method = self._scale_method(total_steps)
        if method.eviction or method.limit_capacity(self._capacity) != self.pack.items.capacity:
            raise UsageError(
                f"total_steps={self._total_steps} sized this buffer's storage, so it cannot change "
                f"to {total_steps}"
            )
        self.pack.set_total_steps(total_steps, [method])
        self.method, self._total_steps = method, total_steps

    def save(self, path: str | Path | None = None) -> None:
        """Write all state, including the random generators, atomically to the .npz archive `path`.

        Without `path`, a buffer with a `directory` is saved there, and its steps are not copied.
        """
        description = f"{self._description}, {self.method}"
        if path is None:
            self._get_mapped_store().save_in_place(self.pack, description)
        else:
            save_state(self.pack, self._validate_path(path), description)

    def load(self, path: str | Path | None = None) -> None:
        """Restore what `save(path)` wrote from a buffer constructed with the same arguments."""
        description = f"{self._description}, {self.method}"
        if path is None:
            self._get_mapped_store().load_in_place(self.pack, description)
        else:
            self._load_archive(self._validate_path(path), description)
        self._attach_reset_validator(self.pack)

    def close(self) -> None:
        """Release `directory` for another buffer. What was added since the last `save` is lost."""
        if self._directory:
            self._get_mapped_store().close()

    def _get_mapped_store(self) -> MappedStepStore:
        if not isinstance(self.pack.store, MappedStepStore):
            raise UsageError("a buffer without a directory needs a path to save to or load from")
        return self.pack.store

    def _validate_path(self, path: str | Path) -> Path:
        path = Path(path)
        if path.is_dir() or (self._directory and path.absolute() == self._directory.state_path):
            raise UsageError(
                f"path={str(path)!r} must name a separate .npz file. To save or load in place, "
                "construct the buffer with directory= and pass no path"
            )
        return path

    def _load_archive(self, path: Path, description: str) -> None:
        try:
            load_state(self.pack, path, description)
        except UsageError as error:
            # Format 1 did not scale methods. Such a buffer keeps its sizes.
            method = self._requested_method.remove_scaling()
            if method == self.method:
                raise
            pack = self._build_pack(method)
            try:
                load_state(pack, path, f"{self._description}, {method}")
            except UsageError:
                raise error from None
            self.method, self.pack = method, pack

    def _scale_method(self, total_steps: int) -> ReplayMethod:
        stride = get_stride(self._windows)
        return self._requested_method.scale_to_run(total_steps, self._capacity, stride)

    def _to_flags(self, name: str, value: Any) -> np.ndarray:
        if value is False:
            if self.autoreset_mode != "disabled":
                raise UsageError(
                    f"autoreset_mode={self.autoreset_mode!r} needs {name} of shape "
                    f"({self.num_envs},): without it, a reset would be stored as a transition"
                )
            return np.zeros(self.num_envs or 1, np.bool_)
        flags = np.asarray(value, np.bool_)
        if flags.shape != (self.num_envs,):
            raise UsageError(f"{name} must have shape ({self.num_envs},), not {flags.shape}")
        return flags

    def _build_pack(self, method: ReplayMethod) -> PackReplay:
        store_type = partial(MappedStepStore, self._directory) if self._directory else StepStore
        pack = PackReplay(
            self._layout,
            deepcopy(self._windows),
            [method],
            [self._seed],
            method.limit_capacity(self._capacity),
            envs=self.num_envs or 1,
            total_steps=self._total_steps,
            learner=self._learner,
            create_store=partial(store_type, skips_resets=self.autoreset_mode == "next_step"),
        )
        self._attach_reset_validator(pack)
        return pack

    def _attach_reset_validator(self, pack: PackReplay) -> None:
        components = self.method.list_components()
        reads_episodes = any(component.reads_episodes for component in components)
        # Otherwise each transition stands alone, and is correct in any order.
        needs_order = pack.windows.is_multi_step or reads_episodes
        if self.num_envs is not None:
            needs_order = needs_order or self.autoreset_mode != "disabled"
            pack.store.validate_reset = DiscontinuityDetector(self.num_envs, needs_order)
        elif needs_order:
            pack.store.validate_reset = InterleavingDetector()

    def _add_run_axis(self, batch: Batch) -> Batch:
        if batch is self._latest_batch:
            return self._latest_pack_batch
        if self._dict_dtypes:
            fields, dtypes = vars(batch), self._dict_dtypes
            arrays = {n: to_structured(fields[n], dtypes[n]) for n in dtypes if n in fields}
            batch = Batch(**fields | arrays)
        return batch[None]


def _to_arrays(batch: Batch, reported: Mapping[str, ArrayLike]) -> dict[str, np.ndarray]:
    """The `reported` fields with a run axis. Each must have one row per item of `batch`."""
    arrays = {name: np.asarray(value)[None] for name, value in reported.items()}
    for name, array in arrays.items():
        if array.shape[1:2] != batch.slots.shape:
            raise UsageError(
                f"{name} has shape {array.shape[1:]}, but the batch has {len(batch.slots)} items"
            )
    return arrays
