"""Through submitit: one job for each offline phase and the online phases that start from it."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from pgo2_lightning.benchmark.jobs import Job, Work
from pgo2_lightning.benchmark.records import DONE, FAILED, UNSUITED, Plan, Record, Store
from pgo2_lightning.benchmark.schedule import Listener, Schedule
from pgo2_lightning.benchmark.workers import work_through
from pgo2_lightning.errors import UserError, missing_extra

_DEFAULTS = {"name": "pgo2", "timeout_min": 240, "mem_gb": 8}


def make_executor(launcher: str, given: dict[str, Any], work: Work, runs: Path) -> Any:
    try:
        import submitit
    except ImportError as error:
        raise missing_extra("--launcher", "cluster") from error

    trainers = [job.config.trainer for job in work.jobs]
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


def submit(executor: Any, work: Work, store: Store, listener: Listener) -> None:
    """The jobs write their own records, so they go on if this process is killed."""
    from submitit.core.utils import FailedJobError
    from submitit.helpers import as_completed

    schedule = Schedule(work.jobs, work.plan, store)
    schedule.begin()
    left = set(schedule.left())
    batches = [
        _Batch(root, _part(work.plan, root), store, list(sys.path))
        for root in work.jobs
        if left & {root, *root.dependents}
    ]
    try:
        submitted = dict(zip(executor.submit_array(batches), batches, strict=True))
    except (FailedJobError, OSError) as error:
        raise UserError(f"The jobs could not be submitted: {error}") from error
    try:
        for handle in as_completed(list(submitted), poll_frequency=1):
            _collect(handle, submitted.pop(handle), left, listener)
    except KeyboardInterrupt:
        for handle in submitted:
            handle.cancel(check=False)
        raise


@dataclass
class _Batch:
    root: Job
    plan: Plan
    store: Store
    imports: list[str]

    def __call__(self) -> None:
        sys.path[:] = self.imports
        home = self.root.folder.parent
        home.mkdir(parents=True, exist_ok=True)
        with FileLock(home / ".lock"):  # an earlier command's job may still be at work here
            work_through(Schedule([self.root], self.plan, self.store), [{}], lambda *_: None)

    def checkpoint(self) -> Any:
        """Asks submitit to requeue it after a time limit or a preemption. It then resumes."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def _part(plan: Plan, root: Job) -> Plan:
    cells = {cell: job.fingerprint for job in (root, *root.dependents) for cell in job.cells}
    return replace(plan, settings={}, fingerprints=cells)


def _collect(handle: Any, batch: _Batch, wanted: set[Job], listener: Listener) -> None:
    lost, records = handle.exception(), batch.store.current(batch.plan)
    for job in (batch.root, *batch.root.dependents):
        record = records[job.cells[0]]
        if lost and record.status not in (DONE, UNSUITED):
            reason = f"The launcher's job {handle.job_id} ended early ({handle.state})."
            log = f"submitit/{handle.paths.stderr.name}"
            record = Record(FAILED, job.fingerprint, job.code, reason, log)
            for cell in job.cells:
                batch.store.write(cell, record)
        if job in wanted:
            listener(job, record)
