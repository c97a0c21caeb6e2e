"""Symmetric sampling of prior data (Ball et al., 2023)."""

from collections.abc import Set
from typing import Annotated, ClassVar
from weakref import WeakValueDictionary

from pydantic import PlainValidator

from replaykit.datasets.conversion import EpisodeConverter
from replaykit.datasets.source import DataSource
from replaykit.datasets.transitions import TransitionTable
from replaykit.errors import UsageError
from replaykit.replay.batch import Batch, Need
from replaykit.replay.components import ExternalData
from replaykit.replay.layout import Layout
from replaykit.replay.task import TaskSpec
from replaykit.replay.view import ReplayView
from replaykit.replay.windows import Transitions

_TABLES: WeakValueDictionary[str, TransitionTable] = WeakValueDictionary()
"""The tables in use, which the runs of a pack share."""
_TABLE_BYTES: dict[str, int] = {}
"""The size of each table that has been loaded, so that many arms validate their data once."""


class PriorData(ExternalData):
    """Samples `fraction` of each batch uniformly from fixed data, as n-step transitions."""

    needs: ClassVar[Set[Need]] = {"transitions"}
    checkpoint_exclude = ("source", "table")

    source: Annotated[str, PlainValidator(DataSource.locate)]
    """A saved `ReplayBuffer`, or a local Minari dataset's directory or id. Reads as its digest."""

    def check(self, layout: Layout, envs: int) -> None:
        if layout.extras:
            raise UsageError(f"PriorData cannot supply the extras {sorted(layout.extras)}")

    def check_task(self, task: TaskSpec, layout: Layout) -> None:
        """Raise a UsageError if the data does not fit the environment."""
        self.estimate_table_bytes(task, layout)

    def estimate_table_bytes(self, task: TaskSpec, layout: Layout) -> int:
        """The memory of the data, which a pack holds once."""
        converter = EpisodeConverter(layout, task)
        key = f"{self.source} {converter}"
        return _TABLE_BYTES.get(key) or self._load_table(converter).nbytes

    def start(self, replay: ReplayView) -> None:
        if not isinstance(replay.windows, Transitions):
            raise UsageError(f"PriorData supplies transitions, not {replay.windows}")
        self.table = self._load_table(EpisodeConverter(replay.layout, replay.task))

    def sample_rows(self, replay: ReplayView, row_count: int) -> Batch:
        windows, run = replay.windows, replay.index
        assert isinstance(windows, Transitions)
        indices = replay.rng.integers(len(self.table), size=row_count)
        reward_clip = replay.task.reward_clip
        return self.table.gather(indices, windows.n_step[run], windows.gamma[run], reward_clip)

    def _load_table(self, converter: EpisodeConverter) -> TransitionTable:
        source, key = DataSource.locate(self.source), f"{self.source} {converter}"
        if (table := _TABLES.get(key)) is None:
            try:
                converter.validate_spaces(dataset := source.read())
                episodes = dataset.episodes
                if dataset.has_unit_actions:
                    episodes = map(converter.unscale_actions, episodes)
                episodes = map(converter.convert, episodes)
                table = _TABLES[key] = TransitionTable(episodes, converter.layout.frame_stack)
            except UsageError as error:
                raise UsageError(f"cannot use the prior data {source.path}: {error}") from None
            _TABLE_BYTES[key] = table.nbytes
        return table
