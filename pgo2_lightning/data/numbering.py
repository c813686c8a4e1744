"""Where the numbers of a log's discrete actions start."""

import numpy as np

from pgo2_lightning.data.rows import Rows
from pgo2_lightning.data.spaces import DiscreteActions


def number_actions(rows: Rows, count: int, column: int = 0) -> DiscreteActions:
    """`count` actions from 0, unless the log shows another start or leaves 0 in doubt."""
    used = np.unique(rows.values["actions"][:, column])
    used = used[np.isfinite(used)]
    space = DiscreteActions(count)
    if len(used) == count and used[-1] - used[0] == count - 1:
        space = DiscreteActions(count, int(used[0]))
    elif 0 not in used and count in used:
        space = DiscreteActions(count, 1)
    elif 0 not in used and 1 in used and count > 2:
        # These exist whether the system counts from 0 or from 1.
        space = DiscreteActions(count - 1, 1)
    if space.start:
        rows.notes.append(
            f"The actions in {rows.names['actions'][column]!r} start at {space.start}, so only "
            f"{space.start} to {space.start + space.count - 1} are chosen. If the first of the "
            f"{count} actions has another number, give it as task.action_low."
        )
    return space
