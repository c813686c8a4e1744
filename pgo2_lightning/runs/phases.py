"""The phases in order: offline training, the queries, the final fit. Every rank runs this."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from lightning import Callback, LightningDataModule, LightningModule, Trainer

from pgo2_lightning import ranks
from pgo2_lightning.algorithms.online import FinalFitPhase, QueryPhase
from pgo2_lightning.algorithms.registry import entry_of
from pgo2_lightning.callbacks.early_stopping import StopOnReports
from pgo2_lightning.callbacks.evaluation import Evaluation, Measures, tagged
from pgo2_lightning.callbacks.plots import Plots
from pgo2_lightning.callbacks.progress import Progress
from pgo2_lightning.callbacks.queries import ControlQueries, OnlineQueries, control_query
from pgo2_lightning.callbacks.safe_stop import SafeStop, StopRequest
from pgo2_lightning.callbacks.scalars import Scalars
from pgo2_lightning.callbacks.solver import ActionSolver
from pgo2_lightning.datamodules.online import QueryStream
from pgo2_lightning.errors import UserError
from pgo2_lightning.policies.concave import ConcavePolicy
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.queries.base import Learner
from pgo2_lightning.queries.entries import Columns
from pgo2_lightning.queries.final_fit import FinalFit
from pgo2_lightning.queries.journal import Query
from pgo2_lightning.queries.offline_fit import improve_offline
from pgo2_lightning.runs import results as reporting
from pgo2_lightning.runs.board import Board
from pgo2_lightning.runs.config import Config
from pgo2_lightning.runs.folder import OFFLINE, RunFolder
from pgo2_lightning.runs.inputs import Inputs
from pgo2_lightning.runs.launch import device_of
from pgo2_lightning.runs.limiting import formula_of, refuse_absurd, seen_by, to_train_under
from pgo2_lightning.runs.loading import adopt, note_declined, open_learner, open_modelling
from pgo2_lightning.runs.policy_choice import choose_policy
from pgo2_lightning.runs.trainers import make_trainer

_QUERIES_BETWEEN_CHECKPOINTS = 10


class Phases:
    """The first rank alone writes. A phase is done once its last file is written."""

    def __init__(
        self, config: Config, folder: RunFolder, inputs: Inputs, request: StopRequest
    ) -> None:
        self.config, self.folder, self.inputs, self.request = config, folder, inputs, request
        self.device, self.writes = device_of(config.trainer), ranks.index() == 0
        self.logger = Board(folder.path)
        settings = config.evaluation, config.report.every, config.algo.gamma, self.device
        self.evaluation = Evaluation(inputs.task, inputs.log, *settings)
        self.plots = Plots(inputs.task, inputs.log, folder.plots, self.logger, config.report.plots)
        self.results = folder.read_results() | reporting.header(config, inputs)
        self.journal = folder.open_journal()
        asks = inputs.task.has_env and entry_of(config.algo).queries != "nothing"
        self.budget = config.online.queries if asks else 0
        self.policy = inputs.algorithm.policy if inputs.trained is None else inputs.trained

    def finish(self) -> dict[str, Any]:
        offline_done = self.folder.policy(OFFLINE).exists() and "offline" in self.results
        # No rank goes on until all have read the folder, so they agree on what is left to do.
        self.request.obey(self.device)
        try:
            if not offline_done:
                self.offline()
                self.request.obey(self.device)
            if self.budget and self.results["online"].get("budget") != self.budget:
                self.online(self.policy)
                self.request.obey(self.device)
        finally:
            self.logger.finalize("finished")
        if self.writes and not self.config.resume:
            self.name_idle_rules()
        return self.results

    def offline(self) -> None:
        steps = self.inputs.algorithm.steps
        if self.inputs.trained is None:
            steps = self.train_offline(self.policy)
            if self.writes:
                self.plots.draw_reward(self.inputs.algorithm, steps)
        limits, source = to_train_under(self.folder), self.config.offline.from_run
        trained_under, breaches = None, None  # its limits, and how often it passes them
        if self.inputs.trained is not None:
            home = RunFolder(source) if source else self.folder
            version = home.history().version(OFFLINE)
            trained_under, breaches = version.get("limits", {}), version.get("breaches")
        if trained_under != limits and self.improve_in_model():
            trained_under = limits
        policy = self.policy
        measures = self.evaluation.measure(policy)
        curve = [*self.evaluation.curve, {"step": steps, "starts": measures}]
        self.results["offline"] = reporting.phase(measures, steps) | {"curve": curve}
        self.results["online"] = reporting.phase(measures, steps=0) | {
            "queries": 0,
            "policy": OFFLINE,
        }
        if self.writes:
            self.report(policy, "offline", measures, steps, last=not self.budget)
            self.folder.write_results(self.results)
            if trained_under:
                breaches = self.results.get("dynamics", {}).get("breaches", breaches)
                self.folder.write_history(
                    self.folder.history().noting(OFFLINE, limits=trained_under, breaches=breaches)
                )
            policy.save(self.folder.policy(OFFLINE))

    def train_offline(self, policy: Policy) -> int:
        config, inputs, checkpoint = self.config, self.inputs, self.folder.offline_checkpoint
        offline, period = config.offline, config.algo.target_period
        steps = inputs.algorithm.steps
        if config.trainer.cuda_graphs:
            inputs.algorithm.use_cuda_graphs()
        inputs.datamodule.plan(policy.units, steps, offline.batch_size, period, config.seed)
        trainer = self.fit(
            inputs.algorithm,
            inputs.datamodule,
            [self.evaluation],
            save=lambda trainer: trainer.save_checkpoint(checkpoint, weights_only=False),
            save_every=config.run.checkpoint_every,
            report_every=min(config.report.every, steps),
            checkpoint=checkpoint if checkpoint.exists() else None,
        )
        if not policy.is_finite():
            raise UserError("Training diverged. Lower offline.lr or metric.lr.")
        return trainer.global_step

    def improve_in_model(self) -> bool:
        """If this method does. It keeps no checkpoint but the model, so a resume repeats it."""

        def run(fit: FinalFit) -> None:
            for step in range(fit.steps):
                self.request.obey(self.device)
                fit.step(step)

        if not isinstance(self.policy, ConcavePolicy):
            return False
        modelling = open_modelling(self.folder, self.config, self.inputs.log, self.policy)
        if modelling.policy_steps:
            if self.writes and self.config.report.progress:
                print("Fitting the dynamics model, and the policy in it.", file=sys.stderr)
            self.policy, self.results["dynamics"] = improve_offline(modelling, self.policy, run)
        return bool(modelling.policy_steps)

    def online(self, offline: Policy) -> None:
        config, log, spent = self.config, self.inputs.log, self.journal.sound
        if config.online.control and self.folder.online_checkpoint.exists():  # it has no journal
            spent = [control_query(log, config.seed, step) for step in range(self.budget)]
        learner = open_learner(self.folder, config, spent, log, offline.to(self.device))
        if config.online.control:
            ControlQueries(self.inputs.task).show_start(learner)
        usable = self.budget - sum(query.discarded for query in self.journal.queries)
        if learner.learned < usable:
            self.ask(learner, usable)
        learner.policy.to(self.device)  # a Trainer leaves its module on the CPU
        rival, new_limits = self.rival()
        current = None if rival == OFFLINE else choose_policy(self.folder, rival)[1]
        adapted, verdict = learner.finalise(self.final_fit, current, new_limits)
        policy = adapted if verdict.accepted else current or offline
        measures = self.results["offline"]["starts"]
        if policy is not offline or config.report.plots:  # which draw the episodes
            measures = self.evaluation.measure(policy)
        queries = [] if config.online.control else learner.queries
        self.results["online"] = reporting.phase(measures, learner.steps) | {
            "queries": (told := len(queries) + self.budget - usable),
            "budget": self.budget,
            **verdict.report(),
        }
        if self.writes:
            self.logger.log_metrics(tagged("online", self.results["offline"]["starts"]), 0)
            self.report(policy, "online", measures, learner.learned, queries, last=True)
            if verdict.accepted:
                adopt(self.folder, policy, told, verdict, learner.steps)
            else:
                note_declined(self.folder, rival, verdict)
                if (history := self.folder.history()).current != rival:  # a smaller budget's
                    self.folder.write_history(history.switched(rival))
            self.results["online"]["policy"] = self.folder.history().current
            self.folder.write_results(self.results)

    def rival(self) -> tuple[str, bool]:
        """The policy to beat, and whether the limits are new to it.

        A raised budget starts again from the offline one, unless limits or a log have come since.
        """
        history, limits = self.folder.history(), to_train_under(self.folder)
        lessons = self.config.online.final_fit == "lessons"
        stale = lessons and history.version(OFFLINE).get("limits", {}) != limits
        name = history.current if stale or history.last_update else OFFLINE
        new_limits = stale and history.version(name).get("limits", {}) != limits
        return ranks.gather((name, new_limits))[0]

    def final_fit(self, fit: FinalFit) -> None:
        """It is short, so it keeps no checkpoint, and a resumed run does it again."""
        every, stream = min(self.config.report.every, fit.steps), QueryStream(0, fit.steps)
        self.fit(FinalFitPhase(fit), stream, [], lambda _: None, fit.steps, every)

    def ask(self, learner: Learner, usable: int) -> None:
        def save(trainer: Trainer) -> None:
            if self.writes:
                learner.save(self.folder.online_checkpoint)

        task, first = self.inputs.task, learner.learned
        columns = Columns.of(self.folder.read_spaces())
        formula, real = formula_of(self.folder, columns), self.config.task.name == "custom"

        def vet(values: dict[str, Any]) -> None:
            if real:
                remedy = "go on with pgo2 ask and pgo2 tell, which take --confirm"
                refuse_absurd(seen_by(self.folder), columns, values, remedy)

        restore = self.config.task.restores()
        asker: Callback = OnlineQueries(
            task, self.journal, restore, self.inputs.expert, formula, vet
        )
        if self.config.online.control:
            asker = ControlQueries(task)
        stream = QueryStream(first, usable)
        self.logger.skipped_steps = first
        self.fit(QueryPhase(learner), stream, [asker], save, _QUERIES_BETWEEN_CHECKPOINTS, 1)
        self.logger.skipped_steps = 0

    def fit(
        self,
        module: LightningModule,
        data: LightningDataModule,
        own: list[Callback],
        save: Callable[[Trainer], None],
        save_every: int,
        report_every: int,
        checkpoint: Path | None = None,
    ) -> Trainer:
        def flush_and_save(trainer: Trainer) -> None:
            self.logger.experiment.flush()  # or a kill would leave a gap in the curves
            save(trainer)

        config = self.config
        callbacks = [
            ActionSolver(config.report.every),
            *own,
            Scalars(config.report.every),
            *([Progress()] if config.report.progress else []),
            *self.inputs.callbacks,
            SafeStop(self.request, flush_and_save, save_every),
        ]
        path = self.folder.path
        trainer = make_trainer(config.trainer, path, self.logger, callbacks, report_every)
        trainer.fit(module, datamodule=data, ckpt_path=checkpoint)
        return trainer

    def report(
        self,
        policy: Policy,
        phase: str,
        measures: Measures,
        step: int,
        queries: Sequence[Query] = (),
        *,
        last: bool,
    ) -> None:
        self.logger.log_metrics(tagged(phase, measures), step)
        self.plots.draw(policy.cpu(), phase, step, queries, self.evaluation.watched)
        if last:
            self.logger.log_hyperparams(*reporting.hyperparameters(self.config, self.results))
        self.logger.experiment.flush()

    def name_idle_rules(self) -> None:
        for callback in self.inputs.callbacks:
            if isinstance(callback, StopOnReports) and callback.latest is None:
                name = callback.rule.monitor
                print(f"EarlyStopping watched '{name}', which was never logged.", file=sys.stderr)
