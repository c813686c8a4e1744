"""Querying a real system by hand. Every step reads the run folder afresh, and leaves it whole."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from operator import index
from os import PathLike
from typing import Any

from pgo2_lightning.errors import UserError
from pgo2_lightning.queries import telling
from pgo2_lightning.queries.entries import Columns, Values, number, same
from pgo2_lightning.queries.journal import Journal, Query
from pgo2_lightning.queries.limits import Limits
from pgo2_lightning.runs.campaign_reports import Adapted, Anchor, Asked, Status, Told
from pgo2_lightning.runs.campaign_results import refresh_results
from pgo2_lightning.runs.folder import OFFLINE, RunFolder

_LOCK_WAIT = 600.0  # seconds


class QueryCampaign:
    """The queries of one trained run. Values go in column order, or in a dict by column name."""

    def __init__(self, run: str | PathLike[str]) -> None:
        self._folder = RunFolder.trained(run)
        self._columns = Columns.of(self._folder.read_spaces())

    def ask(
        self,
        observation: Values,
        *,
        low: Values | None = None,
        high: Values | None = None,
        max_change: Values | None = None,
        last_action: Values | None = None,
        allowed: Sequence[int] | None = None,
    ) -> Asked:
        """The action to try in this state. Nothing is spent until its result is told.

        `max_change` counts from `last_action`, by default the last query's applied action.
        """
        state = self._columns.observation(observation)
        with self._journal() as journal:
            budget = self._budget_with_room(journal)
            last = journal.queries[-1].action if journal.queries else None
            limits = Limits(low, high, max_change, last_action, allowed).resolve(
                self._columns, last
            )
            known = [
                p for p in journal.pending if same(p.observation, state) and p.limits == limits
            ]
            if not known:
                from pgo2_lightning.runs.campaign_learning import propose

                known = [propose(self._folder, self._columns, journal.queries, state, limits)]
            if journal.pending[-1:] != known:
                journal.pending = [p for p in journal.pending if p not in known] + known
                _save(journal, "Ask again")
            return self._asked(journal, budget)

    def tell(
        self,
        query: int,
        reward: float | None = None,
        next_observation: Values | None = None,
        *,
        action: Values | None = None,
        observation: Values | None = None,
        terminated: bool | None = None,
        truncated: bool | None = None,
        correct: bool = False,
    ) -> Told:
        """Put a query's result on disk. Give `action` if it was not the one proposed.

        With `correct`, the values given replace those of a recorded query.
        """
        columns, query = self._columns, index(query)
        result = telling.Result(
            None if observation is None else columns.observation(observation),
            None if action is None else columns.action(action),
            None if reward is None else number(reward, "The reward"),
            None
            if next_observation is None
            else columns.observation(next_observation, "The next observation"),
            None if terminated is None else bool(terminated),
            None if truncated is None else bool(truncated),
        )
        with self._journal() as journal:
            outcome, notes = self._enter(journal, query, result, correct)
            if outcome != "repeated":
                _save(journal, "Keep this result, and tell it again")
            used, entry = len(journal.queries), journal.queries[query - 1]
            refresh_results(self._folder, used)
            return Told(
                query=query,
                outcome=outcome,
                observation=columns.named_observation(entry.observation),
                named_action=columns.named_action(entry.action),
                used=used,
                remaining=self._folder.budget() - used,
                notes=notes + self._outdated(journal),
            )

    def status(self) -> Status:
        """Takes no lock and writes nothing."""
        history, journal = self._folder.history(), Journal.open(self._folder.journal)
        used, budget = len(journal.queries), self._folder.budget()
        return Status(
            used=used,
            remaining=budget - used,
            budget=budget,
            pending=self._asked(journal, budget) if journal.pending else None,
            policy=history.current,
            policies=[{k: v[k] for k in ("name", "queries", "reason")} for v in history.versions],
            queries=[
                _entry(query)
                | {"earlier": [_entry(q) for q in journal.corrected if q.number == query.number]}
                for query in journal.queries
            ],
            observation_names=list(self._columns.observation_names),
            action_names=list(self._columns.action_names),
            notes=self._outdated(journal),
        )

    def adapt(self) -> Adapted:
        """Fit a new policy to all the queries. If it fails its checks, the current one stays."""
        with self._journal() as journal:
            previous, used = self._folder.history().current, len(journal.queries)
            if not used:
                return Adapted(False, "no query has been told yet", {}, 0, previous, previous, [])
            from pgo2_lightning.runs.campaign_learning import adapt

            refresh_results(self._folder, used)
            report = adapt(self._folder, journal.queries).report()
            refresh_results(self._folder, used, **report)
            history, notes = self._folder.history(), self._outdated(journal)
            # Where a gain was measured, the current policy has held its own.
            if not report["accepted"] and report["gain"] is None and previous != OFFLINE:
                notes.append(
                    f"{previous} was accepted earlier, but the queries as they now stand give no "
                    "update that passes. To return to the offline policy: "
                    + shlex.join(["pgo2", "rollback", str(self._folder.path), "--to", OFFLINE])
                )
            return Adapted(
                queries=used, policy=history.current, previous=previous, notes=notes, **report
            )

    def rollback(self, to: str | None = None) -> str:
        """Make the policy before this one current, or the one named. Returns its name."""
        with self._journal() as journal:
            history = self._folder.history()
            if to is None and not history.earlier:
                raise UserError("The offline policy is current, and there is none before it.")
            name = history.version(history.earlier[-1] if to is None else to)["name"]
            if not self._folder.policy(name).exists():
                raise UserError(f"{self._folder.policy(name)} is missing. Name another with --to.")
            refresh_results(self._folder, len(journal.queries))
            self._folder.write_history(history.switched(name))
            refresh_results(self._folder, len(journal.queries))
            return name

    @contextmanager
    def _journal(self) -> Iterator[Journal]:
        with self._folder.locked(_LOCK_WAIT):
            yield Journal.open(self._folder.journal)

    def _budget_with_room(self, journal: Journal) -> int:
        budget = self._folder.budget()
        if len(journal.queries) >= budget:
            command = shlex.join(["pgo2", "train", f"run.dir={self._folder.path}", "resume=true"])
            raise UserError(
                f"The budget of {budget} queries is spent. To raise it: {command} online.queries=N"
            )
        return budget

    def _enter(
        self, journal: Journal, query: int, result: telling.Result, correct: bool
    ) -> tuple[str, list[str]]:
        following = len(journal.queries) + 1
        if 1 <= query < following:
            if not correct:
                telling.confirm(journal.queries[query - 1], result, following)
            changed = correct and telling.correct(journal, query, result)
            return "corrected" if changed else "repeated", []
        if correct:
            raise UserError(f"Query {query} is not recorded, so there is nothing to correct.")
        self._budget_with_room(journal)
        if query != following:
            raise UserError(f"There is no query {query}. The next to be told is {following}.")
        telling.add(journal, result)
        if result.observation is not None and result.action is not None:
            return "recorded", []
        return "recorded", [
            f"Query {query} was also asked earlier. If you acted on that proposal, tell it again "
            f"with: --correct {telling.as_flags(earlier, ['observation', 'action'])}"
            for earlier in journal.pending[:-1]
        ]

    def _asked(self, journal: Journal, budget: int) -> Asked:
        pending = journal.pending[-1]
        return Asked(
            query=pending.number,
            action=pending.action,
            remaining=budget - len(journal.queries),
            named_action=self._columns.named_action(pending.action),
            observation=self._columns.named_observation(pending.observation),
            limits=pending.limits,
            anchor=None if pending.anchor is None else Anchor(**pending.anchor),
            unusualness=pending.unusualness,
            prefers_reset=pending.prefers_reset,
            replaced=len(journal.pending) - 1,
        )

    def _outdated(self, journal: Journal) -> list[str]:
        history = self._folder.history()
        version = history.version(history.current)
        since = {query.number for query in journal.corrected[version["corrections"] :]}
        return [
            f"The current policy, {history.current}, learned from query {wrong} before it was "
            "corrected. Adapt again, or roll back."
            for wrong in sorted(since)
            if wrong <= version["queries"]
        ]


def _save(journal: Journal, advice: str) -> None:
    try:
        journal.save()
    except OSError as error:
        raise UserError(
            f"Cannot write {journal.path}: {error.strerror}. {advice} once that is put right."
        ) from error


def _entry(query: Query) -> dict[str, Any]:
    hidden = ("number", "anchor_row", "anchor_distance")
    return {"query": query.number} | {k: v for k, v in vars(query).items() if k not in hidden}
