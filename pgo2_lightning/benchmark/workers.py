"""Each job in a process of its own, so that a crash or a leak ends with it."""

import multiprocessing
import os
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from typing import Any

from pgo2_lightning.benchmark.jobs import Job
from pgo2_lightning.benchmark.records import FAILED, Record
from pgo2_lightning.benchmark.schedule import Listener, Schedule
from pgo2_lightning.errors import UserError
from pgo2_lightning.runs.config import TrainerConfig

Lane = dict[str, str]  # one worker's environment variables

_SECONDS_TO_SAVE = 60


def lanes(trainers: Sequence[TrainerConfig], workers: int | None) -> list[Lane]:
    """One for each core, or for each GPU. More workers than GPUs share them in turn."""
    accelerators, gpus = {trainer.accelerator for trainer in trainers}, []
    if accelerators - {"cpu"}:
        import torch

        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        count = torch.cuda.device_count()
        gpus = visible.split(",")[:count] if visible else [str(index) for index in range(count)]
    if gpus:
        return [{"CUDA_VISIBLE_DEVICES": gpus[i % len(gpus)]} for i in range(workers or len(gpus))]
    if accelerators - {"cpu", "auto"}:
        raise UserError("trainer.accelerator asks for a GPU, but torch finds none.")
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return [{}] * (workers or max(1, cores // max(trainer.threads for trainer in trainers)))


def work_through(schedule: Schedule, free: list[Lane], listener: Listener) -> None:
    """However this ends, the workers have saved and gone."""
    waiting, free = deque(schedule.begin()), list(free)
    running: list[_Worker] = []
    try:
        while waiting or running:
            while waiting and free:
                running.append(_Worker(waiting.popleft(), free.pop()))
            ready = wait([handle for worker in running for handle in worker.handles])
            for worker in [w for w in running if set(w.handles) & set(ready)]:
                record = worker.outcome()
                running.remove(worker)
                free.append(worker.lane)
                # At the front, so that a benchmark that is stopped leaves whole runs.
                waiting.extendleft(reversed(schedule.finish(worker.job, record)))
                listener(worker.job, record)
    finally:
        _stop([worker.process for worker in running])


class _Worker:
    def __init__(self, job: Job, lane: Lane) -> None:
        self.job, self.lane = job, lane
        job.log.parent.mkdir(parents=True, exist_ok=True)
        context = _context()
        self.answer, sender = context.Pipe(duplex=False)
        with _server_environment(), sender:
            arguments = replace(job, dependents=[]), os.environ | lane, sender
            self.process = context.Process(target=_serve, args=arguments)
            self.process.start()
        self.handles: tuple[Any, ...] = self.answer, self.process.sentinel

    def outcome(self) -> Record:
        record = None
        with suppress(EOFError), self.answer:
            record = self.answer.recv() if self.answer.poll() else None
        self.process.join(_SECONDS_TO_SAVE)
        _stop([self.process])
        if record is None:
            status = self.process.exitcode or 0
            how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
            hint = ", perhaps for want of memory" if status == -9 else ""
            record = Record(FAILED, reason=f"Its process {how}{hint}.")
        log = "/".join(self.job.log.parts[-3:])
        return replace(record, log=log) if record.status == FAILED else record


def _context() -> Any:
    """Workers are forked from a server that has done the slow imports once. Windows cannot fork."""
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pgo2_lightning.benchmark.measuring", "torch._dynamo"])
    return context


def _serve(job: Job, environment: dict[str, str], answer: Connection) -> None:
    os.environ.update(environment)
    with job.log.open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    from pgo2_lightning.benchmark.measuring import carry_out

    answer.send(carry_out(job))


def _stop(processes: list[Any]) -> None:
    try:
        for process in processes:
            process.terminate()  # a run takes this as a request to save and stop
        for process in processes:
            process.join(_SECONDS_TO_SAVE)
    finally:
        for process in processes:
            process.kill()
            process.join()


@contextmanager
def _server_environment() -> Iterator[None]:
    """NumPy sizes its thread pool on import, and the server must import what this process does."""
    wanted = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "PYTHONSAFEPATH"), "1")
    wanted["PYTHONPATH"] = os.pathsep.join(sys.path)
    before = {name: os.environ[name] for name in wanted if name in os.environ}
    os.environ.update(wanted)
    try:
        yield
    finally:
        for name in wanted:
            del os.environ[name]
        os.environ.update(before)
