"""Opening what a run has learned, and adding to it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from os import PathLike

import torch

from pgo2_lightning.data.formula import formula_for
from pgo2_lightning.data.storage import open_log
from pgo2_lightning.data.transitions import Transitions
from pgo2_lightning.dynamics.model import Dynamics
from pgo2_lightning.errors import UserError
from pgo2_lightning.policies.concave import ConcavePolicy
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.queries.acceptance import Verdict
from pgo2_lightning.queries.base import Learner
from pgo2_lightning.queries.evidence import Evidence
from pgo2_lightning.queries.journal import Journal, Query
from pgo2_lightning.queries.learner import OnlineLearner
from pgo2_lightning.queries.modelling import Modelling
from pgo2_lightning.runs.compose import load_config
from pgo2_lightning.runs.config import Config
from pgo2_lightning.runs.folder import OFFLINE, RunFolder
from pgo2_lightning.runs.limiting import to_train_under
from pgo2_lightning.runs.policy_choice import choose_policy, for_plant


def load_policy(run: str | PathLike[str]) -> Policy:
    """The run's current policy, on the CPU. `act` takes one observation or a batch."""
    return for_plant(RunFolder.trained(run), "current")[1]


def load_dynamics(run: str | PathLike[str]) -> Dynamics:
    """The model of the run's log, uncorrected. It is fitted now if the run has none yet."""
    folder = RunFolder.trained(run)
    policy, modelling = open_model(folder, config := load_config(folder.config))
    with on_threads(config):
        if isinstance(policy, ConcavePolicy) and (model := modelling.model) is not None:
            return model
    raise UserError(f"{run} has no dynamics model: only pgo2 makes one, and not of images.")


@contextmanager
def on_threads(config: Config) -> Iterator[None]:
    """As the run learns, whatever the caller has set. Sums round differently on other threads."""
    threads = torch.get_num_threads()
    torch.set_num_threads(config.trainer.threads)
    try:
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(threads)


def open_model(folder: RunFolder, config: Config) -> tuple[Policy, Modelling]:
    """The offline policy, and the model of the run's log."""
    offline = choose_policy(folder, OFFLINE)[1]
    return offline, open_modelling(folder, config, folder.open_log(), offline)


def open_modelling(
    folder: RunFolder, config: Config, log: Transitions, policy: Policy
) -> Modelling:
    formula = config.data.reward
    return Modelling(
        *(log, policy, config.dynamics, config.offline.steps, config.seed, folder.dynamics),
        None if formula is None else formula_for(formula, log),
    )


def check_modelled(policy: Policy, modelling: Modelling) -> None:
    """Refuse what only training in an ensemble could give."""
    needs = {
        "A limit on an observation": policy.guard.limits.on_observations,
        "model.history": policy.model.history not in (0, "auto"),
    }
    for what, needed in needs.items():
        if needed and not (isinstance(policy, ConcavePolicy) and modelling.has_ensemble):
            raise UserError(
                f"{what} needs algo=pgo2 and its network model, which a log of images or of "
                "states that recur exactly does not get."
            )


def open_evidence(folder: RunFolder) -> Evidence:
    evidence, history = Evidence(folder.open_journal().sound), folder.history()
    if (update := history.last_update) is not None:
        evidence.later = open_log(folder.update(history.update_number))
        evidence.told_before = update["queries"]
    return evidence


def open_learner(
    folder: RunFolder,
    config: Config,
    queries: list[Query],
    log: Transitions | None = None,
    offline: Policy | None = None,
) -> Learner:
    """A learner with `queries` recorded. It has learned from as many as its checkpoint had."""
    offline = choose_policy(folder, OFFLINE)[1] if offline is None else offline
    log = folder.open_log() if log is None else log
    learner: Learner
    if isinstance(offline, ConcavePolicy):
        sections = config.online, config.metric, config.solver
        learner = OnlineLearner(
            offline, open_modelling(folder, config, log, offline), *sections, config.seed
        )
    else:
        from pgo2_lightning.runs.methods import continue_training  # which brings in Lightning

        learner = continue_training(folder, config, log, offline.units)
        learner.policy.limit(offline.guard.limits)
    history = folder.history()
    told = (history.last_update or {}).get("queries", 0)
    for query in (query for query in queries if query.number <= told):
        learner.record(query)
    if history.last_update is not None:
        learner.observe(open_log(folder.update(history.update_number)), told)
    for query in queries[len(learner.queries) :]:
        learner.record(query)
    with suppress(UserError):  # a damaged checkpoint costs only the time to learn again
        learner.restore(folder.online_checkpoint)
    return learner


def adopt(
    folder: RunFolder, policy: Policy, queries: int, verdict: Verdict, steps: int | None = None
) -> str:
    """Make an accepted policy the current one, and return its name. Earlier ones stay."""
    history = folder.history()
    versions = {version["name"]: version for version in history.versions}
    twins = (
        name
        for name, version in versions.items()
        if version["queries"] == queries
        and folder.policy(name).exists()
        and _same_weights(policy, Policy.load(folder.policy(name)))
    )
    name = next(twins, f"adapted-{len(versions)}")
    if name not in versions:
        policy.save(folder.policy(name))
    versions[name] = {
        "name": name,
        "queries": queries,
        "corrections": len(Journal.open(folder.journal).corrected),
        "steps": steps,
        "reason": verdict.reason,
        "updates": history.update_number,
        "limits": to_train_under(folder) if verdict.gain else {},
        "breaches": verdict.figures.get("breaches"),
        "suspects": verdict.diagnosis.suspects,
    }
    folder.write_history(replace(history.switched(name), versions=list(versions.values())))
    return name


def note_declined(folder: RunFolder, rival: str, verdict: Verdict) -> None:
    """A policy that held its own under the limits keeps them as well as one trained to."""
    history, limits = folder.history(), to_train_under(folder)
    if verdict.gain and (limits or history.version(rival).get("limits")):
        breaches = verdict.figures.get("breaches")
        folder.write_history(history.noting(rival, limits=limits, breaches=breaches))


def _same_weights(first: Policy, second: Policy) -> bool:
    ours, theirs = first.state_dict(), second.state_dict()
    return ours.keys() == theirs.keys() and all(ours[k].cpu().equal(theirs[k].cpu()) for k in ours)
