"""How a result that a user tells enters the journal: once, and never over another by accident."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

import numpy as np

from pgo2_lightning.errors import UserError
from pgo2_lightning.queries.entries import same, shown
from pgo2_lightning.queries.journal import Journal, Pending, Query

_FLAGS = {
    "observation": "obs",
    "action": "action",
    "reward": "reward",
    "next_observation": "next-obs",
    "terminated": "terminated",
    "truncated": "truncated",
}


@dataclass(frozen=True)
class Result:
    """Checked values. None stands for what the user left out."""

    observation: list[Any] | None
    action: list[float] | int | None
    reward: float | None
    next_observation: list[Any] | None
    terminated: bool | None
    truncated: bool | None

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


def add(journal: Journal, result: Result) -> None:
    """Append the next query."""
    number = len(journal.queries) + 1
    asked = _proposal_acted_on(journal.pending, result)
    if asked is not None:
        query = Query(number, asked.observation, asked.action, 0.0, [], proposed=asked.action)
        if asked.anchor is not None:
            distance = asked.anchor["distance"]
            query = replace(query, anchor_row=asked.anchor_row, anchor_distance=distance)
    elif result.observation is not None and result.action is not None:
        query = Query(number, result.observation, result.action, 0.0, [])
    else:
        raise UserError(
            f"Query {number} has not been asked{' in that state' if journal.pending else ''}. "
            "Ask first; or, for a try that you have already made, give both --obs and --action."
        )
    journal.queries.append(replace(_completed(query, result), told_at=_now()))
    journal.environment = None  # a simulator's saved state no longer follows the last query


def confirm(recorded: Query, result: Result, following: int) -> None:
    """Pass a repeat of a recorded result, and refuse any other."""
    as_proposed = recorded.action if recorded.proposed is None else recorded.proposed
    blank = replace(recorded, action=as_proposed, terminated=False, truncated=False)
    told = _completed(blank, result)
    if names := _differences(recorded, told):
        raise UserError(
            f"Query {recorded.number} is already recorded with {as_flags(recorded, names)}. "
            f"To change that, tell it with: --correct {as_flags(told, names)}. If this was "
            f"another try, tell it as query {following}, with --obs and --action."
        )


def correct(journal: Journal, number: int, result: Result) -> bool:
    """Change the values given, and keep the earlier entry. False if nothing differs."""
    if not result.given():
        raise UserError("--correct needs the values to change, such as --reward.")
    before = journal.queries[number - 1]
    after = replace(before, **result.given(), told_at=_now())
    if before.terminated and not after.terminated and result.next_observation is None:
        raise UserError(f"If query {number} did not terminate, give its --next-obs too.")
    if not _differences(before, after):
        return False
    if not same(before.observation, after.observation):
        after = replace(after, anchor_row=None, anchor_distance=None)
    journal.queries[number - 1] = after
    journal.corrected.append(before)
    return True


def as_flags(query: Query | Pending, names: list[str]) -> str:
    """Those values of a query, as `pgo2 tell` takes them."""
    pairs = [(_FLAGS[name], getattr(query, name)) for name in names]
    return " ".join(
        f"--{'' if value else 'no-'}{flag}" if type(value) is bool else f"--{flag}={shown(value)}"
        for flag, value in pairs
    )


def _proposal_acted_on(pending: list[Pending], result: Result) -> Pending | None:
    """The latest proposal that fits what the user says, if there was one for their state."""
    latest_first = pending[::-1]
    if result.observation is not None:
        latest_first = [p for p in latest_first if _as_shown(p.observation, result.observation)]
    if not latest_first:
        return None
    latest = latest_first[0]
    if result.action is None:
        return latest
    fitting = next((p for p in latest_first if _as_shown(p.action, result.action)), latest)
    if result.observation is None and not same(fitting.observation, latest.observation):
        raise UserError(
            f"Query {latest.number} was last asked with --obs={shown(latest.observation)}, but "
            f"this action was proposed earlier, for --obs={shown(fitting.observation)}. "
            "Add the --obs in which you applied it."
        )
    return fitting


def _completed(query: Query, result: Result) -> Query:
    if result.reward is None:
        raise UserError("A result needs its --reward.")
    if result.next_observation is None and not result.terminated:
        raise UserError("A result needs its --next-obs, unless it is --terminated.")
    query = replace(query, **result.given())
    return replace(query, next_observation=query.next_observation or query.observation)


def _differences(first: Query, second: Query) -> list[str]:
    return [name for name in _FLAGS if not same(getattr(first, name), getattr(second, name))]


def _as_shown(exact: Any, typed: Any) -> bool:
    """Equal to the digits that `ask` prints."""
    return np.allclose(typed, exact, rtol=1e-6, atol=0)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
