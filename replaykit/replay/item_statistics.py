"""The age, replay count and priority of each item in a replay, as a table."""

from typing import TYPE_CHECKING

import numpy as np

from replaykit.replay.pack import PackReplay
from replaykit.replay.prioritised import Prioritised

if TYPE_CHECKING:
    import pandas as pd


def create_item_table(replay: PackReplay, run: int = 0) -> pd.DataFrame:
    """One row per item of `run`, oldest first. It changes no state and counts no sample.

    The columns are `slot`, `id`, `age` and `replay_count`, then `priority` if the sampler is
    `Prioritised`, and `probability` if it defines `probabilities`.
    """
    import pandas as pd  # Imported here, since a training loop would otherwise wait for it.

    items = replay.items
    slots = items.ids[run, : items.size[run]].argsort(kind="stable")
    (bound,) = (bound for bound in replay.samplers if run in bound.view.runs)
    sampler, view = bound.component, bound.view
    position = view.runs.tolist().index(run)
    stacked_slots = np.tile(slots, (len(view.runs), 1))
    view_slots = stacked_slots if view.stacked else slots
    columns = {
        "slot": slots,
        "id": items.ids[run, slots],
        "age": np.atleast_2d(view.ages(view_slots))[position],
        "replay_count": items.get_replay_counts(run)[slots],
    }
    if isinstance(sampler, Prioritised):
        columns["priority"] = sampler.trees.get_priorities(stacked_slots)[position]
    if sampler.has_probabilities:
        probabilities = sampler.probabilities(view, view_slots) if len(slots) else view_slots * 0.0
        columns["probability"] = np.atleast_2d(probabilities)[position]
    return pd.DataFrame(columns)
