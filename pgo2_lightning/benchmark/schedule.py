"""Which of a run's jobs are still needed, and in what order. It alone writes their records."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from pgo2_lightning.benchmark.jobs import Job
from pgo2_lightning.benchmark.records import DONE, UNSUITED, Plan, Record, Store
from pgo2_lightning.runs.folder import OFFLINE, RunFolder

Listener = Callable[[Job, Record], None]


@dataclass
class Batch:
    """An offline phase and the online phases that start from it, to be run in turn.

    A job that is done or unsuited stays so. One that failed gets one more try each time.
    """

    root: Job
    plan: Plan
    store: Store

    def __post_init__(self) -> None:
        self.jobs = [self.root, *self.root.dependents]
        own = {cell: job.fingerprint for job in self.jobs for cell in job.cells}
        self.plan = replace(self.plan, fingerprints=own)

    def settled(self) -> dict[Job, Record]:
        records = self.store.current(self.plan)
        found = ((job, records[cell]) for job in self.jobs for cell in job.cells)
        return {job: record for job, record in found if record.status in (DONE, UNSUITED)}

    def left(self) -> list[Job]:
        """Without the online phases of a method that asks nothing, which need no run."""
        root, settled = self.root, self.settled()
        online = [job for job in root.dependents if root.asks and job not in settled]
        lost = online and not RunFolder(root.folder).policy(OFFLINE).exists()
        return [root, *online] if lost or root not in settled else online

    def work(self, measure: Callable[[Job], Record], listener: Listener) -> None:
        left, outcomes = self.left(), self.settled()
        for job in self.jobs:
            runs = job in left and (job is self.root or outcomes[self.root].status == DONE)
            if runs:
                outcomes[job] = replace(measure(job), code=job.code)
            elif job not in outcomes:  # it asks nothing, or its offline phase has no result
                offline = outcomes[self.root]
                outcomes[job] = replace(offline, updates=0, cpu_seconds=0.0, curve=[], visits=None)
            self.keep(job, outcomes[job])
            if runs:
                listener(job, outcomes[job])

    def keep(self, job: Job, record: Record) -> None:
        """Under each of the job's labels, of which some may be new. No failure undoes a result."""
        record, stored = replace(record, fingerprint=job.fingerprint), self.store.current(self.plan)
        for cell in job.cells:
            if stored[cell] != record and (record.status == DONE or stored[cell].status != DONE):
                self.store.write(cell, record)
