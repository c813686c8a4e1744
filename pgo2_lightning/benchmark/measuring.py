"""What a worker does: one job, from its config to its record."""

import math
import multiprocessing
import os
import platform
import re
import threading
import time
import traceback
from contextlib import closing, suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pgo2_lightning.benchmark.fingerprints import Fingerprints
from pgo2_lightning.benchmark.inheriting import inherit
from pgo2_lightning.benchmark.jobs import Job
from pgo2_lightning.benchmark.records import DONE, FAILED, UNSUITED, Measures, Record
from pgo2_lightning.benchmark.visits import count_visits
from pgo2_lightning.callbacks.safe_stop import Stopped
from pgo2_lightning.errors import Unsuited, UserError
from pgo2_lightning.evaluation.rollouts import chosen_starts
from pgo2_lightning.files import replacing
from pgo2_lightning.runs.config import Config
from pgo2_lightning.runs.folder import RunFolder
from pgo2_lightning.runs.inputs import make_task
from pgo2_lightning.runs.launch import device_of
from pgo2_lightning.runs.training import train
from pgo2_lightning.runs.trusting import named_in
from pgo2_lightning.seeding import derive_seed
from pgo2_lightning.tasks.task import Controller, Start, Task
from pgo2_lightning.trust import vouch

_SECONDS_BETWEEN_READINGS = 10
_LONGEST_REASON = 400
_FOLDERS = re.compile(r"(?<![\w./)\]-])~?/(?:[^\s/'\"]+/)+")  # of an absolute path


def carry_out(job: Job) -> Record:
    folder = RunFolder(job.folder)
    clock = _Clock(job.log.with_suffix(".cpu"), resumed=not folder.is_unused())
    threading.Thread(target=_follow_parent, args=(clock,), daemon=True).start()
    try:
        if Fingerprints().of(job.config) != job.fingerprint:
            raise UserError("Its data or its classes changed after the benchmark began.")
        vouch(named_in(job.config).values())  # it comes from the user's grid, and from no run
        record = _train(job, folder) if job.trains else _controllers(job.config)
        return replace(record, cpu_seconds=clock.save(), platform=_platform(job.config))
    except Stopped as stop:
        clock.save()
        raise SystemExit(128 + stop.signal_number) from None
    except Exception as error:
        traceback.print_exc()
        text = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        reason = " ".join(_FOLDERS.sub("", text).split())[:_LONGEST_REASON]
        return Record(UNSUITED if isinstance(error, Unsuited) else FAILED, reason=reason)


class _Clock:
    """This process's CPU time, plus that of those that worked on the job before it."""

    def __init__(self, path: Path, resumed: bool) -> None:
        self.path, self.earlier, self.lock = path, 0.0, threading.Lock()
        with suppress(OSError, ValueError):
            self.earlier = float(path.read_text()) if resumed else 0.0

    def save(self) -> float:
        seconds = round(self.earlier + time.process_time(), 1)
        with self.lock, suppress(OSError), replacing(self.path) as draft:
            draft.write_text(str(seconds))
        return seconds


def _follow_parent(clock: _Clock) -> None:
    """A worker that outlived a killed benchmark would keep its run locked."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    while parent.is_alive():
        parent.join(_SECONDS_BETWEEN_READINGS)
        clock.save()
    os._exit(1)


def _train(job: Job, folder: RunFolder) -> Record:
    config = job.config
    if config.offline.from_run is not None and folder.is_unused():
        inherit(job)
    run = replace(config.run, dir=str(folder.path))
    results = train(replace(config, run=run, resume=not folder.is_unused()))
    phase = results["online" if config.online.queries else "offline"]
    curve = [
        {"step": point["step"], "starts": _rounded(point["starts"])}
        for point in phase.get("curve", [])
        if point["step"] < phase["steps"]
    ]
    mapped = config.task.name == "gridworld" and not config.online.control
    return Record(
        DONE,
        reason=phase.get("reason", ""),
        starts=_rounded(phase["starts"]),
        updates=phase["steps"],
        queries=phase.get("queries", 0),
        accepted=phase.get("accepted"),
        curve=curve,
        visits=count_visits(config, folder) if mapped else None,
    )


def _rounded(measures: Measures) -> Measures:
    if not measures:
        raise UserError("The task has no starts to evaluate from, so there is nothing to compare.")
    kept: Measures = {}
    for name, metrics in measures.items():
        total, score = metrics["return"], metrics["score"]
        if not math.isfinite(total + (score or 0)):
            raise UserError(f"From the {name} starts the return is {total}, and the score {score}.")
        kept[name] = {"return": float(f"{total:.7g}"), "score": score and round(float(score), 3)}
    return kept


def _controllers(config: Config) -> Record:
    task, evaluation = make_task(config), config.evaluation
    if config.data.path is None:
        task.make_log()  # into the cache, so that no method's time includes making it
    sets = chosen_starts(task, evaluation.max_starts)
    references = {name: task.reference(starts) for name, starts in sets.items()}
    found = {}
    for label, controller in task.controllers().items():
        measures: dict[str, Any] = {}
        for name, starts in sets.items():
            rng = np.random.default_rng(derive_seed(config.seed, f"{label} from {name}"))
            total = _mean_return(task, controller, starts, evaluation.max_steps, rng)
            reference = references[name]
            measures[name] = {"return": total, "score": reference and reference.score(total)}
        found[label] = _rounded(measures)
    return Record(DONE, controllers=found)


def _mean_return(
    task: Task, act: Controller, starts: list[Start], max_steps: int, rng: np.random.Generator
) -> float:
    total = 0.0
    with closing(task.make_env()) as env:
        for start in starts:
            observation, _ = env.reset(seed=start.seed, options=start.options)
            for _step in range(max_steps):
                observation, reward, terminated, truncated, _ = env.step(act(env, observation, rng))
                total += float(reward)
                if terminated or truncated:
                    break
    return total / len(starts)


def _platform(config: Config) -> str:
    device = device_of(config.trainer)
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    return f"{platform.machine()} {name}, torch {version('torch')}"
