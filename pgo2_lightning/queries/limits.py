"""The user's limits, checked against a run's columns: those that last, and one query's own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pgo2_lightning.data.spaces import BoxActions, DiscreteActions
from pgo2_lightning.errors import UserError
from pgo2_lightning.policies.limits import Limits, Seen
from pgo2_lightning.queries.entries import Columns, Values, row, shown

_NOUNS = {"low": "The lower limit", "high": "The upper limit", "max_change": "The largest change"}
_FREE = {"low": -np.inf, "high": np.inf, "max_change": np.inf}

# In widths beyond all that has been seen. A reward may hold a fine.
_FAR, _ABSURD = 10, 100


@dataclass(frozen=True)
class QueryLimits:
    low: Values | None = None
    high: Values | None = None
    max_change: Values | None = None
    allowed: Sequence[Any] | None = None

    def resolve(self, columns: Columns, lasting: Limits, last: Any) -> dict[str, list[Any]]:
        """`low` and `high` for continuous actions, or `allowed` for discrete ones.

        Beside them stands whatever else a proposal depends on.
        """
        space, own = columns.space, _on_actions(vars(self), columns, _NOUNS)
        if isinstance(space, BoxActions) and self.allowed is not None:
            raise UserError(
                "This run's actions are continuous, so they cannot be listed. "
                "Limit them with --low and --high."
            )
        ranges = {"the limits": _ends(own), "the run's limits": _ends(vars(lasting))}
        if changes := [change for change in (own.get("max_change"), lasting.max_change) if change]:
            if last is None:
                raise UserError(
                    "No sound query leads here, so the largest change needs the action now in "
                    "force: add --last-action."
                )
            centre, change = np.ravel(last), np.min(changes, axis=0)
            ranges["the change from the last action"] = centre - change, centre + change
        low, high = _common(ranges, columns)
        others: dict[str, list[Any]] = {
            key: [x if np.isfinite(x) else None for x in getattr(lasting, key)]
            for key in ("observation_low", "observation_high", "fallback")
            if lasting.on_observations and getattr(lasting, key)
        }
        if isinstance(space, BoxActions):
            return {"low": low.tolist(), "high": high.tolist()} | others
        listed: Any = range(space.start, space.start + space.count)
        if self.allowed is not None:
            given = self.allowed if columns.codebook.codes_actions else np.ravel(self.allowed)
            listed = {columns.action(action, "An allowed action") for action in given}
        if allowed := sorted(action for action in listed if low[0] <= action <= high[0]):
            return {"allowed": allowed} | others
        raise UserError(
            f"No allowed action lies within the limits, from {shown(low)} to {shown(high)}."
        )


def resolve_limits(stated: Mapping[str, Any], columns: Columns, seen: Seen) -> Limits:
    """From the `limits.*` that are set."""
    found = _on_actions(stated, columns, {key: f"limits.{key}" for key in _NOUNS})
    low, high = _common({"limits.low and limits.high": _ends(found)}, columns)
    start = np.clip(seen.usual_action, low, high)
    if isinstance(columns.space, DiscreteActions):
        if (low := np.ceil(low)) > (high := np.floor(high)):
            raise UserError("No action lies between limits.low and limits.high.")
        whole = {"low": low.tolist(), "high": high.tolist()}
        found |= {key: whole.get(key, np.floor(found[key]).tolist()) for key in found}
        start = start.round().clip(low, high)
    if (fallback := stated.get("fallback")) is not None:
        if not columns.codebook.codes_actions:
            fallback = _bound(fallback, columns.action_names, "limits.fallback", None)
        start = np.ravel(columns.action(fallback, "limits.fallback")).astype(float)
        if ((start < low) | (start > high)).any():
            raise UserError(f"limits.fallback must be from {shown(low)} to {shown(high)}.")
        found["fallback"] = start.tolist()
    for key, free in (("observation_low", -np.inf), ("observation_high", np.inf)):
        if key in stated:
            found[key] = row(stated[key], columns.observation_names, f"limits.{key}", free).tolist()
    if np.any(np.greater_equal(*_ends(found, "observation_"))):
        raise UserError("Each of limits.observation_low must be below its limits.observation_high.")
    return Limits(**found, start=start.tolist())


def _on_actions(
    given: Mapping[str, Any], columns: Columns, nouns: Mapping[str, str]
) -> dict[str, list[float]]:
    keys = [key for key in nouns if given.get(key) is not None]
    if keys and columns.codebook.codes_actions:
        raise UserError(f"{nouns[keys[0]]} needs actions that are one column of numbers.")
    found = {k: _bound(given[k], columns.action_names, nouns[k], _FREE[k]).tolist() for k in keys}
    if (least := min(found.get("max_change", [0]))) < 0:
        raise UserError(f"{nouns['max_change']} must be 0 or more, not {shown(least)}.")
    return found


def _ends(limits: Mapping[str, Any], prefix: str = "") -> tuple[Any, Any]:
    return limits.get(f"{prefix}low") or -np.inf, limits.get(f"{prefix}high") or np.inf


def _common(ranges: Mapping[str, Any], columns: Columns) -> tuple[np.ndarray, np.ndarray]:
    """What lies in all of those, and in the action space."""
    space = columns.space
    if isinstance(space, BoxActions):
        whole = np.array([space.low, space.high], float)
    else:
        whole = np.array([[space.start], [space.start + space.count - 1]], float)
    ranges = {"the action space": whole} | {
        source: np.broadcast_arrays(*ends, whole[0])[:2] for source, ends in ranges.items()
    }
    low = np.max([lowest for lowest, _ in ranges.values()], axis=0)
    high = np.min([highest for _, highest in ranges.values()], axis=0)
    if (low > high).any():
        raise _impossible(ranges, columns.action_names, int(np.argmax(low > high)))
    return low, high


def _bound(values: Values, names: Sequence[str], what: str, absent: float | None) -> np.ndarray:
    """One number stands for every column."""
    if not isinstance(values, Mapping) and np.asarray(values, dtype=object).size == 1:
        values = np.resize(np.asarray(values, dtype=object), len(names))
    return row(values, names, what, absent)


def _impossible(ranges: Mapping[str, Any], names: Sequence[str], column: int) -> UserError:
    demands = [
        f"{shown(low[column])} to {shown(high[column])} by {source}"
        for source, (low, high) in ranges.items()
        if np.isfinite([low[column], high[column]]).any()
    ]
    return UserError(f"No value of {names[column]} is possible: {'; '.join(demands)}.")


def refuse_absurd(
    seen: Seen, columns: Columns, values: dict[str, Any], remedy: str = "add --confirm"
) -> None:
    """Of observations and a reward, by what to call them. None stands for one not given."""
    widths = [_FAR] * (len(seen.low) - 1) + [_ABSURD]
    low, high = seen.fences(np.array(widths))
    for what, told in values.items():
        cells = [(-1, what, told)] if isinstance(told, float) else []
        if isinstance(told, list) and seen.has_columns:
            names = columns.observation_names
            cells = [(place, f"{what}'s {names[place]}", x) for place, x in enumerate(told)]
        for place, name, value in cells:
            if not low[place] <= value <= high[place]:
                raise UserError(
                    f"{name} is {shown(value)}, and so far it has been from "
                    f"{shown(seen.low[place])} to {shown(seen.high[place])}. If that is no "
                    f"mistake, {remedy}."
                )
