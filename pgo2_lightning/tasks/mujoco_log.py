"""Recording a controller in MuJoCo."""

from collections.abc import Callable

import numpy as np
from tqdm import tqdm

from pgo2_lightning.tasks.cache import Arrays
from pgo2_lightning.tasks.mujoco_env import MujocoEnv
from pgo2_lightning.tasks.task import Controller, Start


def record(
    env: MujocoEnv,
    controller: Controller,
    draw_start: Callable[[np.random.Generator], Start],
    rows: int,
    rng: np.random.Generator,
    title: str,
) -> Arrays:
    """The arrays of `Transitions`, and `states`: qpos and qvel before each step."""
    log: Arrays = {}
    ended = True
    for row in tqdm(range(rows), title, unit="step", unit_scale=True, disable=None):
        if ended:
            start = draw_start(rng)
            observation, _ = env.reset(seed=start.seed, options=start.options)
        state = np.concatenate([env.data.qpos, env.data.qvel])
        action = controller(env, observation, rng)
        after, reward, terminated, truncated, _ = env.step(action)
        ended = terminated or truncated or row == rows - 1
        step = {
            "states": state,
            "observations": observation,
            "actions": action,
            "rewards": np.float32(reward),
            "next_observations": after,
            "terminated": terminated,
            "truncated": ended and not terminated,
        }
        log = log or {name: np.repeat([value], rows, axis=0) for name, value in step.items()}
        for name, value in step.items():
            log[name][row] = value
        observation = after
    return log
