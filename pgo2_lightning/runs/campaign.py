"""Querying a real system by hand. Every step reads the run folder afresh, and leaves it whole."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from operator import index
from os import PathLike
from typing import TYPE_CHECKING, Any

from pgo2_lightning.errors import UserError
from pgo2_lightning.queries.entries import Columns, Values
from pgo2_lightning.queries.journal import Journal, Query
from pgo2_lightning.queries.limits import QueryLimits, refuse_absurd
from pgo2_lightning.queries.telling import Teller
from pgo2_lightning.runs import campaign_asking as asking
from pgo2_lightning.runs import limiting
from pgo2_lightning.runs.campaign_reports import Adapted, Asked, Status, Told, refresh_results
from pgo2_lightning.runs.folder import OFFLINE, RunFolder
from pgo2_lightning.runs.limiting import learned_wrongly

if TYPE_CHECKING:
    from pgo2_lightning.algorithms.base import Algorithm
    from pgo2_lightning.data.transitions import Transitions
    from pgo2_lightning.runs.campaign_learning import Learning

_LOCK_WAIT = 600.0  # seconds


class QueryCampaign:
    """The real tries of one trained run: ask for an action, tell its result, adapt the policy.

    Values are in your own units, in column order or in a dict by column name. A mistake raises
    `UserError` and changes nothing. Several processes may use one run; they take turns.

    Args:
        run: the folder of a run whose offline training has finished.

    Example:
        ```
        campaign = QueryCampaign("runs/a")
        asked = campaign.ask({"level": 470, "demand": 35})
        campaign.tell(asked.query, reward=-12, next_observation=[488, 34])
        campaign.adapt().accepted
        ```
    """

    def __init__(self, run: str | PathLike[str]) -> None:
        self._folder = RunFolder.trained(run)
        self._columns = Columns.of(self._folder.read_spaces())

    @classmethod
    def create(
        cls,
        run: str | PathLike[str],
        model: "Algorithm",
        log: "Transitions",
        queries: int | None = None,
        **settings: Any,
    ) -> "QueryCampaign":
        """Make a run of a module that your own Trainer has fitted, and open it.

        As in any run, PGO²'s policy is first trained in the dynamics model and checked against the
        log, which takes about a minute. The module is left as it is.

        Args:
            run: a new folder.
            model: such as `PGO2`, trained or loaded from a checkpoint.
            log: the one that it was trained on.
            queries: the budget; by default the module's `online.queries`, which is 100.
            **settings: sections of the config, such as `limits={"high": 60}`.

        Example:
            `QueryCampaign.create("runs/a", model, log, queries=60)`
        """
        from pgo2_lightning.runs.api import from_module

        budget = {} if queries is None else {"online.queries": queries}
        return cls(from_module(run, model, log, settings | budget))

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

        Args:
            observation: the system's present state.
            low: this action's lower limit: one number, or one for each column. The run's own
                limits bind too.
            high: its upper limit.
            max_change: its largest change from `last_action`.
            last_action: the action now in force; by default the last one told.
            allowed: the discrete actions to choose among.
            confirm: vouch for a reading far from all that has been seen.

        Example:
            `campaign.ask([470, 35], high=60, max_change=5, last_action=40).action`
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
        """Several queries at once, chosen so that together they teach most.

        Args:
            observations: one state for each query; or a count, for that many of the log's starts.
            last_actions: the action in force in each state.
            confirm: as for `ask`.
            **limits: `low`, `high`, `max_change` or `allowed`, as for `ask`.

        Example:
            `first, second = campaign.ask_many([[470, 35], [510, 30]], high=60)`
        """
        columns, folder = self._columns, self._folder
        count = observations if isinstance(observations, int) else len(observations)
        if count < 1 or len(last_actions or range(count)) != count:
            raise UserError("Ask for one state or more, with no last action or one for each.")
        with self._journal() as journal:
            asking.check_room(folder, journal, count)
            told, seen = len(journal.queries), limiting.seen_by(folder, journal=journal)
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
        """Put a query's result on disk. Telling the same result again is safe.

        Args:
            query: its number, as `ask` gave it.
            reward: in the log's units. Not needed where `data.reward` is a formula.
            next_observation: the state that followed. Not needed if `terminated`.
            action: as applied, if not as proposed.
            observation: the state it was applied in, if not as asked.
            terminated: nothing more can happen in this episode.
            truncated: the episode was cut short.
            correct: replace the given values of a recorded query.
            discard: set a spoiled try aside. It stays spent.
            confirm: vouch for a value far from all that has been seen.

        Example:
            `campaign.tell(1, reward=-12, next_observation=[488, 34], action=55).remaining`
        """
        told = {"query": query, "reward": reward, "next_observation": next_observation}
        told |= {"action": action, "observation": observation}
        told |= {"terminated": terminated, "truncated": truncated}
        return self.tell_many(
            [told | {"correct": correct, "discard": discard, "confirm": confirm}]
        )[0]

    def tell_many(self, results: Sequence[Mapping[str, Any]]) -> list[Told]:
        """Record several results: all of them, or none.

        Args:
            results: `tell`'s arguments by name, for each query in order.

        Example:
            `campaign.tell_many([{"query": 1, "reward": -12, "next_observation": [488, 34]}])`
        """
        columns, folder = self._columns, self._folder
        with self._journal() as journal:
            seen = limiting.seen_by(folder, journal=journal)
            vet = partial(refuse_absurd, seen, columns)
            teller = Teller(journal, columns, limiting.formula_of(folder, columns), vet)
            corrections, outcomes = len(journal.corrected), []
            for result in results:
                try:
                    if (number := index(result["query"])) > len(journal.queries):
                        asking.check_room(folder, journal)
                    outcomes.append((number, *teller.enter(number, result)))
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
                    query=query,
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
        """Record the results in a table: all of them, or none.

        Args:
            path: a file with a row for each query, and the log's names for its columns.
            correct: let its rows replace recorded ones.
            confirm: as for `tell`.

        Example:
            `campaign.tell_file("tries.csv")`
        """
        from pgo2_lightning.runs.tries import read_tries

        rows = read_tries(path, self._columns, self._folder.setting("data", {}))
        told = len(self._folder.open_journal().queries)
        for row in rows:
            row["correct"] = correct and row["query"] <= told and not row.get("discard")
            row["confirm"] = confirm
        return self.tell_many(rows)

    def status(self) -> Status:
        """The budget, the queries so far and the policies. It waits for nothing.

        Example:
            `campaign.status().remaining`
        """
        history, journal = self._folder.history(), self._folder.open_journal()
        used, budget = len(journal.queries), self._folder.budget()
        numbers = sorted({pending.number for pending in journal.pending if not pending.void})
        waiting = [asking.as_asked(self._columns, journal, number, budget) for number in numbers]
        wrong = learned_wrongly(history, journal, history.current)
        queries: list[Any] = [self._entry(query) | {"earlier": []} for query in journal.queries]
        for query in journal.corrected:
            queries[query.number - 1]["earlier"].append(self._entry(query))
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
            queries=queries,
            observation_names=list(self._columns.users_observation_names),
            action_names=list(self._columns.users_action_names),
            notes=[f"{wrong}. Adapt again, or roll back."] * bool(wrong),
        )

    def adapt(self) -> Adapted:
        """Fit a new policy to the queries. If it fails its checks, the current one stays.

        Example:
            `campaign.adapt().accepted`
        """
        with self._learning() as learning:
            return self._adapt(learning)

    def update(self, log: str | PathLike[str]) -> Adapted:
        """Adapt to a later log of the same system. No query is spent.

        Args:
            log: anything that `data.path` takes. It is read as the run's own log was.

        Example:
            `campaign.update("next_month.csv").findings`
        """
        with self._learning() as learning:
            learning.add_update(log)
            _void_pending(learning.journal)
            return self._adapt(learning)

    def limits(self) -> dict[str, Any]:
        """The `limits.*` that are set, such as `{"high": 60}`."""
        return limiting.stated_limits(self._folder)

    def set_limits(self, changes: Mapping[str, Any]) -> Adapted | None:
        """Change the limits. They bind at once, and the policy is trained under them if it can be.

        Args:
            changes: by the keys of `limits.*`. None lifts a limit.

        Returns:
            The verdict of that training, or None if there was none.

        Example:
            `campaign.set_limits({"high": 60, "observation_high.level": None})`
        """
        with self._learning() as learning:
            learning.set_limits(changes)
            _void_pending(learning.journal)
            return self._adapt(learning) if learning.has_new_limits else None

    def rollback(self, to: str | None = None) -> str:
        """Make an earlier policy current, and return its name. Nothing is deleted.

        Args:
            to: a name from `status().policies`; by default the policy before this one.

        Example:
            `campaign.rollback("offline")`
        """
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

    @contextmanager
    def _learning(self) -> Iterator["Learning"]:
        with self._journal() as journal:
            from pgo2_lightning.runs.campaign_learning import Learning  # which brings in torch

            yield Learning(self._folder, self._columns, journal)

    def _adapt(self, learning: "Learning") -> Adapted:
        folder, history, used = self._folder, self._folder.history(), learning.told
        previous = history.current
        if not (learning.journal.sound or history.last_update or learning.has_new_limits):
            return Adapted(False, "no query has been told yet", {}, used, previous, previous, [])
        refresh_results(folder, used)
        report = learning.adapt()
        refresh_results(folder, used, **report)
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
        hidden = "number", "anchor_row", "anchor_distance", "last_action"
        entry = {"query": query.number} | {k: v for k, v in vars(query).items() if k not in hidden}
        return self._columns.as_typed(entry)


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
