"""The two steps of a campaign that need torch. The caller holds the folder's lock."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from pgo2_lightning.algorithms.registry import entry_of
from pgo2_lightning.errors import UserError
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.queries.acceptance import Verdict
from pgo2_lightning.queries.base import Learner
from pgo2_lightning.queries.entries import Columns
from pgo2_lightning.queries.journal import Pending, Query
from pgo2_lightning.runs.compose import load_config
from pgo2_lightning.runs.folder import OFFLINE, RunFolder
from pgo2_lightning.runs.loading import adopt, on_threads, open_learner


def propose(
    folder: RunFolder,
    columns: Columns,
    queries: list[Query],
    observation: list[Any],
    limits: dict[str, list[Any]],
) -> Pending:
    state = np.array(observation, dtype=np.float32)
    with _caught_up(folder, queries) as learner:
        if "allowed" in limits:
            proposal = learner.propose(state, allowed=limits["allowed"])
        else:
            proposal = learner.propose(state, np.array(limits["low"]), np.array(limits["high"]))
        prefers_reset = bool(learner.prefers_reset(state))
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
        *(len(queries) + 1, observation, limits, proposal.action),
        *(row, anchor, proposal.unusualness, prefers_reset),
    )


def adapt(folder: RunFolder, queries: list[Query]) -> Verdict:
    """Fit a policy to all the queries, and make it current if it passes its checks."""
    with _caught_up(folder, queries) as learner:
        policy, verdict = learner.finalise(current=_rival(folder, len(queries)))
    if verdict.accepted:
        adopt(folder, policy, len(queries), verdict, learner.steps)
    return verdict


def _rival(folder: RunFolder, count: int) -> Policy:
    """The current policy; or, if that came from as many queries, the one that it replaced.

    So adapting twice gives the same verdict, and a corrected query is not judged by its own fault.
    """
    history = folder.history()
    names = [
        n for n in (*history.earlier, history.current) if history.version(n)["queries"] != count
    ]
    return Policy.load(folder.policy(names[-1] if names else OFFLINE))


@contextmanager
def _caught_up(folder: RunFolder, queries: list[Query]) -> Iterator[Learner]:
    config = load_config(folder.config)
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
