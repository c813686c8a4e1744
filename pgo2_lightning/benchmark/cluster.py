"""Through submitit: one job for each offline phase and the online phases that start from it."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from pgo2_lightning.benchmark.jobs import Job
from pgo2_lightning.benchmark.records import FAILED, Record
from pgo2_lightning.benchmark.schedule import Batch, Listener
from pgo2_lightning.benchmark.workers import work_through
from pgo2_lightning.errors import UserError, missing_extra
from pgo2_lightning.runs.config import TrainerConfig

_DEFAULTS = {"name": "pgo2", "timeout_min": 240, "mem_gb": 8}


def make_executor(
    launcher: str, given: dict[str, Any], trainers: list[TrainerConfig], runs: Path
) -> Any:
    try:
        import submitit
    except ImportError as error:
        raise missing_extra("--launcher", "cluster") from error

    needs = {
        "cpus_per_task": max(trainer.threads for trainer in trainers),
        "gpus_per_node": int(any(trainer.accelerator in ("gpu", "cuda") for trainer in trainers)),
    }
    try:
        executor = submitit.AutoExecutor(runs / "submitit", cluster=launcher)
        executor.update_parameters(**_DEFAULTS | {k: n for k, n in needs.items() if n} | given)
    except (AssertionError, NameError, RuntimeError, ValueError) as error:
        raise UserError(f"--launcher {launcher}: {error}") from error
    return executor


def submit(executor: Any, batches: list[Batch], listener: Listener) -> None:
    """The jobs write their own records, so they go on if this process is killed."""
    from submitit.core.utils import FailedJobError
    from submitit.helpers import as_completed

    work_through([batch for batch in batches if not batch.left()], [{}], listener)  # new labels
    jobs = [_Submission(batch, left, list(sys.path)) for batch in batches if (left := batch.left())]
    try:
        submitted = dict(zip(executor.submit_array(jobs), jobs, strict=True))
    except (FailedJobError, OSError) as error:
        raise UserError(f"The jobs could not be submitted: {error}") from error
    try:
        for handle in as_completed(list(submitted), poll_frequency=1):
            submitted.pop(handle).collect(handle, listener)
    except KeyboardInterrupt:
        for handle in submitted:
            handle.cancel(check=False)
        raise


@dataclass
class _Submission:
    batch: Batch
    wanted: list[Job]
    imports: list[str]

    def __call__(self) -> None:
        sys.path[:] = self.imports
        home = self.batch.root.folder.parent
        home.mkdir(parents=True, exist_ok=True)
        with FileLock(home / ".lock"):  # an earlier command's job may still be at work here
            work_through([self.batch], [{}], lambda *_: None)

    def checkpoint(self) -> Any:
        """Asks submitit to requeue it after a time limit or a preemption. It then resumes."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)

    def collect(self, handle: Any, listener: Listener) -> None:
        batch = self.batch
        if handle.exception():
            reason = f"The launcher's job {handle.job_id} ended early ({handle.state})."
            lost = Record(FAILED, reason=reason, log=f"submitit/{handle.paths.stderr.name}")
            for job in batch.jobs - batch.settled().keys():
                batch.keep(job, replace(lost, code=job.code))
        records = batch.store.current(batch.plan)
        for job in self.wanted:
            listener(job, records[job.cells[0]])
