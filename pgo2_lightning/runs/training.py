"""A run from start to finish: offline training, the queries, the final fit."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.utilities import rank_zero_only

from pgo2_lightning.algorithms.online import FinalFitPhase, QueryPhase
from pgo2_lightning.algorithms.pgo2 import PGO2
from pgo2_lightning.callbacks.evaluation import Evaluation, Measures, tagged
from pgo2_lightning.callbacks.plots import Plots
from pgo2_lightning.callbacks.progress import Progress
from pgo2_lightning.callbacks.queries import ControlQueries, OnlineQueries
from pgo2_lightning.callbacks.safe_stop import SafeStop
from pgo2_lightning.callbacks.scalars import Scalars
from pgo2_lightning.callbacks.solver import ActionSolver
from pgo2_lightning.data.storage import save_log
from pgo2_lightning.datamodules.online import QueryStream
from pgo2_lightning.errors import UserError
from pgo2_lightning.files import write_json
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.queries.journal import Journal, Query
from pgo2_lightning.runs import results as reporting
from pgo2_lightning.runs.compose import save_config
from pgo2_lightning.runs.config import Config
from pgo2_lightning.runs.folder import FORMAT, OFFLINE, RunFolder
from pgo2_lightning.runs.inputs import Inputs, read_inputs
from pgo2_lightning.runs.loading import adopt, open_learner
from pgo2_lightning.runs.trainers import make_trainer

_QUERIES_BETWEEN_CHECKPOINTS = 10


class Stopped(Exception):
    """The run saved its work and stopped on a signal."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


def is_first_rank() -> bool:
    """Known from the launcher's variables, before the ranks have met."""
    return rank_zero_only.rank == 0  # type: ignore[attr-defined]


def train(config: Config) -> dict[str, Any]:
    """Run whatever is left to do in `config.run.dir`, and return the results."""
    assert config.run.dir is not None
    folder = RunFolder(config.run.dir)
    torch.set_num_threads(config.trainer.threads)
    if config.trainer.devices > 1:
        os.environ["OMP_NUM_THREADS"] = str(config.trainer.threads)  # or Lightning picks its own
    with ExitStack() as stack:
        if is_first_rank():
            _refuse_if_used(config, folder)
            if config.resume:
                stack.enter_context(folder.locked())
        inputs = read_inputs(config, folder)
        if is_first_rank():
            if not config.resume:
                folder.path.mkdir(parents=True, exist_ok=True)
                stack.enter_context(folder.locked())
                _refuse_if_used(config, folder)
            _write_inputs(config, folder, inputs)
        run = _Run(config, folder, inputs)
        stack.callback(run.logger.finalize, "finished")
        return run.finish()


def _refuse_if_used(config: Config, folder: RunFolder) -> None:
    if not config.resume and not folder.is_unused():
        raise UserError(
            f"{folder.path} is already in use. Add resume=true to go on with its run, "
            "or choose another run.dir."
        )


def _write_inputs(config: Config, folder: RunFolder, inputs: Inputs) -> None:
    spent = len(Journal.open(folder.journal).queries)
    if config.online.queries < spent:
        raise UserError(f"online.queries={config.online.queries}, but {spent} are already spent.")
    save_config(config, folder.config)
    if not folder.log.exists():
        save_log(inputs.log, folder.log)
    spaces = {
        "format": FORMAT,
        "observation_shape": inputs.log.observations.shape[1:],
        "observation_names": inputs.log.observation_names,
        "action_names": inputs.log.action_names,
        "actions": asdict(inputs.task.space),
    }
    write_json(folder.spaces, spaces)


