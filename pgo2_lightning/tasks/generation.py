"""Generating logs and measuring references, which are kept on disk so that each is made once."""

import hashlib
import json
import os
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from filelock import FileLock
from tqdm import tqdm

from pgo2_lightning.files import replacing
from pgo2_lightning.tasks.task import Controller, Reference, Start, Task

Arrays = dict[str, np.ndarray]


def cached(name: str, recipe: Mapping[str, Any], make: Callable[[], Arrays]) -> Arrays:
    """What `make` returns. `recipe` holds every setting that it depends on, and names the file."""
    digest = hashlib.sha256(json.dumps(recipe, sort_keys=True).encode()).hexdigest()[:12]
    folder = Path(os.environ.get("PGO2_CACHE") or "~/.cache/pgo2-lightning").expanduser()
    path = folder / f"{name}-{digest}.npz"
    path.parent.mkdir(parents=True, exist_ok=True)
    # The other ranks, and a benchmark's other workers, wait for the first to finish.
    with FileLock(path.with_suffix(".lock")):
        absent_or_damaged = FileNotFoundError, ValueError, EOFError, zipfile.BadZipFile
        with suppress(*absent_or_damaged), path.open("rb") as file, np.load(file) as archive:
            return dict(archive)
        arrays = make()
        with replacing(path) as draft, draft.open("wb") as output:
            np.savez_compressed(output, allow_pickle=False, **arrays)
        return arrays


def record(
    env: gym.Env,
    controller: Controller,
    episodes: Iterator[tuple[Start, np.random.Generator]],
    rows: int,
    title: str,
    **extras: Callable[[], np.ndarray],
) -> Arrays:
    """The arrays of `Transitions`, and what each of `extras` gives before each step."""
    log: Arrays = {}
    ended = True
    for row in tqdm(range(rows), title, unit="step", unit_scale=True, disable=None):
        if ended:
            start, rng = next(episodes)
            observation, _ = env.reset(seed=start.seed, options=start.options)
        step: dict[str, Any] = {name: read() for name, read in extras.items()}
        step |= {"observations": observation, "actions": controller(env, observation, rng)}
        observation, reward, terminated, truncated, _ = env.step(step["actions"])
        ended = terminated or truncated or row == rows - 1
        step |= {"rewards": np.float32(reward), "next_observations": observation}
        step |= {"terminated": terminated, "truncated": ended and not terminated}
        log = log or {name: np.repeat([value], rows, axis=0) for name, value in step.items()}
        for name, value in step.items():
            log[name][row] = value
    return log


def measured_reference(
    task: Task, recipe: Mapping[str, Any], starts: list[Start], uniform: Controller, episodes: int
) -> Reference:
    """From each start: so many episodes of `uniform`, and one of the task's expert."""
    env: Any = task.make_env()

    def play(start: Start, controller: Controller, rng: np.random.Generator) -> float:
        (observation, _), total, ends = env.reset(options=start.options), 0.0, [False]
        while not any(ends):
            observation, reward, *ends, _ = env.step(controller(env, observation, rng))
            total += reward
        return total

    def measure(start: Start) -> tuple[float, float]:
        rng = np.random.default_rng([start.seed, 2])
        random = sum(play(start, uniform, rng) for _ in range(episodes)) / episodes
        return random, play(start, task.controllers()["expert"], rng)

    key = {**recipe, "starts": repr([env.start, *starts])}
    found = cached("reference", key, lambda: {"means": np.mean([*map(measure, starts)], axis=0)})
    return Reference(*found["means"].tolist())
