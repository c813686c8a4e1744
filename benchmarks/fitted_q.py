"""Fitted Q evaluation against true discounted returns: six policies on each of three tasks.

PGO2_TEST_DATA must name a folder that holds d3rlpy/pendulum_random_v1.1.0.h5 and
d3rlpy/cartpole_v1.1.0.h5. The third log is of two simulated tanks. On each task one policy is
PGO² after 800 updates, and five are scripted. The truth is the mean of rollouts from the log's
own starts, with no time limit. The simulators are batched, and are checked against the real logs.
"""

import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from cells import Cells, command_line, markdown, train
from scipy.stats import spearmanr

from pgo2_lightning import load_policy
from pgo2_lightning.data.episodes import episode_starts
from pgo2_lightning.data.storage import open_log
from pgo2_lightning.evaluation.fitted_q import FittedQ
from pgo2_lightning.evaluation.rollouts import Act

GAMMA = 0.99
STEPS = 500  # the last step's reward then stands for the remaining 0.7% of the horizon
UPDATES = 800

Outcome = tuple[np.ndarray, np.ndarray, np.ndarray]  # next observations, rewards, terminated
Step = Callable[[np.ndarray, np.ndarray, np.random.Generator], Outcome]


def pendulum(states: np.ndarray, actions: np.ndarray, _: np.random.Generator) -> Outcome:
    """Gym's Pendulum-v0, which wrote the log. It clips the speed after it moves the angle."""
    angle, speed, torque = np.arctan2(states[:, 1], states[:, 0]), states[:, 2], actions[:, 0]
    rewards = -(angle**2 + 0.1 * speed**2 + 0.001 * torque**2)
    speed = speed + 0.05 * (15 * np.sin(angle) + 3 * torque)
    angle = angle + 0.05 * speed
    after = np.stack([np.cos(angle), np.sin(angle), speed.clip(-8, 8)], 1)
    return after, rewards, np.zeros(len(states), bool)


def cartpole(states: np.ndarray, actions: np.ndarray, _: np.random.Generator) -> Outcome:
    speed, angle, turn = states[:, 1:].T
    push = (20.0 * actions - 10 + 0.05 * turn**2 * np.sin(angle)) / 1.1
    inertia = 0.5 * (4 / 3 - 0.1 * np.cos(angle) ** 2 / 1.1)
    swing = (9.8 * np.sin(angle) - np.cos(angle) * push) / inertia
    rates = np.stack([speed, push - 0.05 * swing * np.cos(angle) / 1.1, turn, swing], 1)
    after = states + 0.02 * rates
    fallen = (np.abs(after[:, 0]) > 2.4) | (np.abs(after[:, 2]) > np.radians(12))
    return after, np.ones(len(states)), fallen


def tanks(levels: np.ndarray, valves: np.ndarray, noise: np.random.Generator) -> Outcome:
    """The upper tank drains into the lower. Both should stand at 500 mm, and water costs."""
    outflow = 3 * np.sqrt(levels)
    inflow = valves * [1.2, 0.6] + outflow[:, :1] * [0, 0.5]
    after = (levels + inflow - outflow + noise.normal(0, 5, levels.shape)).clip(0, 1000)
    rewards = -np.abs(after - 500).sum(1) - 0.1 * valves.sum(1)
    return after, rewards, np.zeros(len(levels), bool)


def write_tank_log(path: Path, seed: int) -> Path:
    """200 shifts of 100 steps. Each shift has its own set points, and unsteady hands."""
    noise = np.random.default_rng(seed)
    levels, aims = noise.uniform(200, 800, (2, 200, 2))
    steps = []
    for step in range(100):
        valves = (56 + 0.2 * (aims - levels) + noise.normal(0, 20, levels.shape)).clip(0, 100)
        after, rewards, ended = tanks(levels, valves, noise)
        steps.append((levels, valves, rewards, after, ended, np.full(200, step == 99)))
        levels = after
    keys = "observations", "actions", "rewards", "next_observations", "terminals", "timeouts"
    columns = (np.concatenate(np.stack(column, 1)) for column in zip(*steps, strict=True))
    arrays: dict[str, Any] = dict(zip(keys, columns, strict=True))
    np.savez(path, **arrays)
    return path


def swing_up(states: np.ndarray, torque: float) -> np.ndarray:
    angle, speed = np.arctan2(states[:, 1], states[:, 0]), states[:, 2]
    energy = speed**2 / 2 + 15 * (states[:, 0] - 1)
    wanted = np.where(states[:, 0] > 0.85, -12 * angle - 2.5 * speed, -0.5 * energy * speed)
    return wanted.clip(-torque, torque)[:, None]


def push_if(*gains: float) -> Act:
    return lambda states: (states @ np.array(gains) > 0).astype(np.int64)


