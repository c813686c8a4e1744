"""From a user's results to the journal. The caller holds the folder's lock, and saves."""

from collections.abc import Mapping
from dataclasses import replace
from operator import index
from typing import Any

from pgo2_lightning.data.formula import RewardFormula
from pgo2_lightning.errors import UserError
from pgo2_lightning.queries import telling
from pgo2_lightning.queries.entries import Columns, number
from pgo2_lightning.queries.journal import Journal, Query
from pgo2_lightning.queries.limits import refuse_absurd
from pgo2_lightning.runs.campaign_asking import check_room
from pgo2_lightning.runs.folder import PolicyHistory, RunFolder
from pgo2_lightning.runs.limiting import seen_by


class Teller:
    def __init__(self, folder: RunFolder, columns: Columns, journal: Journal) -> None:
        self.folder, self.columns, self.journal = folder, columns, journal
        self.seen, self.formula = seen_by(folder), formula_of(folder, columns)

    def enter(self, told: Mapping[str, Any]) -> tuple[str, list[str]]:
        """Of `QueryCampaign.tell`'s arguments. Returns the outcome, and any notes."""
        journal, query, result = self.journal, index(told["query"]), self._checked(told)
        following, notes = len(journal.queries) + 1, []
        recorded, reward_of = 1 <= query < following, self._reward if self.formula else None
        if self.formula and result.reward is not None:
            result, notes = replace(result, reward=None), ["The reward comes from data.reward."]
        if told.get("discard") and (result.given() or told.get("correct")):
            raise UserError("--discard takes only the query's number.")
        if recorded and not (told.get("correct") or told.get("discard")):
            telling.confirm(journal.queries[query - 1], result, following, reward_of)
            return "repeated", notes
        if not recorded:
            if told.get("correct"):
                raise UserError(f"Query {query} is not recorded, so there is nothing to correct.")
            check_room(self.folder, journal)
            if query != following:
                raise UserError(f"There is no query {query}. The next to be told is {following}.")
        if told.get("discard"):
            return "discarded" if telling.discard(journal, query) else "repeated", notes
        if not told.get("confirm"):
            values = {
                "The observation": result.observation,
                "The reward": result.reward,
                "The next observation": result.next_observation,
            }
            refuse_absurd(self.seen, self.columns, values)
        if recorded:
            changed = telling.correct(journal, query, result, reward_of)
            for later in journal.queries[query:] if reward_of else ():  # which may read its action
                journal.queries[later.number - 1] = replace(later, reward=self._reward(later))
            return "corrected" if changed else "repeated", notes
        telling.add(journal, result, reward_of)
        if result.observation is None or result.action is None:
            notes += [
                f"Query {query} was also asked earlier. If you acted on that proposal, tell it "
                f"again with: --correct {telling.as_flags(earlier, ['observation', 'action'])}"
                for earlier in journal.proposals(query)[:-1]
            ]
        return "recorded", notes

    def _checked(self, told: Mapping[str, Any]) -> telling.Result:
        columns = self.columns
        checks: dict[str, Any] = {
            "observation": columns.observation,
            "action": columns.action,
            "reward": lambda value: number(value, "The reward"),
            "next_observation": lambda values: columns.observation(values, "The next observation"),
            "terminated": bool,
            "truncated": bool,
        }
        return telling.Result(
            **{key: None if told.get(key) is None else f(told[key]) for key, f in checks.items()}
        )

    def _reward(self, query: Query) -> float:
        assert self.formula is not None
        return telling.reward_by(
            self.formula, query, [q for q in self.journal.sound if q.number < query.number]
        )


def formula_of(folder: RunFolder, columns: Columns) -> RewardFormula | None:
    if (text := folder.setting("data.reward")) is None:
        return None
    return RewardFormula(text, columns.observation_names, columns.action_names, columns.codebook)


def learned_wrongly(history: PolicyHistory, journal: Journal, name: str) -> str | None:
    """A sentence, if a query has been corrected or discarded since that policy learned from it."""
    version = history.version(name)
    since = {query.number for query in journal.corrected[version.get("corrections", 0) :]}
    wrong = ", ".join(str(number) for number in sorted(since) if number <= version["queries"])
    return (
        f"The policy {name} learned from query {wrong} before it was corrected" if wrong else None
    )
