"""How a result that a user tells enters the journal: once, and never over another by accident."""

import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

import numpy as np

from pgo2_lightning.data.formula import RewardFormula
from pgo2_lightning.errors import UserError
from pgo2_lightning.queries.entries import Columns, same, shown
from pgo2_lightning.queries.entries import number as as_number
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

Result = dict[str, Any]  # those of a query's values that the user gave, checked


@dataclass
class Teller:
    """It changes the journal in memory. The caller holds the run's lock, and saves."""

    journal: Journal
    columns: Columns
    formula: RewardFormula | None
    vet: Callable[[dict[str, Any]], None]  # refuses values far from all that has been seen

    def enter(self, number: int, told: Mapping[str, Any]) -> tuple[str, list[str]]:
        """Of `QueryCampaign.tell`'s arguments. Returns the outcome, and any notes."""
        result, following, notes = self._checked(told), len(self.journal.queries) + 1, []
        correct, discard = told.get("correct"), told.get("discard")
        if self.formula and result.pop("reward", None) is not None:
            notes.append("The reward comes from data.reward.")
        if discard and (result or correct):
            raise UserError("--discard takes only the query's number.")
        if not 1 <= number <= following:
            raise UserError(f"There is no query {number}. The next to be told is {following}.")
        if correct and number == following:
            raise UserError(f"Query {number} is not recorded, so there is nothing to correct.")
        if discard:
            return "discarded" if self._discard(number) else "repeated", notes
        if number < following and not correct:
            self._check_repeat(self.journal.queries[number - 1], result)
            return "repeated", notes
        if not told.get("confirm"):
            keys = "observation", "reward", "next_observation"
            self.vet({f"The {key.replace('_', ' ')}": result.get(key) for key in keys})
        if correct:
            return "corrected" if self._correct(number, result) else "repeated", notes
        self._add(result)
        if not {"observation", "action"} <= result.keys():
            notes += [
                f"Query {number} was also asked earlier. If you acted on that proposal, tell it "
                f"again with: --correct {self._as_flags(earlier, ['observation', 'action'])}"
                for earlier in self.journal.proposals(number)[:-1]
            ]
        return "recorded", notes

    def _checked(self, told: Mapping[str, Any]) -> Result:
        columns = self.columns
        checks: dict[str, Any] = {
            "observation": columns.observation,
            "action": columns.action,
            "reward": lambda value: as_number(value, "The reward"),
            "next_observation": lambda values: columns.observation(values, "The next observation"),
            "terminated": bool,
            "truncated": bool,
        }
        return {key: check(told[key]) for key, check in checks.items() if told.get(key) is not None}

    def _add(self, result: Result) -> None:
        journal, number = self.journal, len(self.journal.queries) + 1
        if (asked := self._proposal_acted_on(number, result)) is not None:
            query = Query(number, asked.observation, asked.action, 0.0, [], proposed=asked.action)
            query = replace(query, last_action=asked.last_action)
            if asked.anchor is not None:
                distance = asked.anchor["distance"]
                query = replace(query, anchor_row=asked.anchor_row, anchor_distance=distance)
        elif {"observation", "action"} <= result.keys():
            query = Query(number, result["observation"], result["action"], 0.0, [])
        else:
            where = " in that state" if journal.proposals(number) else ""
            raise UserError(
                f"Query {number} has not been asked{where}. Ask first; or, for a try that you "
                "have already made, give both --obs and --action."
            )
        journal.queries.append(self._entry(self._completed(query, result)))
        journal.environment = None  # a simulator's saved state no longer follows the last query

    def _check_repeat(self, recorded: Query, result: Result) -> None:
        if recorded.discarded:
            raise UserError(f"Query {recorded.number} is discarded. To restore it, add --correct.")
        as_proposed = recorded.action if recorded.proposed is None else recorded.proposed
        blank = replace(recorded, action=as_proposed, terminated=False, truncated=False)
        if names := _differences(recorded, told := self._completed(blank, result)):
            raise UserError(
                f"Query {recorded.number} is already recorded with "
                f"{self._as_flags(recorded, names)}. To change that, tell it with: --correct "
                f"{self._as_flags(told, names)}. If this was another try, tell it as query "
                f"{len(self.journal.queries) + 1}, with --obs and --action."
            )

    def _correct(self, number: int, result: Result) -> bool:
        """Change the values given, and keep the earlier entry. False if nothing differs."""
        if not result:
            raise UserError("--correct needs the values to change, such as --reward.")
        queries = self.journal.queries
        after = replace(before := queries[number - 1], **result)
        if before.terminated and not after.terminated and "next_observation" not in result:
            raise UserError(f"If query {number} did not terminate, give its --next-obs too.")
        if before.discarded:
            after = self._completed(replace(before, discarded=False), result)
        elif not _differences(before, after):
            return False
        if not same(before.observation, after.observation):
            after = replace(after, anchor_row=None, anchor_distance=None)
        queries[number - 1] = self._entry(after)
        self.journal.corrected.append(before)
        for later in queries[number:]:  # whose reward may read this one's action
            queries[later.number - 1] = self._rewarded(later)
        return True

    def _discard(self, number: int) -> bool:
        """Set a recorded query aside, or the next one. It stays spent. False if it already was."""
        journal = self.journal
        if number > len(journal.queries):
            if not (proposals := journal.proposals(number)):
                raise UserError(
                    f"Query {number} has not been asked, so there is nothing to discard."
                )
            stand_in = {"reward": 0.0, "next_observation": proposals[-1].observation}
            replace(self, formula=None)._add(stand_in)
        elif journal.queries[number - 1].discarded:
            return False
        else:
            journal.corrected.append(journal.queries[number - 1])
        journal.queries[number - 1] = replace(journal.queries[number - 1], discarded=True)
        return True

    def _proposal_acted_on(self, number: int, result: Result) -> Pending | None:
        """The latest proposal that fits what the user says, if there was one for their state."""
        state, action = result.get("observation"), result.get("action")
        latest_first = self.journal.proposals(number)[::-1]
        if state is not None:
            latest_first = [p for p in latest_first if _as_shown(p.observation, state)]
        if not latest_first or action is None:
            return next(iter(latest_first), None)
        latest = latest_first[0]
        fitting = next((p for p in latest_first if _as_shown(p.action, action)), latest)
        if state is None and not same(fitting.observation, latest.observation):
            last, earlier = (self._as_flags(p, ["observation"]) for p in (latest, fitting))
            raise UserError(
                f"Query {number} was last asked with {last}, but this action was proposed "
                f"earlier, for {earlier}. Add the --obs in which you applied it."
            )
        return fitting

    def _completed(self, query: Query, result: Result) -> Query:
        if "reward" not in result and self.formula is None:
            raise UserError("A result needs its --reward.")
        if "next_observation" not in result and not result.get("terminated"):
            raise UserError("A result needs its --next-obs, unless it is --terminated.")
        query = replace(query, **result)
        return replace(query, next_observation=query.next_observation or query.observation)

    def _entry(self, query: Query) -> Query:
        now = datetime.now(UTC).isoformat(timespec="seconds")
        return replace(self._rewarded(query), told_at=now)

    def _rewarded(self, query: Query) -> Query:
        if self.formula is None:
            return query
        earlier = [other for other in self.journal.sound if other.number < query.number]
        return replace(query, reward=reward_by(self.formula, query, earlier))

    def _as_flags(self, query: Query | Pending, names: list[str]) -> str:
        """Those values of a query, as `pgo2 tell` takes them."""
        values = self.columns.as_typed({name: getattr(query, name) for name in names})
        return " ".join(
            f"--{'' if value else 'no-'}{_FLAGS[name]}"
            if type(value) is bool
            else shlex.quote(f"--{_FLAGS[name]}={shown(value)}")
            for name, value in values.items()
        )


def reward_by(formula: RewardFormula, query: Query, earlier: list[Query]) -> float:
    """A try that follows no other, with no last action given, is its own previous one."""
    before = leading_to(earlier, query.observation)
    last = query.action if before is None or before.truncated else before.action
    last = last if query.last_action is None else query.last_action
    rows = query.observation, query.action, query.next_observation, last
    reward = formula(*(np.atleast_1d(np.asarray(row, dtype=float)) for row in rows))
    return as_number(reward, f"Query {query.number}'s reward, by data.reward,")


def _differences(first: Query, second: Query) -> list[str]:
    return [name for name in _FLAGS if not same(getattr(first, name), getattr(second, name))]


def _as_shown(exact: Any, typed: Any) -> bool:
    """Equal to the digits that `ask` prints."""
    return np.allclose(typed, exact, rtol=1e-6, atol=0)
