"""Taking rows out of a log."""

from dataclasses import replace
from typing import Any

import numpy as np

from pgo2_lightning.data.frames import FrameStacks
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.errors import UserError


def delete_rows(log: Transitions, deleted: np.ndarray, reason: str) -> Transitions:
    """The row before each gap is marked truncated. `reason` completes "Deleted N rows …"."""
    if not deleted.any():
        return log
    if deleted.all():
        raise UserError(f"{log.source} has no rows left after deleting those {reason}.")
    rows = np.flatnonzero(~deleted)

    def kept(column: Any) -> Any:
        return column.keep(rows) if isinstance(column, FrameStacks) else column[rows]

    before_gap = np.append(deleted[1:], False)
    return replace(
        log,
        observations=kept(log.observations),
        actions=log.actions[rows],
        rewards=log.rewards[rows],
        next_observations=kept(log.next_observations),
        terminated=log.terminated[rows],
        truncated=(log.truncated | (before_gap & ~log.terminated))[rows],
        times=None if log.times is None else log.times[rows],
        source_rows=None if log.source_rows is None else log.source_rows[rows],
        notes=(*log.notes, f"Deleted {deleted.sum():,} of {len(log):,} rows {reason}."),
    )