class _Run:
    def __init__(self, config: Config, folder: RunFolder, inputs: Inputs) -> None:
        self.config, self.folder, self.inputs = config, folder, inputs
        self.logger = TensorBoardLogger(folder.path, "tensorboard", "", default_hp_metric=False)
        self.evaluation = Evaluation(
            inputs.task, inputs.log, config.evaluation, config.report.every, config.algo.gamma
        )
        self.plots = Plots(inputs.task, inputs.log, folder.plots, self.logger, config.report.plots)
        self.results = folder.read_results() | reporting.header(config, inputs)
        # Read before any rank can have written: the ranks must agree on what is left to do.
        self.journal = Journal.open(folder.journal)

    def finish(self) -> dict[str, Any]:
        config, policy = self.config, self.inputs.policy
        if not self.inputs.trained or "offline" not in self.results:
            self.offline(policy)
        budget = config.online.queries if self.inputs.task.has_env else 0
        if budget and self.results["online"].get("budget") != budget:
            self.online(policy)
        self.logger.log_hyperparams(*reporting.hyperparameters(config, self.results))
        return self.results

    def offline(self, policy: Policy) -> None:
        config, inputs, checkpoint = self.config, self.inputs, self.folder.offline_checkpoint
        steps = config.offline.steps
        if not inputs.trained:
            settings = config.algo, config.offline, config.metric, config.seed
            module = PGO2(policy, inputs.recipe, *settings)
            batch_size, period = config.offline.batch_size, config.algo.target_period
            inputs.datamodule.plan(policy.units, steps, batch_size, period, config.seed)
            steps = self.fit(
                module,
                inputs.datamodule,
                [self.evaluation],
                save=lambda trainer: trainer.save_checkpoint(checkpoint),
                every=config.run.checkpoint_every,
                checkpoint=checkpoint if checkpoint.exists() else None,
            ).global_step
            if not all(parameter.isfinite().all() for parameter in policy.parameters()):
                raise UserError("Training diverged. Lower offline.lr or metric.lr.")
        measures = self.evaluation.measure(policy)
        self.results["offline"] = reporting.phase(measures, steps)
        self.results["online"] = reporting.phase(measures, steps=0) | {"queries": 0}
        self.write(policy, "offline", measures, steps)
        if is_first_rank():
            policy.save(self.folder.policy(OFFLINE))
            self.folder.write_results(self.results)

    def online(self, offline: Policy) -> None:
        config, task, control = self.config, self.inputs.task, self.config.online.control
        device = make_trainer(
            config.trainer, self.folder.path, self.logger, []
        ).strategy.root_device
        spent = list(self.journal.queries)
        learner = open_learner(self.folder, config, spent, self.inputs.log, offline.to(device))
        asker = OnlineQueries(task, self.journal, config.task.restore_state)
        if learner.learned < config.online.queries:
            self.fit(
                QueryPhase(learner),
                QueryStream(learner.learned, config.online.queries),
                [ControlQueries(task) if control else asker],
                save=rank_zero_only(lambda _: learner.save(self.folder.online_checkpoint)),
                every=_QUERIES_BETWEEN_CHECKPOINTS,
            )
        learner.policy.to(device)  # a Trainer leaves its module on the CPU
        fit = learner.begin_final_fit()
        if fit.steps:
            # Shorter than the time between checkpoints, so a resumed run does it again.
            self.fit(FinalFitPhase(fit), QueryStream(0, fit.steps), [], lambda _: None, fit.steps)
        verdict = learner.judge(fit)
        policy = fit.policy if verdict.accepted else offline
        measures = self.evaluation.measure(policy)
        queries = 0 if control else len(learner.queries)
        steps = learner.learned * config.online.metric_updates + fit.steps
        self.results["online"] = reporting.phase(measures, steps) | {
            "queries": queries,
            "budget": config.online.queries,
            "accepted": verdict.accepted,
            "reason": verdict.reason,
            "checks": verdict.figures,
        }
        self.logger.log_metrics(tagged("online", self.results["offline"]["starts"]), 0)
        self.write(policy, "online", measures, learner.learned, learner.queries[:queries])
        if is_first_rank():
            if verdict.accepted:
                adopt(self.folder, policy, queries, verdict)
            self.folder.write_results(self.results)

    def write(
        self,
        policy: Policy,
        phase: str,
        measures: Measures,
        step: int,
        queries: Sequence[Query] = (),
    ) -> None:
        self.logger.log_metrics(tagged(phase, measures), step)
        if is_first_rank():
            self.plots.draw(policy, phase, step, queries)

    def fit(
        self,
        module: LightningModule,
        data: LightningDataModule,
        own: list[Callback],
        save: Callable[[Trainer], None],
        every: int,
        checkpoint: Path | None = None,
    ) -> Trainer:
        config, stop = self.config, SafeStop(save, every)
        callbacks = [
            ActionSolver(config.solver, config.report.every),
            *own,
            Scalars(config.report.every),
            *([Progress()] if config.report.progress else []),
            *self.inputs.callbacks,
            stop,
        ]
        trainer = make_trainer(config.trainer, self.folder.path, self.logger, callbacks)
        self.evaluation.device = trainer.strategy.root_device
        trainer.fit(module, datamodule=data, ckpt_path=checkpoint)
        if stop.stopped_by is not None:
            raise Stopped(stop.stopped_by)
        return trainer
