"""Spending the query budget from inside a Trainer."""

import copy
from os import PathLike
from pathlib import Path
from typing import Any

import gymnasium as gym
from lightning import Callback, LightningModule, Trainer

from pgo2_lightning import ranks
from pgo2_lightning.algorithms.base import Algorithm
from pgo2_lightning.algorithms.baseline import Baseline
from pgo2_lightning.algorithms.continued import ContinuedTraining
from pgo2_lightning.algorithms.online import QueryPhase
from pgo2_lightning.algorithms.registry import entry_of
from pgo2_lightning.callbacks.scalars import write_scalars
from pgo2_lightning.data.formula import RewardFormula, formula_for
from pgo2_lightning.errors import UserError
from pgo2_lightning.policies.concave import ConcavePolicy
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.queries.acceptance import Verdict
from pgo2_lightning.queries.base import Learner, Proposal
from pgo2_lightning.queries.environment import EnvironmentQueries, QuerySource
from pgo2_lightning.queries.final_fit import FinalFit
from pgo2_lightning.queries.journal import Journal, Query
from pgo2_lightning.queries.learner import OnlineLearner
from pgo2_lightning.queries.modelling import Modelling
from pgo2_lightning.queries.offline_fit import improve_offline
from pgo2_lightning.tasks.custom import GivenEnvironment


class AskEachStep(Callback):
    """In a `QueryPhase`, asks the query that the step will learn from."""

    def __init__(self, source: QuerySource) -> None:
        self.source = source

    def on_train_batch_start(
        self, trainer: Trainer, module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        assert isinstance(module, QueryPhase)
        if batch.step == len(module.learner.queries):  # or else it is in the journal already
            module.proposal = self.source.ask(module.learner)
        metrics = _metrics_of(module.learner.queries[batch.step], module.proposal)
        write_scalars(trainer, metrics, batch.step + 1)


class OnlineQueries(Callback):
    """When your Trainer's fit ends, spends real tries on an environment and adapts the policy.

    The first rank alone steps the environment, and journals each answer before it is used. A fit
    resumed from a checkpoint reads that journal, and asks no query twice. `fast_dev_run` asks none.
    For limits, rollbacks and reports, use `train` or `QueryCampaign.create`.

    Args:
        env: A Gymnasium environment, whose observations have the log's columns. It is left open.
        queries: How many steps to take on it.
        journal: A JSON file to keep, or to go on from. By default, in the Trainer's `log_dir`.

    Attributes:
        policy: The adapted policy if it passed the acceptance test, and else the offline one.
        verdict: `accepted`, with the `reason` and the predicted `gain`.
    """

    def __init__(
        self, env: gym.Env, queries: int = 100, journal: str | PathLike[str] | None = None
    ) -> None:
        if type(queries) is not int or queries < 1:
            raise UserError(f"OnlineQueries: queries must be 1 or more, not {queries!r}.")
        self.env, self.queries, self.journal = env, queries, Path(journal) if journal else None
        self.policy: Policy | None = None
        self.verdict: Verdict | None = None

    def state_dict(self) -> dict[str, Any]:
        return {"journal": str(self.journal)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.journal = self.journal or Path(state_dict["journal"])
        if not self.journal.exists():
            raise UserError(
                f"This checkpoint's queries were kept in {self.journal}, which is gone. Give its "
                "new place as journal=, so that none is asked twice."
            )

    def on_fit_start(self, trainer: Any, module: LightningModule) -> None:
        assert isinstance(module, Algorithm)
        if entry_of(module.algo).queries != "steps":
            raise UserError(f"{type(module).__name__} does not learn from a query's reward.")
        if getattr(trainer.strategy, "_start_method", "popen") != "popen":
            raise UserError('OnlineQueries cannot hand back a policy from a spawn. Use "ddp".')
        self._task = GivenEnvironment(self.env, module.given.log, module.units.space)
        if trainer.fast_dev_run:
            return
        path = self.journal or Path(trainer.log_dir or ".").absolute() / "journal.json"
        if not self.journal and Journal.open(path).queries:
            raise UserError(
                f"{path} holds an earlier fit's queries. Pass it as journal= to learn from them, "
                "or pass another file."
            )
        self.journal = path
        if trainer.is_global_zero:
            Journal.open(path).save()

    def on_fit_end(self, trainer: Any, module: LightningModule) -> None:
        """Lightning calls this even if a resumed fit has no step left to take."""
        if trainer.fast_dev_run:
            return
        path = self.journal
        assert isinstance(module, Algorithm) and path is not None
        module.check_fitted()
        spec, log, formula = module.given.spec, module.given.log, None
        if log.settings and log.settings.reward:
            formula = formula_for(log.settings.reward, log)
        offline, learner = _learner_of(module, self.queries, formula)
        journal = ranks.from_first(lambda: Journal.open(path))
        for query in journal.sound:
            learner.record(query)
        source = EnvironmentQueries(self._task, journal, formula=formula, seen=spec.seen)
        for step in range(max(self.queries - len(journal.queries), 0) + len(journal.sound)):
            proposal = source.ask(learner) if step == len(learner.queries) else None
            metrics = _metrics_of(learner.queries[step], proposal) | learner.learn()
            write_scalars(trainer, metrics, step + 1)
        adapted, self.verdict = learner.finalise()
        self.policy = adapted if self.verdict.accepted else offline
        self.policy.limit(offline.guard.limits, spec.seen.widened_by(learner.queries))
        self.policy.describe(spec.observation_names, spec.action_names, spec.codebook)


def _learner_of(
    module: Algorithm, queries: int, formula: RewardFormula | None
) -> tuple[Policy, Learner]:
    """The offline policy as a run would keep it, and a learner that leaves the module as it is."""
    log, limits = module.given.log, module.policy.guard.limits
    module = module.clone(log)
    given, policy = module.given, module.policy.limit(limits)
    given.online.queries = queries
    if isinstance(module, Baseline):
        return copy.deepcopy(policy), ContinuedTraining(module, given.online)
    assert isinstance(policy, ConcavePolicy)
    modelling = Modelling(log, policy, given.dynamics, module.steps, given.seed, formula=formula)
    if modelling.policy_steps:
        policy = improve_offline(modelling, policy, FinalFit.run)[0]
    sections = given.online, given.metric, given.solver
    return policy, OnlineLearner(policy, modelling, *sections, given.seed)


def _metrics_of(query: Query, proposal: Proposal | None) -> dict[str, Any]:
    return {
        "query/reward": query.reward,
        "query/anchor_distance": query.anchor_distance,
        "query/unusualness": proposal and proposal.unusualness,
    }
