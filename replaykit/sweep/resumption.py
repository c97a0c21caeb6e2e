"""Choosing the checkpoints that a sweep resumes."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from replaykit.errors import UsageError
from replaykit.sweep.code_version import UNKNOWN_VERSION
from replaykit.sweep.inventory import RunInventory
from replaykit.sweep.pack import Pack
from replaykit.sweep.pack_directory import PackDirectory, list_pack_directories
from replaykit.sweep.planner import ResourceBudget, plan_packs
from replaykit.sweep.runs import Run


class Plan(NamedTuple):
    packs: list[Pack]
    restarted_count: int
    """Runs that start from step 0 although they have a checkpoint."""


def plan_sweep(inventory: RunInventory, pending: Sequence[Run], budget: ResourceBudget) -> Plan:
    """Packs for `pending`. A pack with a checkpoint keeps its members, whatever `budget` is.

    Raises UsageError for a checkpoint of other code, unless the `stale` setting handles it.
    """
    unplanned = {run.id for run in pending}
    checkpointed: set[str] = set()
    candidates: list[tuple[float, Pack]] = []
    for directory, run_ids in list_pack_directories(inventory.store.root):
        with suppress(FileNotFoundError):
            modified = directory.checkpoint_path.stat().st_mtime
            checkpointed.update(run_ids)
            if unplanned.intersection(run_ids) and all(i in inventory.runs for i in run_ids):
                runs = [inventory.runs[run_id] for run_id in run_ids]
                candidates.append((modified, _create_resuming_pack(inventory, runs, directory)))

    # Checkpoints of the current code come first, and then the newest.
    candidates.sort(key=lambda item: (bool(item[1].resumed_from), -item[0]))
    packs: list[Pack] = []
    planned: set[str] = set()
    for _, pack in candidates:
        members = {run.id for run in pack.runs}
        is_declined = pack.resumed_from and inventory.execution.stale == "rerun"
        if planned.isdisjoint(members) and not is_declined:
            packs.append(pack)
            planned |= members
    stale_count = sum(len(pack.runs) for pack in packs if pack.resumed_from)
    if stale_count and inventory.execution.stale == "stop":
        raise UsageError(
            f"{stale_count} paused runs are stale (their checkpoint is from other code, or another "
            "precision or device): pass --stale rerun to start them again, or --stale keep to "
            "resume them, marked as stale"
        )
    unplanned -= planned
    packs += plan_packs((r for r in pending if r.id in unplanned), budget, inventory.create_pack)
    return Plan(packs, len(unplanned & checkpointed))


def _create_resuming_pack(
    inventory: RunInventory, runs: Sequence[Run], directory: PackDirectory
) -> Pack:
    """The pack that continues the checkpoint in `directory`."""
    provenance = directory.read_provenance()
    pack = replace(inventory.create_pack(runs), resumed_from=provenance.get("resumed_from", ()))
    if pack.id == directory.pack_id:
        return pack
    # The new id keeps a checkpoint of mixed code from passing for the old code's after a revert.
    versions = provenance.get("code_versions", [UNKNOWN_VERSION] * len(runs))
    if UNKNOWN_VERSION in pack.resumed_from:  # It began in format 1, which `Pack.settings` needs.
        versions = list(pack.resumed_from)
    return replace(pack, resumed_from=versions, source_id=directory.pack_id)
