"""Windows of consecutive steps, for recurrent learners (Kapturowski et al., 2019)."""

import numpy as np

from replaykit.errors import UsageError
from replaykit.kernels.jit import njit
from replaykit.replay.append_kernel import LAST, TERMINAL
from replaykit.replay.batch import Batch
from replaykit.replay.layout import validate_integer
from replaykit.replay.storage import StepStore
from replaykit.replay.windows import Windows


class Sequences(Windows):
    """`length` steps to train on, after `burn_in` steps that only initialize a recurrent state.

    Windows are anchored at steps 0, `stride`, 2·`stride`, … of each episode, and zero-padded at
    its boundaries. A window can be sampled once it is full or its episode ends. If `length` and
    `stride` equal the maximum episode length, items are whole episodes.

    A batch has `burn_in` + `length` + 1 positions, with the anchor at index `burn_in`. Its fields
    are those of `read_steps`, plus `previous_action` and `previous_reward`, which are 0 at an
    episode's start. The position after the last step is masked, but has its next observation.
    """

    def __init__(self, length: int, *, stride: int | None = None, burn_in: int = 0) -> None:
        """The default `stride` makes adjacent windows overlap by half."""
        self.length = validate_integer("length", length, 1)
        self.burn_in = validate_integer("burn_in", burn_in, 0)
        self.stride = -(-length // 2) if stride is None else validate_integer("stride", stride, 1)
        if self.stride > length:
            raise UsageError(f"stride={stride} would skip steps between windows of length={length}")
        self._next_anchors = np.zeros(0, np.int64)

    def __repr__(self) -> str:
        return f"Sequences({self.length}, stride={self.stride}, burn_in={self.burn_in})"

    def count_required_steps(self, item_count: int) -> int:
        # An episode's end releases windows early, so release order and anchor order can differ by
        # `length` steps. One more step supplies the previous action and reward.
        return item_count * self.stride + 2 * self.length + self.burn_in + 1

    def release_items(self, store: StepStore, active: np.ndarray) -> np.ndarray:
        if not len(self._next_anchors):
            self._next_anchors = np.zeros_like(store.episode_counts)
        return _pop_completed_anchors(
            self._next_anchors,
            store.column_rows["episode"],
            store.episode_starts,
            store.episode_counts,
            store.step_counts,
            self.length,
            self.stride,
        )

    def gather(self, store: StepStore, runs: np.ndarray, ids: np.ndarray) -> Batch:
        return read_windows(store, runs, ids, self.burn_in, self.length)


def read_steps(store: StepStore, runs: np.ndarray, ids: np.ndarray, mask: np.ndarray) -> Batch:
    """The steps `ids` [G, ...], with zeros where `mask` is false. Masked ids may be invalid.

    The fields are `observation`, `action`, `reward`, `terminal`, `last`, `mask` and the extras.
    """
    names = ("action", "reward", "flags", *store.layout.extras)
    arrays = {name: store.read(name, runs, ids) for name in names}
    arrays["observation"] = store.read_observations(runs, ids)
    padding_indices = np.flatnonzero(~mask)
    for array in arrays.values():
        array.reshape(mask.size, -1)[padding_indices] = 0
    flags = arrays.pop("flags")
    return Batch(**arrays, terminal=flags & TERMINAL > 0, last=flags & LAST > 0, mask=mask)


def get_stride(windows: Windows) -> int:
    """The number of steps per item of `windows`."""
    return windows.stride if isinstance(windows, Sequences) else 1


def read_windows(
    store: StepStore, runs: np.ndarray, anchors: np.ndarray, burn_in: int, length: int
) -> Batch:
    """The batch that `Sequences(length, burn_in=burn_in)` defines for `anchors` [G, B]."""
    envs = store.envs
    first_ids, last_ids = store.get_episode_bounds(runs, anchors)
    last_ids = last_ids.clip(anchors, anchors + (length - 1) * envs)
    ids = anchors[..., None] + envs * np.arange(-burn_in, length + 1)
    mask = (ids >= first_ids[..., None]) & (ids <= last_ids[..., None])
    batch = read_steps(store, runs, ids, mask)

    bootstrap_positions = burn_in + (last_ids - anchors) // envs + 1
    bootstrap_index = (*np.indices(anchors.shape, sparse=True), bootstrap_positions)
    batch.observation[bootstrap_index] = store.read_observations(runs, last_ids, after=True)
    previous_fields, preceding_ids = {}, ids[..., :1] - envs
    for name in ("action", "reward"):
        preceding = store.read(name, runs, preceding_ids)
        preceding[preceding_ids < first_ids[..., None]] = 0
        shifted = batch.get_field(name)[:, :, :-1]
        previous_fields[f"previous_{name}"] = np.concatenate([preceding, shifted], axis=2)
    return batch.with_fields(**previous_fields)


def sequence_priority(errors: np.ndarray, mask: np.ndarray, eta: float = 0.9) -> np.ndarray:
    """A window's `td_error`: η max|δ| + (1 − η) mean|δ| of `errors` [..., T] where `mask`."""
    magnitudes, step_counts = np.where(mask, np.abs(errors), 0), mask.sum(axis=-1).clip(1)
    return eta * magnitudes.max(axis=-1) + (1 - eta) * magnitudes.sum(axis=-1) / step_counts


@njit(cache=True)
def _pop_completed_anchors(
    next_anchors: np.ndarray,
    episodes: np.ndarray,
    episode_starts: np.ndarray,
    episode_counts: np.ndarray,
    counts: np.ndarray,
    length: int,
    stride: int,
) -> np.ndarray:
    """Advance each stream's next anchor past its complete windows, and return their ids."""
    envs = len(next_anchors) // len(counts)
    ids = np.full((len(counts), envs * (length // stride + 2)), -1)
    id_counts = np.zeros(len(counts), np.int64)
    for stream in range(len(next_anchors)):
        run = stream // envs
        while next_anchors[stream] < counts[run]:
            anchor = next_anchors[stream]
            episode = episodes[anchor % len(episodes), stream]
            if anchor < episode_starts[stream, episode]:  # A skipped reset step.
                next_anchors[stream] += 1
                continue
            if episode < episode_counts[stream]:
                next_anchors[stream] = min(anchor + stride, episode_starts[stream, episode + 1])
            elif anchor + length <= counts[run]:
                next_anchors[stream] = anchor + stride
            else:
                break
            ids[run, id_counts[run]] = anchor * envs + stream % envs
            id_counts[run] += 1
    return ids[:, : max(id_counts.max(), 1)].copy()
