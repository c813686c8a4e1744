"""What one query's action may be: the action space, narrowed by the user's limits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pgo2_lightning.data.spaces import BoxActions
from pgo2_lightning.errors import UserError
from pgo2_lightning.queries.entries import Columns, Values, row, shown


@dataclass(frozen=True)
class Limits:
    low: Values | None = None
    high: Values | None = None
    max_change: Values | None = None
    last_action: Values | None = None
    allowed: Sequence[int] | None = None

    def resolve(self, columns: Columns, last_told: Values | None) -> dict[str, list[Any]]:
        """`low` and `high` for continuous actions, or `allowed` for discrete ones."""
        space, names = columns.space, columns.action_names
        if isinstance(space, BoxActions):
            if self.allowed is not None:
                raise UserError(
                    "This run's actions are continuous, so they cannot be listed. "
                    "Limit them with --low and --high."
                )
            whole = np.array(space.low, float), np.array(space.high, float)
        else:
            whole = np.array([space.start]), np.array([space.start + space.count - 1])
        ranges = {
            "the action space": whole,
            "the limits": (
                _bound(self.low, names, "The lower limit", -np.inf),
                _bound(self.high, names, "The upper limit", np.inf),
            ),
        } | self._reach(columns, last_told)
        low = np.max([lowest for lowest, _ in ranges.values()], axis=0)
        high = np.min([highest for _, highest in ranges.values()], axis=0)
        if (low > high).any():
            raise _impossible(ranges, names, int(np.argmax(low > high)))
        if isinstance(space, BoxActions):
            return {"low": low.tolist(), "high": high.tolist()}

        listed: Any = range(space.start, space.start + space.count)
        if self.allowed is not None:
            listed = {columns.action(a, "An allowed action") for a in np.ravel(self.allowed)}
        if allowed := sorted(action for action in listed if low[0] <= action <= high[0]):
            return {"allowed": allowed}
        raise UserError(
            f"No allowed action lies within the limits, from {shown(low)} to {shown(high)}."
        )

    def _reach(self, columns: Columns, last_told: Values | None) -> dict[str, Any]:
        if self.max_change is None:
            if self.last_action is not None:
                raise UserError("--last-action applies only with --max-change.")
            return {}
        change = _bound(self.max_change, columns.action_names, "The largest change", np.inf)
        if (change < 0).any():
            raise UserError(f"The largest change must be 0 or more, not {shown(change.min())}.")
        last = last_told if self.last_action is None else self.last_action
        if last is None:
            raise UserError(
                "No query has been told yet, so --max-change needs the action now in force: "
                "add --last-action."
            )
        centre = np.ravel(columns.action(last, "The last action"))
        return {"the change from the last action": (centre - change, centre + change)}


def _bound(values: Values | None, names: Sequence[str], what: str, absent: float) -> np.ndarray:
    """One number stands for every column."""
    if values is None:
        return np.full(len(names), absent)
    if not isinstance(values, Mapping) and np.asarray(values, dtype=object).size == 1:
        values = np.resize(np.asarray(values, dtype=object), len(names))
    return row(values, names, what, absent)


def _impossible(ranges: dict[str, Any], names: Sequence[str], column: int) -> UserError:
    demands = [
        f"{shown(low[column])} to {shown(high[column])} by {source}"
        for source, (low, high) in ranges.items()
        if np.isfinite([low[column], high[column]]).any()
    ]
    return UserError(f"No value of {names[column]} is possible: {'; '.join(demands)}.")