def hold(level: float, gain: float) -> Act:
    return lambda levels: (56 + gain * (level - levels)).clip(0, 100)


SCRIPTED: dict[str, dict[str, Act]] = {
    "Pendulum": {
        "swing up, torque 1.4": partial(swing_up, torque=1.4),
        "swing up, torque 0.6": partial(swing_up, torque=0.6),
        "no torque": lambda states: np.zeros((len(states), 1)),
        "constant torque -1.5": lambda states: np.full((len(states), 1), -1.5),
        "brake": lambda states: (-0.8 * states[:, 2:]).clip(-2, 2),
    },
    "CartPole": {
        "full feedback": push_if(0.2, 0.5, 8, 1.5),
        "wrong sign on the cart": push_if(-2, -1.2, 2, 1),
        "angle, late": push_if(0, 0, 1, -0.02),
        "cart's position alone": push_if(-1, 0, 0, 0),
        "always left": push_if(0, 0, 0, 0),
    },
    "Two tanks": {
        "hold 500, gain 0.6": hold(500, 0.6),
        "fixed valves": hold(500, 0),
        "hold 440, gain 0.3": hold(440, 0.3),
        "hold 620, gain 0.3": hold(620, 0.3),
        "hold 250, gain 0.5": hold(250, 0.5),
    },
}
SYSTEMS: dict[str, tuple[Step, str | None, list[str]]] = {
    "Pendulum": (
        pendulum,
        "pendulum_random_v1.1.0.h5",
        ["task.action_low=[-2]", "task.action_high=[2]"],
    ),
    "CartPole": (cartpole, "cartpole_v1.1.0.h5", ["task.action_count=2"]),
    "Two tanks": (tanks, None, ["task.action_low=[0,0]", "task.action_high=[100,100]"]),
}


def true_value(step: Step, act: Act, starts: np.ndarray, seed: int) -> float:
    noise, states, total = np.random.default_rng([seed, 1]), starts.astype(np.float64), 0.0
    for time_step in range(STEPS):
        states, rewards, ended = step(states, act(states), noise)
        total += GAMMA**time_step * rewards.sum()
        states, rewards = states[~ended], rewards[~ended]
        if not len(states):
            break
    return float(total + GAMMA**STEPS / (1 - GAMMA) * rewards.sum()) / len(starts)


def measure(work: Path, task: str, seed: int) -> list[dict[str, Any]]:
    step, file, space = SYSTEMS[task]
    if file is None:
        path = write_tank_log(work / f"tanks-{seed}.npz", seed)
    else:
        path = Path(os.environ["PGO2_TEST_DATA"]) / "d3rlpy" / file
    run = work / f"{step.__name__}-{seed}"
    settings = f"seed={seed}", f"offline.steps={UPDATES}", f"algo.gamma={GAMMA}"
    train(run, "task=custom", f"data.path={path}", *space, *settings, "dynamics.policy_steps=0")
    log, trained = open_log(run / "log.npz"), load_policy(run)
    if file is not None:
        after, rewards, _ = step(log.observations, log.actions, np.random.default_rng())
        going_on = ~log.terminated
        np.testing.assert_allclose(after[going_on], log.next_observations[going_on], atol=1e-4)
        np.testing.assert_allclose(rewards, log.rewards, atol=1e-4)

    evaluation, rows = FittedQ(log, trained.units.space, GAMMA, seed), []
    for name, act in {"PGO²": trained.act, **SCRIPTED[task]}.items():
        began = time.process_time()
        fitted = evaluation.of_policy(act)
        row = {
            "policy": name,
            "cpu_seconds": round(time.process_time() - began, 1),
            "true": round(true_value(step, act, log.observations[episode_starts(log)], seed), 2),
            **{key: round(getattr(fitted.estimate, key), 2) for key in ("value", "low", "high")},
            "outside_support": round(fitted.outside_support, 3),
        }
        rows.append(row)
    return rows


def summarise(policies: pd.DataFrame) -> list[str]:
    true, value, low, high = policies[["true", "value", "low", "high"]].to_numpy().T
    errors = np.abs(value - true) / np.ptp(true)
    return [
        f"{spearmanr(true, value).statistic:.2f}",
        f"{errors.mean():.1%}",
        f"{errors.max():.1%}",
        f"{((low <= true) & (true <= high)).sum()} of {len(true)}",
    ]


def main() -> None:
    arguments = command_line(__doc__, seeds=[0])
    cells = Cells("fitted_q", arguments)
    table = [
        [task, seed, *summarise(cells.fill(task, seed, partial(measure, cells.work, task, seed)))]
        for task in SYSTEMS
        for seed in arguments.seeds
    ]
    header = ["Rank correlation", "Mean error", "Largest error", "Intervals that hold"]
    print(markdown(["Task", "Seed", *header], table))


if __name__ == "__main__":
    main()
