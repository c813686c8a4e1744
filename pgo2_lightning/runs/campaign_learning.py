"""The steps of a campaign that need torch. The caller holds the folder's lock."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np

from pgo2_lightning.algorithms.registry import entry_of
from pgo2_lightning.data.storage import log_digest
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.errors import UserError
from pgo2_lightning.policies.concave import ConcavePolicy
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.queries.base import Learner
from pgo2_lightning.queries.entries import Columns
from pgo2_lightning.queries.evidence import FEWEST
from pgo2_lightning.queries.journal import Journal, Pending
from pgo2_lightning.queries.limits import resolve_limits
from pgo2_lightning.queries.modelling import Modelling
from pgo2_lightning.runs import limiting, loading
from pgo2_lightning.runs.compose import load_config, save_config
from pgo2_lightning.runs.folder import OFFLINE, RunFolder
from pgo2_lightning.runs.policy_choice import choose_policy
from pgo2_lightning.runs.settings import assign

Question = tuple[list[Any], dict[str, list[Any]]]  # a state, and the limits on its action


class Learning:
    """For one command, which so reads the run's config and its log once."""

    def __init__(self, folder: RunFolder, columns: Columns, journal: Journal) -> None:
        self.folder, self.columns, self.journal = folder, columns, journal
        self.config, self.told = load_config(folder.config), len(journal.queries)

    def propose(self, questions: list[Question]) -> list[Pending]:
        """Each knows of those before it, so that together they teach more."""
        with self._caught_up(to_propose=True) as learner:
            numbered = enumerate(questions, self.told + 1)
            return [self._proposed(learner, number, *question) for number, question in numbered]

    def adapt(self) -> dict[str, Any]:
        """Fit a policy to what is known, and make it current if it passes. Returns the verdict."""
        folder, history = self.folder, self.folder.history()
        rival = history.current if self.has_new_limits else self._rival()
        with self._caught_up() as learner:
            current = None if rival == OFFLINE else Policy.load(folder.policy(rival))
            policy, verdict = learner.finalise(current=current, new_limits=self.has_new_limits)
        if verdict.accepted:
            loading.adopt(folder, policy, self.told, verdict, learner.steps)
        else:
            loading.note_declined(folder, rival, verdict)
        report = verdict.report() | {"since": None}
        if (update := history.last_update) and report["changed"]:
            newer = sum(query.number > update["queries"] for query in self.journal.sound)
            report["since"] = update["since"] if newer < FEWEST else None
        return report

    @cached_property
    def has_new_limits(self) -> bool:
        """Whether the current policy could be trained under the run's limits, and has not been."""
        history = self.folder.history()
        trained_under = history.version(history.current).get("limits", {})
        if trained_under == limiting.to_train_under(self.folder):
            return False
        offline, modelling = self._model
        return isinstance(offline, ConcavePolicy) and modelling.has_ensemble

    def set_limits(self, changes: Mapping[str, Any]) -> None:
        for key, value in changes.items():
            assign(self.config, f"limits.{key.removeprefix('limits.')}", value)
        seen = limiting.seen_by(self.folder, journal=self.journal)
        limits = resolve_limits(limiting.stated(self.config.limits), self.columns, seen)
        offline, modelling = self._model
        loading.check_modelled(offline.limit(limits), modelling)
        save_config(self.config, self.folder.config)

    def add_update(self, source: str | PathLike[str]) -> None:
        from pgo2_lightning.runs import updating  # which brings in pandas

        (offline, modelling), history = self._model, self.folder.history()
        if not isinstance(offline, ConcavePolicy) or self.config.online.final_fit != "lessons":
            raise UserError(
                "Only a run that corrects its model learns from a later log: algo=pgo2, with "
                "online.final_fit=lessons. For any other, train again on both logs."
            )
        later, last = updating.read_later(self.config, modelling, source), history.last_update
        if last is None or (last["digest"], last["queries"]) != (log_digest(later), self.told):
            updating.refuse_older(later, modelling.log, last, self.told)
            path = self.folder.update(len(history.updates) + 1)
            with loading.on_threads(self.config):
                entry = updating.store(later, modelling, path, self.told)
            self.folder.write_history(replace(history, updates=[*history.updates, entry]))

    @cached_property
    def _log(self) -> Transitions:
        return self.folder.open_log()

    @cached_property
    def _model(self) -> tuple[Policy, Modelling]:
        offline = choose_policy(self.folder, OFFLINE)[1]
        return offline, loading.open_modelling(self.folder, self.config, self._log, offline)

    def _rival(self) -> str:
        """The current policy; or, if that came from the same evidence, the one that it replaced.

        So adapting twice gives the same verdict.
        """
        history, limits = self.folder.history(), limiting.to_train_under(self.folder)
        for name in (history.current, *history.earlier[::-1]):
            version = history.version(name)
            if version.get("limits", {}) != limits:
                break
            knew = version["queries"], version.get("updates", 0)
            if knew != (self.told, history.update_number) or name == OFFLINE:
                return name
        return history.current

    @contextmanager
    def _caught_up(self, to_propose: bool = False) -> Iterator[Learner]:
        config, queries = self.config, self.journal.sound
        if (wanted := entry_of(config.algo).queries) != "steps":
            raise UserError(
                f"algo={config.algo.name} learns {wanted} from a query, so it cannot be queried by "
                "hand. Train with algo=pgo2, or with another method that learns from rewards."
            )
        with loading.on_threads(config):
            learner = loading.open_learner(self.folder, config, queries, self._log)
            if learner.learned < len(queries) and (learner.proposes_by_learning or not to_propose):
                while learner.learned < len(queries):
                    learner.learn()
                with suppress(OSError):  # the checkpoint only saves time
                    learner.save(self.folder.online_checkpoint)
            yield learner

    def _proposed(
        self, learner: Learner, number: int, observation: list[Any], limits: dict[str, list[Any]]
    ) -> Pending:
        state = np.array(observation, dtype=np.float32)
        if "allowed" in limits:
            proposal = learner.propose(state, allowed=limits["allowed"])
        else:
            proposal = learner.propose(state, np.array(limits["low"]), np.array(limits["high"]))
        prefers_reset = bool(learner.prefers_reset(state))
        learner.suppose(state, proposal.action)
        log, row, anchor = learner.log, proposal.anchor_row, None
        if row is not None:
            anchor = {
                "row": int(row if log.source_rows is None else log.source_rows[row]),
                "source": log.source,
                "observation": self.columns.named_observation(_as_written(log.observations[row])),
                "action": self.columns.named_action(_as_written(log.actions[row])),
                "distance": proposal.anchor_distance,
            }
        return Pending(
            *(number, observation, limits, proposal.action, row, anchor),
            *(proposal.unusualness, prefers_reset, proposal.safe),
        )


def _as_written(values: np.ndarray) -> list[float]:
    """469.8 in the user's file is 469.79998779296875 in float32."""
    return [float(str(v)) if values.dtype.kind == "f" else int(v) for v in values.ravel()]
