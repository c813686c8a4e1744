"""Which jobs are still needed, and in what order. It alone writes their records."""

from collections.abc import Callable
from dataclasses import replace

from pgo2_lightning.benchmark.jobs import Job
from pgo2_lightning.benchmark.records import DONE, FAILED, MISSING, UNSUITED, Plan, Record, Store
from pgo2_lightning.runs.folder import OFFLINE, RunFolder

Listener = Callable[[Job, Record], None]


class Schedule:
    """A job that is done or unsuited stays so. One that failed gets one more try each time."""

    def __init__(self, roots: list[Job], plan: Plan, store: Store) -> None:
        self.store, self.records = store, store.current(plan)
        self._roots = {job: root for root in roots for job in (root, *root.dependents)}
        self._outcomes: dict[Job, Record] = {}
        self._given: set[Job] = set()
        for job in self._roots:
            for cell in job.cells:
                if self.records[cell].status in (DONE, UNSUITED):
                    self._outcomes[job] = self.records[cell]
        for root in roots:
            wanted = any(job not in self._outcomes for job in root.dependents)
            if wanted and root.asks and not RunFolder(root.folder).policy(OFFLINE).exists():
                self._outcomes.pop(root, None)  # its record has outlived its run folder

    def left(self) -> list[Job]:
        """Without the online phases of a method that asks nothing, which need no run."""
        needed = [job for job, root in self._roots.items() if job is root or root.asks]
        return [job for job in needed if job not in self._outcomes]

    def begin(self) -> list[Job]:
        """The jobs that can start now. The controllers lead, because they make the logs."""
        for job, record in list(self._outcomes.items()):
            if any(self.records[cell].status in (MISSING, FAILED) for cell in job.cells):
                self._keep(job, record)  # a new label for settings that have already run
        roots = sorted(dict.fromkeys(self._roots.values()), key=lambda root: root.trains)
        return [job for root in roots for job in self._ready(root)]

    def finish(self, job: Job, record: Record) -> list[Job]:
        """The jobs that were waiting for this one."""
        self._keep(job, replace(record, fingerprint=job.fingerprint, code=job.code))
        return self._ready(self._roots[job])

    def _keep(self, job: Job, record: Record) -> None:
        self._outcomes[job] = record
        for cell in job.cells:
            if record.status == DONE or self.records[cell].status != DONE:
                self.records[cell] = record
                self.store.write(cell, record)

    def _ready(self, root: Job) -> list[Job]:
        ready = [job for job in self._next(root) if job not in self._given]
        self._given.update(ready)
        return ready

    def _next(self, root: Job) -> list[Job]:
        if root not in self._outcomes:
            return [root]
        waiting = [job for job in root.dependents if job not in self._outcomes]
        shared = self._outcomes[root]
        if shared.status == DONE:
            if root.asks:
                return waiting
            shared = Record(DONE, code=shared.code, starts=shared.starts, platform=shared.platform)
        for job in waiting:
            self._keep(job, replace(shared, fingerprint=job.fingerprint))
        return []
