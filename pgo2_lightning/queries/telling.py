"""How a result that a user tells enters the journal: once, and never over another by accident."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

import numpy as np

from pgo2_lightning.data.formula import RewardFormula
from pgo2_lightning.errors import UserError
from pgo2_lightning.queries.entries import number as as_number
from pgo2_lightning.queries.entries import same, shown
from pgo2_lightning.queries.journal import Journal, Pending, Query
from pgo2_lightning.queries.trails import leading_to

_FLAGS = {
    "observation": "obs",
    "action": "action",
    "reward": "reward",
    "next_observation": "next-obs",
    "terminated": "terminated",
    "truncated": "truncated",
}

Reward = Callable[[Query], float] | None  # where a formula gives it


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


def add(journal: Journal, result: Result, reward_of: Reward = None) -> None:
    """Append the next query."""
    number = len(journal.queries) + 1
    asked = _proposal_acted_on(proposals := journal.proposals(number), result)
    if asked is not None:
        query = Query(number, asked.observation, asked.action, 0.0, [], proposed=asked.action)
        query = replace(query, last_action=asked.last_action)
        if asked.anchor is not None:
            distance = asked.anchor["distance"]
            query = replace(query, anchor_row=asked.anchor_row, anchor_distance=distance)
    elif result.observation is not None and result.action is not None:
        query = Query(number, result.observation, result.action, 0.0, [])
    else:
        raise UserError(
            f"Query {number} has not been asked{' in that state' if proposals else ''}. "
            "Ask first; or, for a try that you have already made, give both --obs and --action."
        )
    journal.queries.append(replace(_completed(query, result, reward_of), told_at=_now()))
    journal.environment = None  # a simulator's saved state no longer follows the last query


def confirm(recorded: Query, result: Result, following: int, reward_of: Reward = None) -> None:
    """Pass a repeat of a recorded result, and refuse any other."""
    if recorded.discarded:
        raise UserError(f"Query {recorded.number} is discarded. To restore it, add --correct.")
    as_proposed = recorded.action if recorded.proposed is None else recorded.proposed
    blank = replace(recorded, action=as_proposed, terminated=False, truncated=False)
    told = _completed(blank, result, reward_of and (lambda _: recorded.reward))
    if names := _differences(recorded, told):
        raise UserError(
            f"Query {recorded.number} is already recorded with {as_flags(recorded, names)}. "
            f"To change that, tell it with: --correct {as_flags(told, names)}. If this was "
            f"another try, tell it as query {following}, with --obs and --action."
        )


def correct(journal: Journal, number: int, result: Result, reward_of: Reward = None) -> bool:
    """Change the values given, and keep the earlier entry. False if nothing differs."""
    if not result.given():
        raise UserError("--correct needs the values to change, such as --reward.")
    before = journal.queries[number - 1]
    after = replace(before, **result.given(), told_at=_now())
    if before.terminated and not after.terminated and result.next_observation is None:
        raise UserError(f"If query {number} did not terminate, give its --next-obs too.")
    if before.discarded:
        after = _completed(replace(before, discarded=False, told_at=_now()), result, reward_of)
    elif not _differences(before, after):
        return False
    after = after if reward_of is None else replace(after, reward=reward_of(after))
    if not same(before.observation, after.observation):
        after = replace(after, anchor_row=None, anchor_distance=None)
    journal.queries[number - 1] = after
    journal.corrected.append(before)
    return True


def discard(journal: Journal, number: int) -> bool:
    """Set a recorded query aside, or the next one. It stays spent. False if it already was."""
    if number > len(journal.queries):
        if not (proposals := journal.proposals(number)):
            raise UserError(f"Query {number} has not been asked, so there is nothing to discard.")
        add(journal, Result(None, None, 0.0, proposals[-1].observation, None, None))
    elif journal.queries[number - 1].discarded:
        return False
    else:
        journal.corrected.append(journal.queries[number - 1])
    journal.queries[number - 1] = replace(journal.queries[number - 1], discarded=True)
    return True


def reward_by(formula: RewardFormula, query: Query, earlier: list[Query]) -> float:
    """A try that follows no other, with no last action given, is its own previous one."""
    before = leading_to(earlier, query.observation)
    last = query.action if before is None or before.truncated else before.action
    last = last if query.last_action is None else query.last_action
    rows = query.observation, query.action, query.next_observation, last
    reward = formula(*(np.atleast_1d(np.asarray(row, dtype=float)) for row in rows))
    return as_number(reward, f"Query {query.number}'s reward, by data.reward,")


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


def _completed(query: Query, result: Result, reward_of: Reward) -> Query:
    if result.reward is None and reward_of is None:
        raise UserError("A result needs its --reward.")
    if result.next_observation is None and not result.terminated:
        raise UserError("A result needs its --next-obs, unless it is --terminated.")
    query = replace(query, **result.given())
    query = replace(query, next_observation=query.next_observation or query.observation)
    return query if reward_of is None else replace(query, reward=reward_of(query))


def _differences(first: Query, second: Query) -> list[str]:
    return [name for name in _FLAGS if not same(getattr(first, name), getattr(second, name))]


def _as_shown(exact: Any, typed: Any) -> bool:
    """Equal to the digits that `ask` prints."""
    return np.allclose(typed, exact, rtol=1e-6, atol=0)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
