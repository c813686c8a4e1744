"""Querying a real system by hand. Every step reads the run folder afresh, and leaves it whole."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from typing import Any

from pgo2_lightning.errors import UserError
from pgo2_lightning.queries.entries import Columns, Values
from pgo2_lightning.queries.journal import Journal, Query
from pgo2_lightning.queries.limits import QueryLimits, refuse_absurd
from pgo2_lightning.runs import campaign_asking as asking
from pgo2_lightning.runs import limiting
from pgo2_lightning.runs.campaign_reports import Adapted, Asked, Status, Told
from pgo2_lightning.runs.campaign_results import refresh_results
from pgo2_lightning.runs.campaign_telling import Teller, learned_wrongly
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
        allowed: Sequence[Any] | None = None,
        confirm: bool = False,
    ) -> Asked:
        """The action to try in this state. Nothing is spent until its result is told.

        `max_change` counts from `last_action`, by default the last query's applied action.
        """
        limits: dict[str, Any] = {"low": low, "high": high, "max_change": max_change}
        lasts = None if last_action is None else [last_action]
        return self.ask_many(
            [observation], last_actions=lasts, allowed=allowed, confirm=confirm, **limits
        )[0]

    def ask_many(
        self,
        observations: Sequence[Values] | int,
        *,
        last_actions: Sequence[Values] | None = None,
        confirm: bool = False,
        **limits: Any,
    ) -> list[Asked]:
        """The next queries, one for each state; or for that many of the log's starts."""
        columns, folder = self._columns, self._folder
        count = observations if isinstance(observations, int) else len(observations)
        if count < 1 or len(last_actions or range(count)) != count:
            raise UserError("Ask for one state or more, with no last action or one for each.")
        with self._journal() as journal:
            asking.check_room(folder, journal, count)
            told, seen = len(journal.queries), limiting.seen_by(folder)
            if isinstance(observations, int):
                states = asking.logged_starts(folder, count, told)
            else:
                states = [columns.observation(observation) for observation in observations]
            for state in () if confirm else states:
                refuse_absurd(seen, columns, {"The observation": state})
            lasts = [columns.action(last, "The last action") for last in last_actions or ()]
            own = QueryLimits(**limits)
            if asking.pose(folder, columns, journal, states, lasts or [None] * count, own):
                _save(journal, "Ask again")
            numbers, budget = range(told + 1, told + count + 1), folder.budget()
            return [asking.as_asked(columns, journal, number, budget) for number in numbers]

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
        discard: bool = False,
        confirm: bool = False,
    ) -> Told:
        """Put a query's result on disk. Give `action` if it was not the one proposed.

        With `correct`, the values given replace those of a recorded query. `discard` sets a spoiled
        try aside, and `confirm` vouches for a value far from all that has been seen.
        """
        told = {"query": query, "reward": reward, "next_observation": next_observation}
        told |= {"action": action, "observation": observation}
        told |= {"terminated": terminated, "truncated": truncated}
        return self.tell_many(
            [told | {"correct": correct, "discard": discard, "confirm": confirm}]
        )[0]

    def tell_many(self, results: Sequence[Mapping[str, Any]]) -> list[Told]:
        """Each holds `tell`'s arguments by name. All are recorded, or none."""
        columns, folder = self._columns, self._folder
        with self._journal() as journal:
            teller, outcomes = Teller(folder, columns, journal), []
            corrections = len(journal.corrected)
            for result in results:
                try:
                    outcomes.append((result["query"], *teller.enter(result)))
                except UserError as error:
                    if len(results) == 1:
                        raise
                    raise UserError(
                        f"Nothing was recorded. Query {result['query']}: {error}"
                    ) from error
            notes = []
            if any(outcome != "repeated" for _, outcome, _ in outcomes):
                if len(journal.corrected) > corrections:
                    journal.void_pending()
                notes = self._retire(journal)  # first, so that no crash leaves it current
                _save(journal, "Keep this result, and tell it again")
            used, budget = len(journal.queries), folder.budget()
            refresh_results(folder, used)
            return [
                Told(
                    query=int(query),
                    outcome=outcome,
                    observation=columns.named_observation(journal.queries[query - 1].observation),
                    named_action=columns.named_action(journal.queries[query - 1].action),
                    used=used,
                    remaining=budget - used,
                    notes=own + notes,
                )
                for query, outcome, own in outcomes
            ]

    def tell_file(
        self, path: str | PathLike[str], *, correct: bool = False, confirm: bool = False
    ) -> list[Told]:
        """The same from a table with a row for each query."""
        from pgo2_lightning.runs.tries import read_tries

        rows = read_tries(path, self._columns, self._folder.setting("data", {}))
        told = len(self._folder.open_journal().queries)
        flags = [
            {
                "correct": correct and row["query"] <= told and not row.get("discard"),
                "confirm": confirm,
            }
            for row in rows
        ]
        return self.tell_many([row | more for row, more in zip(rows, flags, strict=True)])

    def status(self) -> Status:
        """Takes no lock and writes nothing."""
        history, journal = self._folder.history(), self._folder.open_journal()
        used, budget = len(journal.queries), self._folder.budget()
        numbers = sorted({pending.number for pending in journal.pending if not pending.void})
        waiting = [asking.as_asked(self._columns, journal, number, budget) for number in numbers]
        wrong = learned_wrongly(history, journal, history.current)
        return Status(
            used=used,
            remaining=budget - used,
            budget=budget,
            pending=waiting[0] if waiting else None,
            waiting=waiting[1:],
            policy=history.current,
            policies=[
                {k: v[k] for k in ("name", "queries", "reason")} | {"updates": v.get("updates", 0)}
                for v in history.versions
            ],
            updates=[
                {key: update[key] for key in ("source", "rows", "since", "withdrawn")}
                for update in history.updates
            ],
            queries=[
                self._entry(query)
                | {
                    "earlier": [
                        self._entry(q) for q in journal.corrected if q.number == query.number
                    ]
                }
                for query in journal.queries
            ],
            observation_names=list(self._columns.users_observation_names),
            action_names=list(self._columns.users_action_names),
            notes=[f"{wrong}. Adapt again, or roll back."] * bool(wrong),
        )

    def adapt(self) -> Adapted:
        """Fit a new policy to the queries. If it fails its checks, the current one stays."""
        with self._journal() as journal:
            return self._adapt(journal)

    def update(self, log: str | PathLike[str]) -> Adapted:
        """The same from a later log of the system, which is read as the run's own was."""
        from pgo2_lightning.runs.campaign_learning import add_update

        with self._journal() as journal:
            add_update(self._folder, log, len(journal.queries))
            _void_pending(journal)
            return self._adapt(journal)

    def limits(self) -> dict[str, Any]:
        """The `limits.*` that are set."""
        return limiting.stated_limits(self._folder)

    def set_limits(self, changes: Mapping[str, Any]) -> Adapted | None:
        """As in `{"high": 60, "observation_high.level": None}`. Returns any training's verdict."""
        from pgo2_lightning.runs.campaign_learning import has_new_limits, set_limits

        with self._journal() as journal:
            set_limits(self._folder, self._columns, changes)
            _void_pending(journal)
            return self._adapt(journal) if has_new_limits(self._folder) else None

    def rollback(self, to: str | None = None) -> str:
        """Make the policy before this one current, or the one named. Returns its name."""
        with self._journal() as journal:
            history = self._folder.history()
            if to is None and not history.earlier and history.last_update:
                to = history.current  # only its later logs are withdrawn
            if to is None and not history.earlier:
                raise UserError("The offline policy is current, and there is none before it.")
            name = history.version(history.earlier[-1] if to is None else to)["name"]
            if not self._folder.policy(name).exists():
                raise UserError(f"{self._folder.policy(name)} is missing. Name another with --to.")
            if wrong := learned_wrongly(history, journal, name):
                raise UserError(f"{wrong}. Adapt again, or name another with --to.")
            refresh_results(self._folder, len(journal.queries))
            self._folder.write_history(history.rolled_back(name))
            if history.updates:
                _void_pending(journal)
            refresh_results(self._folder, len(journal.queries))
            return name

    @contextmanager
    def _journal(self) -> Iterator[Journal]:
        with self._folder.locked(_LOCK_WAIT):
            yield self._folder.open_journal()

    def _adapt(self, journal: Journal) -> Adapted:
        folder, history, used = self._folder, self._folder.history(), len(journal.queries)
        previous, update = history.current, history.last_update
        from pgo2_lightning.queries.evidence import FEWEST
        from pgo2_lightning.runs.campaign_learning import adapt, has_new_limits

        if not (journal.sound or update or has_new_limits(folder)):
            return Adapted(False, "no query has been told yet", {}, used, previous, previous, [])
        refresh_results(folder, used)
        report = adapt(folder, journal).report()
        if update and report["changed"]:
            newer = sum(query.number > update["queries"] for query in journal.sound)
            report["since"] = update["since"] if newer < FEWEST else None
        refresh_results(folder, used, **{"since": None} | report)
        notes = []
        # Where a gain was measured, the current policy has held its own.
        if not report["accepted"] and report["gain"] is None and previous != OFFLINE:
            notes.append(
                f"{previous} was accepted earlier, but the queries as they now stand give no "
                "update that passes. To return to the offline policy: "
                + shlex.join(["pgo2", "rollback", str(folder.path), "--to", OFFLINE])
            )
        current = folder.history().current
        return Adapted(queries=used, policy=current, previous=previous, notes=notes, **report)

    def _retire(self, journal: Journal) -> list[str]:
        """A policy that learned from an entry since changed gives way to the last that did not."""
        history = self._folder.history()
        if not (wrong := learned_wrongly(history, journal, history.current)):
            return []
        sound = [name for name in history.earlier if not learned_wrongly(history, journal, name)]
        name = sound[-1] if sound else OFFLINE
        refresh_results(self._folder, len(journal.queries))
        self._folder.write_history(history.switched(name))
        return [f"{wrong}, so {name} is now current. Adapt again."]

    def _entry(self, query: Query) -> dict[str, Any]:
        columns, hidden = self._columns, ("number", "anchor_row", "anchor_distance", "last_action")
        entry = {"query": query.number} | {k: v for k, v in vars(query).items() if k not in hidden}
        if columns.codebook:
            for key in ("observation", "next_observation"):
                entry[key] = list(columns.named_observation(entry[key]).values())
            for key in ("action", "proposed"):
                entry[key] = None if entry[key] is None else columns.users_action(entry[key])
        return entry


def _void_pending(journal: Journal) -> None:
    if journal.pending:
        journal.void_pending()
        _save(journal, "Ask again")


def _save(journal: Journal, advice: str) -> None:
    try:
        journal.save()
    except OSError as error:
        raise UserError(
            f"Cannot write {journal.path}: {error.strerror}. {advice} once that is put right."
        ) from error
