"""The step store: ring buffers that hold each step once, in its declared dtype."""

import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from replaykit.core.checkpoint import Stateful
from replaykit.core.npz import ArrayPrefix
from replaykit.errors import UsageError
from replaykit.replay import append_kernel, gather_kernels
from replaykit.replay.layout import Field, Layout, get_storage_dtype
from replaykit.replay.step_encoder import Observation, StepEncoder

type ResetValidator = Callable[[StepStore, np.ndarray, np.ndarray], None]
"""(store, flat observation, flat next observation). It refuses an unannounced reset by raising."""

SPARE_ROW_DIVISOR = 32
"""A store that skips reset steps starts with 1/32 more rows, and doubles these as needed."""


class StepStore(Stateful):
    """The newest `length` steps of each stream, a stream being one environment of one run.

    A step's next observation is the following row's, unless the step ended an episode: those are
    in `final_frames`. Ids never repeat: step `t` of environment `e` has the id `t * envs + e`.
    Readers take `runs` [G] and `ids` [G, ...], and assume that those steps are still stored.

    With `skips_resets`, the step after an episode's end only resets its environment. It takes an
    id and a row, which keeps the streams in lockstep, but is flagged SKIPPED and is never read.
    """

    checkpoint_exclude: ClassVar[tuple[str, ...]] = (
        *("layout", "validate_reset", "has_encoded_fields", "stack_shape", "max_row_count"),
        *("skips_resets", "_step_kinds"),
        *("frame_rows", "column_rows", "_encoder", "_options", "_min_row_count", "_check_step"),
    )

    def __init__(
        self,
        layout: Layout,
        run_count: int,
        length: int,
        envs: int = 1,
        *,
        skips_resets: bool = False,
    ) -> None:
        self.layout, self.envs, self.skips_resets = layout, envs, skips_resets
        self._encoder = StepEncoder(layout, run_count, envs)
        self.has_encoded_fields = self._encoder.has_encoded_fields
        self.stack_shape = self._encoder.stack_field.shape
        """An observation's shape in the dtype of `frame_rows`."""
        self._options = (
            append_kernel.REPEAT_PADDING * (layout.padding == "repeat")
            | append_kernel.SKIP_RESET_STEPS * skips_resets
        )
        # The additional rows hold the oldest step's earlier frames and the newest step's successor.
        self._min_row_count = row_count = length + layout.frame_stack
        # At most every other row of a stream is skipped.
        self.max_row_count = 2 * row_count + 2 if skips_resets else row_count
        self._check_step = 0 if skips_resets else None
        """The step count at which `_prepare_rows` must run next, or None for never."""
        self.step_counts = np.zeros(run_count, np.int64)
        """Steps that each environment of a run has taken."""
        stream_count = run_count * envs
        self.episode_counts = np.zeros(stream_count, np.int64)
        """Finished episodes of each stream, which is also the index of its current episode."""
        self._step_kinds = np.zeros(stream_count, np.uint8)
        self.episode_starts = np.zeros((stream_count, 4), np.int64)
        self.episode_returns = np.zeros((stream_count, 4))
        row_count += skips_resets * (row_count // SPARE_ROW_DIVISOR + 2)
        self._set_rows(self._allocate_rows(self._list_row_fields(row_count)))
        self.final_frames = self._allocate_final_frames(4)
        self.validate_reset: ResetValidator | None = None

    @property
    def frames(self) -> np.ndarray:
        """`frame_rows` as a view [streams, rows, frame size]."""
        return self.frame_rows.swapaxes(0, 1)

    @property
    def columns(self) -> dict[str, np.ndarray]:
        """`column_rows` as views [streams, rows, ...]."""
        return {name: array.swapaxes(0, 1) for name, array in self.column_rows.items()}

    def add(
        self,
        active: np.ndarray,
        observation: Observation,
        action: ArrayLike,
        reward: ArrayLike,
        next_observation: Observation,
        terminal: ArrayLike,
        last: ArrayLike,
        extras: Mapping[str, ArrayLike],
    ) -> None:
        """Append a step to each environment of the `active` runs. An invalid step changes nothing.

        Values are [runs, envs, ...]. A store of one run also accepts them without the first axis,
        and one of one stream without both.
        """
        if self._check_step is not None and self.step_counts[0] >= self._check_step:
            self._check_step = self._prepare_rows(int(self.step_counts[0]))
        columns = self.column_rows
        arguments = (
            self.frame_rows,
            self.final_frames,
            columns["action"],
            columns["reward"],
            columns["flags"],
            columns["episode"],
            self.episode_starts,
            self.episode_returns,
            self.episode_counts,
            self.step_counts,
            self._step_kinds,
            active,
        )
        step = self._encoder.encode_step(
            observation, action, reward, next_observation, terminal, last
        )
        if extras or self.layout.extras:
            self._write_extras(extras)
        allowing_reset = self._options | append_kernel.ALLOW_RESET
        options = self._options if self.validate_reset else allowing_reset
        append_step: Any = append_kernel.append_step
        if status := append_step(*arguments, *step, options):
            if status == append_kernel.UNANNOUNCED_RESET and self.validate_reset:
                self.validate_reset(self, step[0], step[3])
                status = append_step(*arguments, *step, allowing_reset)
            self._handle_append_status(status)

    def get_reset_mask(self) -> np.ndarray:
        """bool [streams]: where the step being validated is an unannounced reset."""
        return self._step_kinds == append_kernel._RESETS

    def read(self, name: str, runs: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """The column `name` of the steps `ids`: action, reward, flags, episode or an extra."""
        column = self.column_rows[name]
        values = gather_kernels.gather_column(column, runs, ids.reshape(len(runs), -1), self.envs)
        values = values.reshape(ids.shape + column.shape[2:])
        return self.restore_dtype(name, values) if self.has_encoded_fields else values

    def read_observations(
        self, runs: np.ndarray, ids: np.ndarray, *, after: bool = False
    ) -> np.ndarray:
        """The observation of each step in `ids`, or its next observation if `after`."""
        stacks = np.empty(ids.shape + self.stack_shape, self.frame_rows.dtype)
        ids = ids.reshape(len(runs), -1)
        gather_kernels.gather_observations(
            self.get_frame_storage(), runs, ids, int(after), self.envs, stacks
        )
        return self.restore_dtype("observation", stacks) if self.has_encoded_fields else stacks

    def restore_dtype(self, name: str, values: np.ndarray) -> np.ndarray:
        """A kernel's output for the field `name`, viewed in its declared dtype."""
        return self._encoder.decode(name, values)

    def get_frame_storage(self) -> gather_kernels.FrameStorage:
        """The arrays from which the gather kernels reconstruct observations."""
        return (
            self.frame_rows,
            self.final_frames,
            self.column_rows["flags"],
            self.column_rows["episode"],
            self.episode_starts,
            self.layout.frame_stack,
            self.layout.padding == "repeat",
        )

    def get_episode_bounds(
        self, runs: np.ndarray, ids: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The ids of the first and the last stored step of the episode of each step in `ids`."""
        runs = runs.reshape(-1, *[1] * (ids.ndim - 1))
        env_index = ids % self.envs
        stream, episode = runs * self.envs + env_index, self.read("episode", runs.ravel(), ids)
        is_finished = episode < self.episode_counts[stream]
        start = self.episode_starts[stream, episode]
        end = np.where(
            is_finished, self.episode_starts[stream, episode + 1], self.step_counts[runs]
        )
        if self.skips_resets:
            flags = self.column_rows["flags"][(end - 1) % self.row_count, stream]
            end = end - (flags == append_kernel.SKIPPED)
        return start * self.envs + env_index, (end - 1) * self.envs + env_index

    def get_episode_returns(self, run: int) -> np.ndarray:
        """The returns of `run`'s finished episodes in all its environments, oldest first."""
        if self.envs == 1:
            return self.episode_returns[run, : self.episode_counts[run]]
        streams = slice(run * self.envs, (run + 1) * self.envs)
        episodes = np.arange(self.episode_returns.shape[1] - 1)
        is_finished = episodes < self.episode_counts[streams, None]
        end_steps = self.episode_starts[streams, 1:][is_finished]
        if self.skips_resets:
            # The next episode starts a step later once its reset step has been added.
            newest_flags = self.columns["flags"][
                streams, (self.step_counts[run] - 1) % self.row_count
            ]
            is_newest = episodes == self.episode_counts[streams, None] - 1
            end_steps += (is_newest & (newest_flags[:, None] & append_kernel.LAST > 0))[is_finished]
        return self.episode_returns[streams, :-1][is_finished][end_steps.argsort(stable=True)]

    def state_dict(self) -> dict[str, Any]:
        return (
            super().state_dict()
            | self._get_row_state()
            | {"final_count": self.final_frames.shape[1]}
        )

    def prepare_to_load(self, scalars: Mapping[str, Any]) -> None:
        """Resize the arrays that can grow, so that `load_state` can read into them."""
        if scalars["row_count"] != self.row_count:
            self._set_rows(self._allocate_rows(self._list_row_fields(scalars["row_count"])))
        if "final_count" in scalars:
            self.final_frames = self._allocate_final_frames(scalars["final_count"])
        if self._check_step is not None:
            self._check_step = 0

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in ("frames", "columns", "final_count"):  # `load_state` has read them in place.
            state.pop(name, None)
        super().load_state_dict(state)

    def _get_row_state(self) -> dict[str, Any]:
        row_count = int(self.step_counts.max()) + 1
        columns = {name: ArrayPrefix(array, row_count) for name, array in self.columns.items()}
        return {"frames": ArrayPrefix(self.frames, row_count), "columns": columns}

    def _write_extras(self, extras: Mapping[str, ArrayLike]) -> None:
        """Write to the next step's row, which is unused until then: a later error loses nothing."""
        declared, stream_count = self.layout.extras, len(self.episode_counts)
        if extras.keys() != declared.keys():
            raise UsageError(f"expected extras {sorted(declared)}, got {sorted(extras)}")
        index = (self.step_counts % self.row_count).repeat(self.envs), np.arange(stream_count)
        for name, value in extras.items():
            values = self._encoder.encode(name, value).reshape(stream_count, *declared[name].shape)
            self.column_rows[name][index] = values

    def _allocate_rows(self, fields: list[Field]) -> list[np.ndarray]:
        # np.zeros maps pages lazily, so memory is touched only as the store fills.
        return [np.zeros(shape, dtype) for shape, dtype in fields]

    def _allocate_final_frames(self, count: int) -> np.ndarray:
        _, stream_count, frame_size = self.frame_rows.shape
        return np.zeros((stream_count, count, frame_size), self.frame_rows.dtype)

    def _get_column_fields(self) -> dict[str, Field]:
        return {
            **self.layout.extras,
            "action": self.layout.action,
            "reward": Field(),
            "flags": Field((), np.uint8),
            "episode": Field((), np.int32),
        }

    def _list_row_fields(self, row_count: int) -> list[Field]:
        """The frames and then each column, as [`row_count`, streams, ...].

        Time is the first axis, so that a step of many environments is one contiguous write.
        """
        stack_shape, frame_dtype = self._encoder.stack_field
        frame = Field((math.prod(stack_shape) // self.layout.frame_stack,), frame_dtype)
        return [
            Field((row_count, len(self.episode_counts), *shape), get_storage_dtype(dtype))
            for shape, dtype in (frame, *self._get_column_fields().values())
        ]

    def _list_rows(self) -> list[np.ndarray]:
        return [self.frame_rows, *self.column_rows.values()]

    def _set_rows(self, arrays: list[np.ndarray]) -> None:
        columns = dict(zip(self._get_column_fields(), arrays[1:], strict=True))
        self.frame_rows, self.column_rows, self.row_count = arrays[0], columns, len(arrays[0])

    def _prepare_rows(self, step: int) -> int:
        """Grow the ring if skipped rows could displace an item's steps. Returns when to recheck."""
        if self.row_count >= self.max_row_count:
            return step + self.row_count
        # Each stored episode is followed by at most one skipped row.
        oldest_episodes = self._get_oldest_episodes(step)
        skipped_count = (self.episode_counts - oldest_episodes).sum() // self.envs + 2
        spare_count = self.row_count - self._min_row_count
        if spare_count > skipped_count:
            return step + int(spare_count - skipped_count)
        self._grow_rows(step, min(self.row_count + spare_count, self.max_row_count))
        return step + 1

    def _get_oldest_episodes(self, step: int) -> np.ndarray:
        return self.column_rows["episode"][max(0, step + 1 - self.row_count) % self.row_count]

    def _grow_rows(self, step: int, row_count: int) -> None:
        arrays, old_count = self._allocate_rows(self._list_row_fields(row_count)), self.row_count
        t = max(0, step + 1 - old_count)
        # `append_step` reads the oldest row's episode, and the added rows are now the oldest.
        added_rows = np.arange(max(0, step + 1 - row_count), t) % row_count
        arrays[-1][added_rows] = self._get_oldest_episodes(step)
        while t <= step:
            source, target = t % old_count, t % row_count
            count = min(step + 1 - t, old_count - source, row_count - target)
            for old, new in zip(self._list_rows(), arrays, strict=True):
                new[target : target + count] = old[source : source + count]
            t += count
        self._set_rows(arrays)

    def _handle_append_status(self, status: int) -> None:
        """Grow the per-episode arrays, or raise the error for a step that was refused."""
        if status < 0:
            message = _STACK_ERRORS[status].format(padding=self.layout.padding)
            raise UsageError(f"frame_stack={self.layout.frame_stack}: {message}")
        if status & append_kernel.EPISODE_TABLE_FULL:
            padding = [(0, 0), (0, int(self.episode_counts.max()) + 1)]
            self.episode_starts = np.pad(self.episode_starts, padding)
            self.episode_returns = np.pad(self.episode_returns, padding)
        if status & append_kernel.FINAL_FRAMES_FULL:
            # Episode e is at index e % length. Tiling keeps that true at twice the length.
            count = self.final_frames.shape[1]
            final_frames = self._allocate_final_frames(2 * count)
            final_frames[:, :count] = final_frames[:, count:] = self.final_frames
            self.final_frames = final_frames


_STACK_ERRORS = {
    append_kernel.STACK_NOT_SHIFTED: (
        "next_observation[:-1] must equal observation[1:], since only one new frame per step is "
        "stored. At an episode's end, pass its final observation; for stacks that do not advance "
        "by exactly one frame, use frame_stack=1"
    ),
    append_kernel.INVALID_PADDING: (
        "an episode's first observation does not have padding={padding!r}: set padding to 'zero' "
        "or 'repeat', as the environment pads it, or use frame_stack=1"
    ),
    append_kernel.STACK_DISCONTINUOUS: (
        "observation is neither the previous step's next_observation nor an episode's first "
        "stack with padding={padding!r}. For several environments, set num_envs"
    ),
    append_kernel.STACK_CONTINUES_EPISODE: (
        "the previous step ended its episode, but observation continues its stack. To stop "
        "bootstrapping without a reset, as at a lost life, pass stop_bootstrap=True to "
        "ReplayBuffer.add instead of terminated=True"
    ),
}
