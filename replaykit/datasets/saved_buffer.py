"""Reading the steps of a saved `ReplayBuffer`, without the arguments that constructed it."""

import ast
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from replaykit.core.checkpoint import FORMAT
from replaykit.core.migrations import rename_version_1_attributes
from replaykit.datasets.episodes import Dataset, Episode
from replaykit.errors import UsageError
from replaykit.replay.append_kernel import LAST, SKIPPED, TERMINAL
from replaykit.replay.storage import StepStore

_LAYOUT_PATTERN = re.compile(
    r"Layout\(observation=Field\(shape=(?P<shape>.*?), dtype=(?P<dtype>.*?)\), "
    r"action=(?P<action>.*?), extras=.*?, frame_stack=(?P<stack>\d+), padding='(?P<padding>\w+)'"
)


def read_saved_buffer(path: Path) -> Dataset:
    """Every step from the buffer's oldest item on."""
    with np.load(path, allow_pickle=False) as archive:
        description = json.loads(archive["index"].tobytes())["description"]
    return Dataset(_iter_episodes(path), has_unit_actions="has_unit_actions=True" in description)


def _iter_episodes(path: Path) -> Iterator[Episode]:
    with np.load(path, allow_pickle=False) as archive:
        index = json.loads(archive["index"].tobytes())
        if index["format"] > FORMAT:
            raise UsageError(f"{path} was written by a newer replaykit")
        if not (layout := _LAYOUT_PATTERN.search(index["description"])):
            raise UsageError(f"{path} was not written by ReplayBuffer.save")
        pack = dict(index["tree"][1][1])
        store_node, items = pack["store"][1], dict(pack["items"][1][1])
        if index["format"] == 1:
            store_node = rename_version_1_attributes(store_node, StepStore)
        store = dict(store_node[1])
        columns = {name: archive[node[1]] for name, node in store["columns"][1]}
        frames, final_frames, episode_starts, (step_count,) = (
            archive[store[name][1]]
            for name in ("frames", "final_frames", "episode_starts", "step_counts")
        )
        item_ids = archive[items["ids"][1]][0, : archive[items["size"][1]][0]]

    shape = [int(size) for size in re.findall(r"\b\d+", layout["shape"])]
    dtype, stack_size = _parse_dtype(layout["dtype"], frames.dtype), int(layout["stack"])
    actions = columns["action"].view(_parse_dtype(layout["action"], columns["action"].dtype))
    row_count = store["row_count"]
    steps = np.arange(item_ids.min() // store["envs"] if len(item_ids) else step_count, step_count)
    for stream, flags in enumerate(columns["flags"]):
        valid_steps = steps[flags[steps % row_count] & SKIPPED == 0]
        ends = np.flatnonzero(flags[valid_steps % row_count] & LAST) + 1
        for episode_steps in filter(len, np.split(valid_steps, ends)):
            rows = episode_steps % row_count
            episode = columns["episode"][stream, rows[0]]
            start = episode_starts[stream, episode]
            frame_steps = np.arange(episode_steps[0] - stack_size + 1, episode_steps[-1] + 2)
            sequence = frames[stream, frame_steps.clip(min=start) % row_count]
            if layout["padding"] == "zero":
                sequence[frame_steps < start] = 0
            if flags[rows[-1]] & LAST:
                sequence[-1] = final_frames[stream, episode % final_frames.shape[1]]
            stacks = sliding_window_view(sequence.view(dtype), stack_size, axis=0).swapaxes(1, 2)
            yield Episode(
                stacks.reshape(len(rows) + 1, *shape),
                actions[stream, rows],
                columns["reward"][stream, rows],
                flags[rows] & TERMINAL > 0,
            )


def _parse_dtype(text: str, storage_dtype: np.dtype) -> Any:
    """The dtype that `text` names. Only structured dtypes and float16 are stored as others."""
    if match := re.fullmatch(r"dtype\(([\[{].*?)(, align=True)?\)", text):
        return np.dtype(ast.literal_eval(match[1]), align=bool(match[2]))
    return np.float16 if "float16" in text else storage_dtype
