"""d3rlpy's half of each comparison. It runs in d3rlpy's own environment, for `d3rlpy_client.py`.

It reads one request a line, as JSON, and answers each with one line.
"""

import json
import os
import sys
import time
from functools import cache
from typing import Any

import d3rlpy
import gymnasium as gym
import numpy as np
import torch
from d3rlpy import algos, preprocessing


@cache
def replay_buffer(path: str) -> Any:
    """d3rlpy takes a next state from the next row, so a cut-off episode gets one row more."""
    log, episodes, first = dict(np.load(path)), [], 0
    discrete = log["actions"].ndim == 1
    for last in np.flatnonzero(log["terminated"] | log["truncated"]).tolist():
        rows, ended = np.arange(first, last + 1), bool(log["terminated"][last])
        observations = log["observations"][rows]
        if not ended:
            observations = np.vstack([observations, log["next_observations"][last]])
            rows = np.append(rows, last)
        actions, rewards = log["actions"][rows].reshape(len(rows), -1), log["rewards"][rows, None]
        episodes.append(d3rlpy.dataset.Episode(observations, actions, rewards, ended))
        first = last + 1
    space = d3rlpy.ActionSpace.DISCRETE if discrete else d3rlpy.ActionSpace.CONTINUOUS
    return d3rlpy.dataset.ReplayBuffer(
        d3rlpy.dataset.InfiniteBuffer(), episodes=episodes, action_space=space
    )


def make(given: dict[str, Any]) -> Any:
    name, width, lr = given["name"], given["width"], given["lr"]
    kind = getattr(algos, f"{name}Config")
    encoder = d3rlpy.models.VectorEncoderFactory([width, width])
    shared = {key: encoder for key in kind.__dataclass_fields__ if key.endswith("encoder_factory")}
    shared |= {key: lr for key in kind.__dataclass_fields__ if key.endswith("learning_rate")}
    return kind(**shared | given["settings"]).create(given.get("device", "cpu:0"))


def mean_return(algo: Any, env_id: str) -> float:
    envs = [gym.make(env_id) for _ in range(50)]
    running = {env: env.reset(seed=1000 + place)[0] for place, env in enumerate(envs)}
    total = 0.0
    while running:
        actions = algo.predict(np.stack([*running.values()]))
        for env, action in zip(list(running), actions, strict=True):
            running[env], reward, terminated, truncated, _ = env.step(action)
            total += float(reward)
            if terminated or truncated:
                del running[env]
    return total / len(envs)


def fit(algo: Any, buffer: Any, steps: int) -> None:
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    algo.fit(buffer, steps, steps, **quiet)


def scaled(given: dict[str, Any]) -> Any:
    """With states, actions and rewards scaled as ours are."""
    space = gym.make(given["env_id"]).action_space
    scalers = {"observation_scaler": preprocessing.StandardObservationScaler(eps=0)}
    scalers["reward_scaler"] = preprocessing.MultiplyRewardScaler(given["reward_scale"])
    if isinstance(space, gym.spaces.Box):
        scalers["action_scaler"] = preprocessing.MinMaxActionScaler(space.low, space.high)
    return make(given | {"settings": scalers | given["settings"]})


def score(given: dict[str, Any]) -> dict[str, Any]:
    algo = scaled(given)
    fit(algo, replay_buffer(given["log"]), given["steps"])
    return {"return": round(mean_return(algo, given["env_id"]), 1)}


def rate(given: dict[str, Any]) -> dict[str, Any]:
    algo, buffer = make(given), replay_buffer(given["log"])
    fit(algo, buffer, 4)
    start = time.perf_counter()
    fit(algo, buffer, given["steps"])  # it reads each loss, and so waits for a GPU
    return {"rate": given["steps"] / (time.perf_counter() - start)}


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # d3rlpy logs to the standard output
    torch.set_num_threads(1)
    for given in map(json.loads, sys.stdin):
        d3rlpy.seed(given["seed"])
        work = {"score": score, "rate": rate}[given["work"]]
        print(json.dumps(work(given)), file=answers, flush=True)


if __name__ == "__main__":
    main()
