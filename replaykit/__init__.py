"""A toolkit for studying experience replay in reinforcement learning.

Names are imported on first use, so that plotting never loads torch and --help loads nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from replaykit.api.compare import compare as compare
    from replaykit.api.list_studies import list_studies as list_studies
    from replaykit.api.plot import plot as plot
    from replaykit.api.policies import load_policy as load_policy
    from replaykit.api.rank import rank as rank
    from replaykit.api.record import record as record
    from replaykit.api.run import reproduce as reproduce
    from replaykit.api.run import run as run
    from replaykit.api.status import status as status
    from replaykit.api.train import train as train
    from replaykit.api.tune import tune as tune
    from replaykit.errors import UsageError as UsageError
    from replaykit.ranking.search_space import Range as Range
    from replaykit.sweep.study import Experiment as Experiment
    from replaykit.sweep.study import Study as Study

_MODULES_BY_NAME = {
    "Experiment": "sweep.study",
    "Range": "ranking.search_space",
    "Study": "sweep.study",
    "UsageError": "errors",
    "compare": "api.compare",
    "list_studies": "api.list_studies",
    "load_policy": "api.policies",
    "plot": "api.plot",
    "rank": "api.rank",
    "record": "api.record",
    "reproduce": "api.run",
    "run": "api.run",
    "status": "api.status",
    "train": "api.train",
    "tune": "api.tune",
}
__all__ = list(_MODULES_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module 'replaykit' has no attribute {name!r}")
    return getattr(import_module(f"replaykit.{_MODULES_BY_NAME[name]}"), name)
