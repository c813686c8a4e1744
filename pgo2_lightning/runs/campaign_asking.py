"""From a user's states and limits to pending queries. The caller holds the folder's lock."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pgo2_lightning.data.episodes import episode_starts
from pgo2_lightning.data.storage import open_log
from pgo2_lightning.errors import UserError
from pgo2_lightning.queries.entries import Columns, same
from pgo2_lightning.queries.journal import Journal, Pending
from pgo2_lightning.queries.limits import QueryLimits
from pgo2_lightning.queries.trails import leading_to
from pgo2_lightning.runs.campaign_reports import Anchor, Asked
from pgo2_lightning.runs.folder import RunFolder
from pgo2_lightning.runs.limiting import formula_of, limits_of


def check_room(folder: RunFolder, journal: Journal, count: int = 1) -> None:
    budget = folder.budget()
    if (left := budget - len(journal.queries)) < count:
        command = shlex.join(["pgo2", "train", f"run.dir={folder.path}", "resume=true"])
        state = f"has {left} left" if left > 0 else "is spent"
        raise UserError(
            f"The budget of {budget} queries {state}. To raise it: {command} online.queries=N"
        )


def logged_starts(folder: RunFolder, count: int, told: int) -> list[list[Any]]:
    """States in which the log's episodes began, spread evenly through it."""
    log = open_log(folder.log)
    starts = episode_starts(log)
    rows = starts[(np.arange(count) * len(starts) // count + told) % len(starts)]
    return log.observations[rows].tolist()


def pose(
    folder: RunFolder,
    columns: Columns,
    journal: Journal,
    states: Sequence[list[Any]],
    last_actions: Sequence[list[float] | int | None],
    own: QueryLimits,
) -> bool:
    """Make a proposal for each state the latest for its query. False if each already is."""
    lasting, questions, known = limits_of(folder), [], list[Pending]()
    for number, (state, last) in enumerate(zip(states, last_actions, strict=True), 1):
        if last is not None and own.max_change is None and lasting.max_change is None:
            formula = formula_of(folder, columns)
            if not (formula and formula.reads_previous):
                raise UserError("--last-action applies only with --max-change.")
        in_force = last
        if last is None and journal.queries:
            before = leading_to(journal.queries, state)
            before = before or (journal.queries[-1] if len(states) == 1 else None)
            in_force = None if before is None or before.discarded else before.action
        limits = own.resolve(columns, lasting, in_force)
        questions.append((state, limits))
        earlier = [p for p in journal.proposals(len(journal.queries) + number) if not p.void]
        known += [p for p in earlier if same(p.observation, state) and p.limits == limits][-1:]
    if len(known) < len(states):
        from pgo2_lightning.runs.campaign_learning import Learning

        known = Learning(folder, columns, journal).propose(questions)
    known = [replace(p, last_action=last) for p, last in zip(known, last_actions, strict=True)]
    if all(journal.proposals(p.number)[-1:] == [p] for p in known):
        return False
    kept = [p for p in journal.pending if not any(_alike(p, other) for other in known)]
    journal.pending = kept + known
    return True


def as_asked(columns: Columns, journal: Journal, number: int, budget: int) -> Asked:
    *earlier, pending = journal.proposals(number)
    limits = dict(pending.limits)
    if "allowed" in limits:
        limits["allowed"] = [columns.users_action(action) for action in limits["allowed"]]
    return Asked(
        query=number,
        action=columns.users_action(pending.action),
        remaining=budget - number + 1,
        named_action=columns.named_action(pending.action),
        observation=columns.named_observation(pending.observation),
        limits=limits,
        anchor=None if pending.anchor is None else Anchor(**pending.anchor),
        unusualness=pending.unusualness,
        prefers_reset=pending.prefers_reset,
        replaced=len(earlier),
        safe=pending.safe,
    )


def _alike(first: Pending, second: Pending) -> bool:
    return replace(first, last_action=None, void=False) == replace(second, last_action=None)
