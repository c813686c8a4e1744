"""The online phase of a run that has an environment: the queries, then the final fit."""

from contextlib import closing

from lightning import Trainer

from pgo2_lightning import ranks
from pgo2_lightning.algorithms.online import FinalFitPhase, QueryPhase
from pgo2_lightning.callbacks.evaluation import tagged
from pgo2_lightning.callbacks.queries import AskEachStep
from pgo2_lightning.datamodules.online import QueryStream
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.queries.base import Learner
from pgo2_lightning.queries.entries import Columns
from pgo2_lightning.queries.environment import (
    ControlQueries,
    EnvironmentQueries,
    QuerySource,
    control_query,
)
from pgo2_lightning.queries.final_fit import FinalFit
from pgo2_lightning.runs import results as reporting
from pgo2_lightning.runs.folder import OFFLINE
from pgo2_lightning.runs.limiting import formula_of, seen_by, to_train_under
from pgo2_lightning.runs.loading import adopt, note_declined, open_learner
from pgo2_lightning.runs.policy_choice import choose_policy
from pgo2_lightning.runs.run import Run

_QUERIES_BETWEEN_CHECKPOINTS = 10


def spend_queries(run: Run, offline: Policy) -> Learner:
    config, log, spent = run.config, run.inputs.log, run.journal.sound
    if config.online.control and run.folder.online_checkpoint.exists():  # it has no journal
        spent = [control_query(log, config.seed, step) for step in range(run.budget)]
    learner = open_learner(run.folder, config, spent, log, offline.to(run.device))

    def save(trainer: Trainer) -> None:
        if run.writes:
            learner.save(run.folder.online_checkpoint)

    with closing(_source(run, learner)) as source:
        if learner.learned < (usable := run.budget - _discarded(run)):
            module, every = QueryPhase(learner), _QUERIES_BETWEEN_CHECKPOINTS
            trainer = run.trainer(module, AskEachStep(source), save=save, save_every=every)
            with run.counting_from(learner.learned):
                trainer.fit(module, QueryStream(learner.learned, usable))
    learner.policy.to(run.device)  # a Trainer leaves its module on the CPU
    return learner


def adapt(run: Run, learner: Learner, offline: Policy) -> None:
    """Fit a policy to the queries, and keep it if it passes the acceptance test."""

    def final_fit(fit: FinalFit) -> None:
        """It is short, so it keeps no checkpoint, and a resumed run does it again."""
        module, every = FinalFitPhase(fit), min(config.report.every, fit.steps)
        run.trainer(module, log_every=every).fit(module, QueryStream(0, fit.steps))

    config, folder, results = run.config, run.folder, run.results
    rival, new_limits = _rival(run)
    current = None if rival == OFFLINE else choose_policy(folder, rival)[1]
    adapted, verdict = learner.finalise(final_fit, current, new_limits)
    policy = adapted if verdict.accepted else current or offline
    measures = results["offline"]["starts"]
    if policy is not offline or config.report.plots:  # which draw the episodes
        measures = run.evaluation.measure(policy)
    queries = [] if config.online.control else learner.queries
    spent = {"queries": len(queries) + _discarded(run), "budget": run.budget}
    results["online"] = reporting.phase(measures, learner.steps) | spent | verdict.report()
    if run.writes:
        run.log_metrics(tagged("online", results["offline"]["starts"]), 0)
        run.report(policy, "online", measures, learner.learned, queries, last=True)
        if verdict.accepted:
            adopt(folder, policy, spent["queries"], verdict, learner.steps)
        else:
            note_declined(folder, rival, verdict)
            if (history := folder.history()).current != rival:  # a smaller budget's
                folder.write_history(history.switched(rival))
        results["online"]["policy"] = folder.history().current
        folder.write_results(results)
    run.obey_signals()


def _source(run: Run, learner: Learner) -> QuerySource:
    config, task = run.config, run.inputs.task
    if config.online.control:
        return ControlQueries(task, learner)
    return EnvironmentQueries(
        task,
        run.journal,
        restore_state=config.task.restores(),
        expert=run.inputs.expert,
        formula=formula_of(run.folder, Columns.of(run.folder.read_spaces())),
        seen=seen_by(run.folder, journal=run.journal) if config.task.name == "custom" else None,
    )


def _discarded(run: Run) -> int:
    return sum(query.discarded for query in run.journal.queries)


def _rival(run: Run) -> tuple[str, bool]:
    """The policy to beat, and whether the limits are new to it.

    A raised budget starts again from the offline one, unless limits or a log have come since.
    """
    history, limits = run.folder.history(), to_train_under(run.folder)
    in_model = run.config.online.final_fit == "lessons"
    stale = in_model and history.version(OFFLINE).get("limits", {}) != limits
    name = history.current if stale or history.last_update else OFFLINE
    new_limits = stale and history.version(name).get("limits", {}) != limits
    return ranks.gather((name, new_limits))[0]
