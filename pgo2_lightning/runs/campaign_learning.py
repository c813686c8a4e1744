"""The steps of a campaign that need torch. The caller holds the folder's lock."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from pgo2_lightning.algorithms.registry import entry_of
from pgo2_lightning.data.storage import log_digest
from pgo2_lightning.errors import UserError
from pgo2_lightning.policies.concave import ConcavePolicy
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.queries.acceptance import Verdict
from pgo2_lightning.queries.base import Learner
from pgo2_lightning.queries.entries import Columns
from pgo2_lightning.queries.journal import Journal, Pending
from pgo2_lightning.queries.limits import resolve_limits
from pgo2_lightning.runs import updating
from pgo2_lightning.runs.compose import load_config, save_config
from pgo2_lightning.runs.folder import OFFLINE, RunFolder
from pgo2_lightning.runs.limiting import seen_by, stated, to_train_under
from pgo2_lightning.runs.loading import (
    adopt,
    check_modelled,
    note_declined,
    on_threads,
    open_learner,
    open_model,
)
from pgo2_lightning.runs.settings import assign


class Question(NamedTuple):
    observation: list[Any]
    limits: dict[str, list[Any]]
    last_action: list[float] | int | None


def propose(
    folder: RunFolder, columns: Columns, journal: Journal, questions: list[Question]
) -> list[Pending]:
    """Each knows of those before it, so that together they teach more."""
    with _caught_up(folder, journal) as learner:
        numbered = enumerate(questions, len(journal.queries) + 1)
        return [_proposed(learner, columns, number, question) for number, question in numbered]


def _proposed(learner: Learner, columns: Columns, number: int, question: Question) -> Pending:
    state, limits = np.array(question.observation, dtype=np.float32), question.limits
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
            "observation": columns.named_observation(_as_written(log.observations[row])),
            "action": columns.named_action(_as_written(log.actions[row])),
            "distance": proposal.anchor_distance,
        }
    return Pending(
        *(number, question.observation, limits, proposal.action, row, anchor),
        *(proposal.unusualness, prefers_reset, proposal.safe, question.last_action),
    )


def adapt(folder: RunFolder, journal: Journal) -> Verdict:
    """Fit a policy to what is known, and make it current if it passes its checks."""
    new_limits, told = has_new_limits(folder), len(journal.queries)
    rival = folder.history().current if new_limits else _rival(folder, told)
    with _caught_up(folder, journal) as learner:
        current = None if rival == OFFLINE else Policy.load(folder.policy(rival))
        policy, verdict = learner.finalise(current=current, new_limits=new_limits)
    if verdict.accepted:
        adopt(folder, policy, told, verdict, learner.steps)
    else:
        note_declined(folder, rival, verdict)
    return verdict


def has_new_limits(folder: RunFolder) -> bool:
    """Whether the current policy could be trained under the run's limits, and has not been."""
    history = folder.history()
    if history.version(history.current).get("limits", {}) == to_train_under(folder):
        return False
    offline, modelling = open_model(folder, load_config(folder.config))
    return isinstance(offline, ConcavePolicy) and modelling.has_ensemble


def set_limits(folder: RunFolder, columns: Columns, changes: Mapping[str, Any]) -> None:
    config = load_config(folder.config)
    for key, value in changes.items():
        assign(config, f"limits.{key.removeprefix('limits.')}", value)
    limits = resolve_limits(stated(config.limits), columns, seen_by(folder))
    offline, modelling = open_model(folder, config)
    check_modelled(offline.limit(limits), modelling)
    save_config(config, folder.config)


def add_update(folder: RunFolder, source: str | PathLike[str], told: int) -> None:
    config, history = load_config(folder.config), folder.history()
    offline, modelling = open_model(folder, config)
    if not isinstance(offline, ConcavePolicy) or config.online.final_fit != "lessons":
        raise UserError(
            "Only a run that corrects its model learns from a later log: algo=pgo2, with "
            "online.final_fit=lessons. For any other, train again on both logs."
        )
    later, last = updating.read_later(config, modelling, source), history.last_update
    if last is None or (last["digest"], last["queries"]) != (log_digest(later), told):
        updating.refuse_older(later, modelling.log, last, told)
        with on_threads(config):
            entry = updating.store(later, modelling, folder.update(len(history.updates) + 1), told)
        folder.write_history(replace(history, updates=[*history.updates, entry]))


def _rival(folder: RunFolder, told: int) -> str:
    """The current policy; or, if that came from the same evidence, the one that it replaced.

    So adapting twice gives the same verdict.
    """
    history = folder.history()
    known, limits = (told, history.update_number), to_train_under(folder)
    for name in (history.current, *history.earlier[::-1]):
        version = history.version(name)
        if version.get("limits", {}) != limits:
            break
        if (version["queries"], version.get("updates", 0)) != known or name == OFFLINE:
            return name
    return history.current


@contextmanager
def _caught_up(folder: RunFolder, journal: Journal) -> Iterator[Learner]:
    config, queries = load_config(folder.config), journal.sound
    if (wanted := entry_of(config.algo).queries) != "steps":
        raise UserError(
            f"algo={config.algo.name} learns {wanted} from a query, so it cannot be queried by "
            "hand. Train with algo=pgo2, or with another method that learns from rewards."
        )
    with on_threads(config):
        learner = open_learner(folder, config, queries)
        if learner.learned < len(queries):
            while learner.learned < len(queries):
                learner.learn()
            with suppress(OSError):  # the checkpoint only saves time
                learner.save(folder.online_checkpoint)
        yield learner


def _as_written(values: np.ndarray) -> list[float]:
    """469.8 in the user's file is 469.79998779296875 in float32."""
    return [float(str(v)) if values.dtype.kind == "f" else int(v) for v in values.ravel()]
