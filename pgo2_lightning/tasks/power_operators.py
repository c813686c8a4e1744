"""Ways to run the grid that need no training."""

from typing import Any

import numpy as np

from pgo2_lightning.tasks.power_env import (
    HIGHEST,
    LOWEST,
    SETPOINTS,
    STRIDE,
    bands,
    excess,
    readings,
)
from pgo2_lightning.tasks.power_network import PLANTS
from pgo2_lightning.tasks.task import Controller

RANDOM_SHARE = 0.3
NOISE = 0.3  # standard deviation, in strides
_PROBE = 0.1  # in strides
_ROUNDS = 30


def expert(env: Any, observation: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The best move for this hour's loads, on the true grid made linear about its state."""
    env = env.unwrapped
    probes = STRIDE * _PROBE * np.eye(len(PLANTS) + 1, len(PLANTS), k=-1)
    flows = env.network.solve_nearby(env.loads, env.setpoints + probes)
    if None in flows:
        return all_to_nominal(env, observation, rng)
    values = np.array([readings(flow) for flow in flows])
    room = (np.array([[LOWEST], [HIGHEST]]) - env.setpoints) / STRIDE
    slopes = (values[1:] - values[0]).T / _PROBE
    move = _gauss_newton(values[0], slopes, bands(env.network), *room.clip(-1, 1))
    return move.astype(np.float32)


def _gauss_newton(
    values: np.ndarray, slopes: np.ndarray, limits: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """The move between `low` and `high` with the least ‖excess(values + slopes @ move)‖."""
    move, residual = np.zeros(len(low)), excess(values, limits)
    for _ in range(_ROUNDS):
        gradient = residual @ slopes
        free = ~np.where(gradient > 0, move <= low + 1e-6, move >= high - 1e-6)
        if np.abs(gradient[free]).max(initial=0) < 1e-8:
            break
        jacobian = slopes[residual != 0][:, free]
        step = np.zeros(len(move))
        step[free] = np.linalg.solve(jacobian.T @ jacobian, gradient[free])
        # A full step may cross a bound or a reactive limit, so shorter ones compete with it.
        trials = (move - 0.5 ** np.arange(16)[:, None] * step).clip(low, high)
        residuals = excess(values + trials @ slopes.T, limits)
        best = np.square(residuals).sum(axis=1).argmin()
        move, residual = trials[best], residuals[best]
    return move


def uniform(env: Any, observation: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return rng.uniform(-1, 1, len(PLANTS)).astype(np.float32)


def behaviour(env: Any, observation: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if rng.random() < RANDOM_SHARE:
        return uniform(env, observation, rng)
    noisy = expert(env, observation, rng) + rng.normal(0, NOISE, len(PLANTS))
    return noisy.clip(-1, 1).astype(np.float32)


def all_to_nominal(env: Any, observation: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Head for 1.04 pu, the setpoint of every unit in the published case."""
    return ((1.04 - observation[SETPOINTS]) / STRIDE).clip(-1, 1)


OPERATORS: dict[str, Controller] = {
    "expert": expert,
    "behaviour": behaviour,
    "all_to_1.04": all_to_nominal,
    "do_nothing": lambda env, observation, rng: np.zeros(len(PLANTS), np.float32),
}
