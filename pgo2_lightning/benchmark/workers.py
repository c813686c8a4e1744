"""Each job in a process of its own, so that a crash or a leak ends with it.

A pool of threads watches the processes. A `ProcessPoolExecutor` would lose every job to one crash,
and cannot ask a worker to save and stop.
"""

import multiprocessing
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from multiprocessing import connection
from queue import SimpleQueue
from typing import Any

from pgo2_lightning.benchmark.jobs import Job
from pgo2_lightning.benchmark.records import FAILED, Record
from pgo2_lightning.benchmark.schedule import Batch, Listener
from pgo2_lightning.errors import UserError
from pgo2_lightning.runs.config import TrainerConfig

Lane = dict[str, str]  # one worker's environment variables

_SECONDS_TO_SAVE = 60
_REAPING = threading.Lock()  # starting a process reads the others' exit codes, which come only once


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


def work_through(batches: list[Batch], lanes: list[Lane], listener: Listener) -> None:
    """However this ends, the workers have saved and gone."""
    free, stop = SimpleQueue[Lane](), threading.Event()
    for lane in lanes:
        free.put(lane)

    def work(batch: Batch) -> None:
        lane = free.get()
        try:
            batch.work(lambda job: _measure(job, lane, stop), listener)
        finally:
            free.put(lane)

    with _server_environment(), ThreadPoolExecutor(len(lanes)) as pool:
        try:
            waiting = {pool.submit(work, batch) for batch in batches}
            while waiting:  # on Windows, Ctrl-C cannot break an endless wait
                ended, waiting = wait(waiting, 1, FIRST_EXCEPTION)
                for future in ended:
                    future.result()
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)


def _measure(job: Job, lane: Lane, stop: threading.Event) -> Record:
    job.log.parent.mkdir(parents=True, exist_ok=True)
    context, record = _context(), None
    answer, sender = context.Pipe(duplex=False)
    arguments = replace(job, dependents=[]), os.environ | lane, sender
    process = context.Process(target=_serve, args=arguments)
    with _REAPING, sender:
        process.start()
    while not stop.is_set() and not connection.wait([answer, process.sentinel], 0.2):
        pass
    with suppress(EOFError), answer:
        record = answer.recv() if answer.poll() else None
    if stop.is_set():
        process.terminate()  # a run takes this as a request to save and stop
    if not connection.wait([process.sentinel], _SECONDS_TO_SAVE):
        process.kill()
    with _REAPING:
        process.join()
    if record is None and stop.is_set():
        raise CancelledError
    if record is None:
        status = process.exitcode
        how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
        hint = ", perhaps for want of memory" if status == -9 else ""
        record = Record(FAILED, reason=f"Its process {how}{hint}.")
    return replace(record, log="/".join(job.log.parts[-3:])) if record.status == FAILED else record


def _context() -> Any:
    """Workers are forked from a server that has done the slow imports once. Windows cannot fork."""
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pgo2_lightning.benchmark.measuring", "torch._dynamo"])
    return context


def _serve(job: Job, environment: dict[str, str], answer: connection.Connection) -> None:
    os.environ.update(environment)
    with job.log.open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    from pgo2_lightning.benchmark.measuring import carry_out

    answer.send(carry_out(job))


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
