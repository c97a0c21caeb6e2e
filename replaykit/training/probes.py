"""User-defined measurements, logged during training."""

from typing import Any

from torch import Tensor

from replaykit.backend.guards import ReferenceGuard, find_references
from replaykit.core.settings import Settings
from replaykit.errors import UsageError
from replaykit.training.agent import Agent


class Probe(Settings):
    """Adds columns to each row of curves.csv."""

    def measure(self, agent: Agent[Any], run: int) -> dict[str, float]:
        """Scalars by column name for the pack's run of index `run`. Must not modify `agent`."""
        raise UsageError(f"{type(self).__name__} must define measure(self, agent, run)")


def run_probe(probe: Probe, agent: Agent[Any], run: int) -> dict[str, float]:
    """The metrics of `probe` for `run`. Refuses a change to a shared network or optimizer."""
    references = find_references(agent, set()) if len(agent.runs) > 1 else ()
    # A probe may store tensors on the agent, such as the weights at its previous call.
    guard = ReferenceGuard(
        (namespace, name, value)
        for namespace, name, value in references
        if not isinstance(value, Tensor | list | dict)
    )
    metrics = probe.measure(agent, run)
    if changed_name := guard.find_change():
        raise UsageError(
            f"{type(probe).__name__}.measure changed {changed_name!r}, which all "
            f"{len(agent.runs)} runs of the pack share: change it in the update method of a "
            f"subclass of {type(agent).__name__}"
        )
    return metrics
