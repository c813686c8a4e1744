"""An open run: what its phases share."""

import ctypes
import platform
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar

from pgo2_lightning import ranks
from pgo2_lightning.algorithms.registry import entry_of
from pgo2_lightning.callbacks.early_stopping import StopOnReports
from pgo2_lightning.callbacks.evaluation import Evaluation, Measures, tagged
from pgo2_lightning.callbacks.plots import Plots
from pgo2_lightning.callbacks.progress import PhaseBar
from pgo2_lightning.callbacks.safe_stop import SafeStop, StopRequest
from pgo2_lightning.callbacks.solver import ActionSolver
from pgo2_lightning.policies.policy import Policy
from pgo2_lightning.queries.journal import Query
from pgo2_lightning.runs import results as reporting
from pgo2_lightning.runs.claiming import claim
from pgo2_lightning.runs.config import Config
from pgo2_lightning.runs.folder import OFFLINE, RunFolder
from pgo2_lightning.runs.inputs import Given, Inputs, read_inputs
from pgo2_lightning.runs.launch import check_devices, device_of, joined, own_rank
from pgo2_lightning.runs.trainers import Board, make_trainer

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


@contextmanager
def opened(config: Config, given: Given) -> Iterator["Run"]:
    """Its folder is claimed, its inputs are kept, and its ranks are joined."""
    assert config.run.dir is not None
    folder, request = RunFolder(config.run.dir), StopRequest()
    check_devices(config.trainer)
    _keep_freed_memory()
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(config.trainer.threads)
        inputs = claim(config, given, folder, stack) if own_rank(config.trainer) == 0 else None
        stack.enter_context(request.listening())
        stack.enter_context(joined(config, given))
        run = Run(config, folder, inputs or read_inputs(config, given, folder, stack), request)
        for logger in run.loggers:
            stack.callback(logger.finalize, "finished")
        # No rank goes on until all have read the folder, so they agree on what is left to do.
        run.obey_signals()
        yield run
        for callback in run.inputs.callbacks if run.writes and not config.resume else ():
            if isinstance(callback, StopOnReports) and callback.latest is None:
                name = callback.rule.monitor
                print(f"EarlyStopping watched '{name}', which was never logged.", file=sys.stderr)


class Run:
    def __init__(
        self, config: Config, folder: RunFolder, inputs: Inputs, request: StopRequest
    ) -> None:
        self.config, self.folder, self.inputs, self.request = config, folder, inputs, request
        self.device, self.writes = device_of(config.trainer), ranks.index() == 0
        self.loggers = inputs.trainer_arguments["logger"]
        settings = config.evaluation, config.report.every, config.algo.gamma, self.device
        self.evaluation = Evaluation(inputs.task, inputs.log, *settings)
        self.plots = Plots(inputs.task, inputs.log, folder.plots, self.loggers, config.report.plots)
        self.results = folder.read_results() | reporting.header(config, inputs)
        self.journal = folder.open_journal()
        asks = inputs.task.has_env and entry_of(config.algo).queries != "nothing"
        # A smoke test must not touch a real system.
        asks = asks and not config.trainer.extra.get("fast_dev_run")
        self.budget = config.online.queries if asks else 0
        self.offline_done = folder.policy(OFFLINE).exists() and "offline" in self.results

    @property
    def online_done(self) -> bool:
        return not self.budget or self.results["online"].get("budget") == self.budget

    def obey_signals(self) -> None:
        self.request.obey(self.device)

    def trainer(
        self,
        module: LightningModule,
        *own: Callback,
        save: Callable[[Trainer], None] = lambda trainer: None,
        save_every: int = sys.maxsize,
        log_every: int = 1,
    ) -> Trainer:
        """A new one for that module's phase, with the run's callbacks around the phase's own."""
        own_bar = any(isinstance(callback, ProgressBar) for callback in self.inputs.callbacks)
        bars = [PhaseBar(log_every)] if self.config.report.progress and not own_bar else []
        stop = SafeStop(self.request, save, save_every)
        callbacks = [ActionSolver(), *own, *bars, *self.inputs.callbacks, stop]
        arguments = self.inputs.trainer_arguments
        if module.phase != "offline":
            arguments = {"logger": self.loggers}
        return make_trainer(self.config, callbacks, log_every, arguments)

    @contextmanager
    def counting_from(self, step: int) -> Iterator[None]:
        """For a resumed phase whose Trainer counts from zero again."""
        boards = [logger for logger in self.loggers if isinstance(logger, Board)]
        for board in boards:
            board.skipped_steps = step
        yield
        for board in boards:
            board.skipped_steps = 0

    def log_metrics(self, metrics: Mapping[str, Any], step: int) -> None:
        for logger in self.loggers:
            logger.log_metrics(metrics, step)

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
        self.log_metrics(tagged(phase, measures), step)
        self.plots.draw(policy.cpu(), phase, step, queries, self.evaluation.watched)
        settings, outcome = reporting.hyperparameters(self.config, self.results)
        for logger in self.loggers:
            if last:
                logger.log_hyperparams(settings, *[outcome] * isinstance(logger, Board))
            logger.save()


def _keep_freed_memory() -> None:
    """glibc hands large blocks back to the kernel, and each update would fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        set_option = ctypes.CDLL(None).mallopt
        set_option(_MMAP_THRESHOLD, 2**25)  # the most that every version takes
        set_option(_TRIM_THRESHOLD, 2**28)
