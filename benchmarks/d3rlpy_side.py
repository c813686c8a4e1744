"""d3rlpy's half of a comparison. It runs in d3rlpy's own environment, and prints one JSON line.

Its arguments are a log saved by `d3rlpy_scores.py`, and the settings as JSON.
"""

import json
import sys
from typing import Any

import d3rlpy
import gymnasium as gym
import numpy as np
import torch
from d3rlpy import algos, preprocessing


def replay_buffer(log: Any, discrete: bool) -> Any:
    """d3rlpy takes a next state from the next row, so a cut-off episode gets one row more."""
    log, episodes, first = dict(log), [], 0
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


def make(name: str, width: int, lr: float, settings: dict[str, Any]) -> Any:
    kind = getattr(algos, f"{name}Config")
    encoder = d3rlpy.models.VectorEncoderFactory([width, width])
    shared = {key: encoder for key in kind.__dataclass_fields__ if key.endswith("encoder_factory")}
    shared |= {key: lr for key in kind.__dataclass_fields__ if key.endswith("learning_rate")}
    return kind(**shared | settings).create()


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


def main() -> None:
    log, given = np.load(sys.argv[1]), json.loads(sys.argv[2])
    torch.set_num_threads(1)
    d3rlpy.seed(given["seed"])
    space, scale = gym.make(given["env_id"]).action_space, given["reward_scale"]
    scalers = {"observation_scaler": preprocessing.StandardObservationScaler(eps=0)}
    scalers["reward_scaler"] = preprocessing.MultiplyRewardScaler(scale)
    if isinstance(space, gym.spaces.Box):
        scalers["action_scaler"] = preprocessing.MinMaxActionScaler(space.low, space.high)
    algo = make(given["name"], given["width"], given["lr"], scalers | given["settings"])
    buffer = replay_buffer(log, isinstance(space, gym.spaces.Discrete))
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    algo.fit(buffer, given["steps"], given["steps"], **quiet)
    print(json.dumps({"return": round(mean_return(algo, given["env_id"]), 1)}))


if __name__ == "__main__":
    main()
