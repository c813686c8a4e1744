"""Logs of other people's systems, and what has changed since. Nothing here sets how to learn."""

import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
from cells import pgo2
from plant_envs import Springs, rewired, safety_cheetah

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import heated_tank

_PUBLIC = {
    "pendulum": ("d3rlpy/pendulum_random_v1.1.0.h5", "task.action_low=-2", "task.action_high=2"),
    "cartpole": ("d3rlpy/cartpole_v1.1.0.h5", "task.action_count=2"),
    "springs": ("neorl2/dmsd.npz", "task.action_low=[-1,-1]", "task.action_high=[1,1]"),
    "cheetah": (
        "neorl2/safety_half_cheetah.npz",
        "task.action_low=[-1,-1,-1,-1,-1,-1]",
        "task.action_high=[1,1,1,1,1,1]",
    ),
}
_COLLECTED = {
    "acrobot": ("Acrobot-v1", "task.action_count=3"),
    "pole": ("InvertedPendulum-v5", "task.action_low=-3", "task.action_high=3"),
    "reacher": ("Reacher-v5", "task.action_low=[-1,-1]", "task.action_high=[1,1]"),
}


class Case(NamedTuple):
    log: str
    plant: Callable[[], gym.Env]
    changed: bool
    target: float | None = None  # of the mean return, at the largest budget
    span: float | None = None  # from the log's controller to the true model's
    asks: bool = True


CASES = {
    "pendulum-reversed": Case(
        "pendulum", partial(rewired, "Pendulum-v1", lambda torque: -torque), True, -200, 1069
    ),
    "cartpole-swapped": Case(
        "cartpole", partial(rewired, "CartPole-v1", lambda push: 1 - push), True, 475, 437
    ),
    "springs": Case("springs", Springs, False, 800, 339),
    "springs-light": Case("springs", partial(Springs, mass=10), True, 820, 364),
    "springs-stiff": Case("springs", partial(Springs, stiffness=6), True, 800, 342),
    "springs-pushed": Case("springs", partial(Springs, offset=10), True, 785, 328),
    "tank": Case("tank", heated_tank.HeatedTank, False, -185, 225),
    "tank-fouled": Case("tank", partial(heated_tank.HeatedTank, gain=0.75), True, -230, 357),
    "tank-hotter": Case("tank", partial(heated_tank.HeatedTank, setpoint=80), False, -300, 319),
    "cheetah": Case("cheetah", safety_cheetah, False, 1782, asks=False),
}
OTHERS = {
    "pendulum": Case("pendulum", partial(gym.make, "Pendulum-v1"), False, -250, asks=False),
    # The method was not developed on these.
    "acrobot-rotated": Case(
        "acrobot", partial(rewired, "Acrobot-v1", lambda torque: (torque + 1) % 3), True
    ),
    "pole-reversed": Case(
        "pole", partial(rewired, "InvertedPendulum-v5", lambda force: -0.7 * force), True
    ),
    "reacher-crossed": Case(
        "reacher", partial(rewired, "Reacher-v5", lambda torques: torques[::-1]), True
    ),
}


def log_settings(log: str, seed: int, work: Path) -> tuple[str, ...]:
    """All that training is told: where the log is, its columns, and the actions' bounds."""
    if log in _PUBLIC:
        name, *actions = _PUBLIC[log]
        return "task=custom", f"data.path={Path(os.environ['PGO2_TEST_DATA'], name)}", *actions
    if log == "tank":
        heated_tank.write_log(path := work / f"tank-{seed}.csv", seed)
        return f"data.path={path}", *heated_tank.SETTINGS
    name, *actions = _COLLECTED[log]
    if not (path := work / f"{log}-{seed}.hdf5").exists():
        pgo2("collect", name, "--steps", 50_000, "--seed", seed, "--out", path)
    return "task=custom", f"data.path={path}", *actions
