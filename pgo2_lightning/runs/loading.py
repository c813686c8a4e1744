"""Opening what a run has learned, and adding to it."""

from os import PathLike

import torch

from pgo2_lightning.data.storage import open_log
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.queries.guard import Verdict
from pgo2_lightning.queries.journal import Query
from pgo2_lightning.queries.learner import OnlineLearner
from pgo2_lightning.runs.config import Config
from pgo2_lightning.runs.folder import OFFLINE, PolicyHistory, RunFolder


def load_policy(run: str | PathLike[str]) -> Policy:
    """The run's current policy, on the CPU. `act` takes one observation or a batch."""
    return Policy.load(RunFolder.trained(run).policy())


def open_learner(
    folder: RunFolder,
    config: Config,
    queries: list[Query],
    log: Transitions | None = None,
    offline: Policy | None = None,
) -> OnlineLearner:
    """A learner with `queries` recorded. It has learned from as many as its checkpoint had."""
    learner = OnlineLearner(
        Policy.load(folder.policy(OFFLINE)) if offline is None else offline,
        open_log(folder.log) if log is None else log,
        *(config.online, config.metric, config.solver, config.seed),
    )
    for query in queries:
        learner.record(query)
    learner.restore(folder.online_checkpoint)
    return learner


def adopt(folder: RunFolder, policy: Policy, queries: int, verdict: Verdict) -> str:
    """Make an accepted policy the current one, and return its name. Earlier ones stay."""
    history = folder.history()
    if _same_weights(policy, Policy.load(folder.policy())):
        return history.current
    name = f"adapted-{len(history.versions)}"
    policy.save(folder.policy(name))
    entry = {"name": name, "queries": queries, "reason": verdict.reason, "after": history.current}
    folder.write_history(PolicyHistory(name, [*history.versions, entry]))
    return name


def _same_weights(first: Policy, second: Policy) -> bool:
    pairs = zip(first.state_dict().values(), second.state_dict().values(), strict=True)
    return all(torch.equal(a.cpu(), b.cpu()) for a, b in pairs)
