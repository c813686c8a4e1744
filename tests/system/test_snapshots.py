"""A restored environment goes on exactly as the original does, or says that it cannot."""

import csv
import enum
import json
import logging
import random
import threading
from collections import defaultdict, deque, namedtuple
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch

from pgo2_lightning.tasks.snapshots import restore_snapshot, take_snapshot

Point = namedtuple("Point", "x")
Mode = enum.Enum("Mode", "IDLE BUSY")


@dataclass(frozen=True)
class Level:
    height: float = 0.0


EMPTY = Level()


@dataclass(slots=True)
class Job:
    size: float


class Drift:
    def __init__(self, rng):
        self.rng, self.value = rng, 0.0

    def __call__(self):
        self.value += self.rng.normal()
        return self.value


class Holder(gym.Env):
    """Holds whatever `build` makes. `advance` returns what to hold next, and a number."""

    def __init__(self, build, advance):
        self.build, self.advance = build, advance

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.held = self.build(self)

    def step(self, action):
        self.held, number = self.advance(self.held, self.np_random.random())
        return float(number)


def viewed(env):
    state = np.zeros((2, 3))
    return state, state[:, 1]


def through_view(held, x):
    held[1][:] += x
    return held, held[0].sum()


def counted(held, x):
    held[int(3 * x)] += 1
    return held, held[0]


def logged(held, x):
    _, writer, logger, lock, _ = held
    with lock:
        writer.writerow([x])
        logger.debug("%s", x)
    return held, x


def surrogate(env):
    torch.manual_seed(0)
    return torch.nn.Linear(1, 1).requires_grad_(False)


HOLDINGS = {
    "RandomState": (lambda env: np.random.RandomState(1), lambda h, x: (h, h.randn())),
    "Random": (lambda env: random.Random(1), lambda h, x: (h, h.gauss())),
    "SFC64": (lambda env: np.random.Generator(np.random.SFC64(1)), lambda h, x: (h, h.random())),
    "helper that shares the generator": (lambda env: Drift(env.np_random), lambda h, x: (h, h())),
    "bound method": (lambda env: env.np_random.normal, lambda h, x: (h, h())),
    "space": (lambda env: gym.spaces.Box(0, 1, (), seed=1), lambda h, x: (h, h.sample())),
    "growing list of objects": (
        lambda env: [],
        lambda h, x: ([*h, Job(x)], sum(job.size for job in h)),
    ),
    "frozen dataclass": (
        lambda env: EMPTY,
        lambda h, x: (replace(h, height=h.height + x), h.height),
    ),
    "namedtuple": (lambda env: Point(0), lambda h, x: (Point(h.x + x), h.x)),
    "enum": (lambda env: Mode.IDLE, lambda h, x: (Mode.BUSY, h is Mode.BUSY)),
    "array view": (viewed, through_view),
    "defaultdict": (lambda env: defaultdict(int), counted),
    "deque": (lambda env: deque(maxlen=3), lambda h, x: (h, h.append(x) or sum(h))),
    "set": (lambda env: set(), lambda h, x: (h | {x}, len(h))),
    "float32": (lambda env: np.float32(0), lambda h, x: (h + x, h)),
    "clock": (lambda env: datetime(2020, 1, 1), lambda h, x: (h + timedelta(x), h.hour)),
    "large table": (lambda env: np.arange(2e5), lambda h, x: (h, h[int(x * 2e5)])),
    "DataFrame": (lambda env: pd.DataFrame({"p": range(9)}), lambda h, x: (h, h.p[int(9 * x)])),
    "torch module": (surrogate, lambda h, x: (h, h(torch.tensor([x])))),
}


def moved(make, advance, between=5):
    """The original after some steps; a new one; and whether that took the snapshot."""
    original, copy = make(), make()
    original.reset(seed=3)
    for _ in range(between):
        advance(original)
    snapshot = json.loads(json.dumps(take_snapshot(original)))
    copy.reset(seed=0)
    return original, copy, snapshot is not None and restore_snapshot(copy, snapshot)


def check_goes_on(make, advance=lambda env: env.step(0)):
    original, copy, restored = moved(make, advance)
    assert restored
    assert [advance(copy) for _ in range(12)] == [advance(original) for _ in range(12)]


@pytest.mark.parametrize("name", HOLDINGS)
def test_ordinary_state_is_restored(name):
    check_goes_on(lambda: Holder(*HOLDINGS[name]))
    assert EMPTY.height == 0


def test_a_log_file_a_logger_and_a_lock_are_the_new_environments_own(tmp_path):
    with (tmp_path / "trace.csv").open("a") as file:
        held = file, csv.writer(file), logging.getLogger("plant"), threading.Lock(), Path()
        check_goes_on(lambda: Holder(lambda env: held, logged))


@pytest.mark.parametrize(
    "env_id", ["Pendulum-v1", "CartPole-v1", "Acrobot-v1", "FrozenLake-v1", "Blackjack-v1"]
)
def test_gymnasiums_own_environments_and_wrappers_are_restored(env_id):
    def make():
        env = gym.wrappers.FlattenObservation(gym.make(env_id, max_episode_steps=8))
        return gym.wrappers.FrameStackObservation(gym.wrappers.NormalizeObservation(env), 2)

    def advance(env):
        action = np.zeros(env.action_space.shape, env.action_space.dtype)[()]
        observation, *outcome, _ = env.step(action)
        if any(outcome[1:]):
            env.reset()
        return observation.tolist(), outcome

    check_goes_on(make, advance)


@pytest.mark.parametrize(
    "holding",
    [
        (lambda env: (n for n in range(99)), lambda h, x: (h, next(h))),
        (lambda env: np.zeros(200_000), lambda h, x: (h + x, h[0])),
        (lambda env: torch.zeros(()), lambda h, x: (h + x, h)),
        (lambda env: min, lambda h, x: (max, h(x, 0.5))),
    ],
    ids=["generator", "large array that changes", "tensor that changes", "function swapped"],
)
def test_state_out_of_reach_is_never_passed_off_as_restored(holding):
    assert not moved(lambda: Holder(*holding), lambda env: env.step(0))[2]


def test_a_file_being_read_is_out_of_reach():
    with Path(__file__).open() as file:
        env = Holder(lambda env: file, None)
        env.reset()
        assert take_snapshot(env) is None


@pytest.mark.parametrize(
    "node",
    [
        ["object", "argparse.Namespace", {}],
        ["array", "|O", [1], "00" * 8],
        ["view", ["array", "<f8", [1], "00" * 8], "|O", [1], 0, [8]],
        ["same", 99],
        ["what"],
    ],
)
def test_an_edited_snapshot_builds_nothing_foreign(node):
    env = Holder(lambda env: 1, None)
    env.reset()
    snapshot = take_snapshot(env)
    assert restore_snapshot(env, snapshot)
    snapshot[2][2]["held"] = node
    assert not restore_snapshot(env, snapshot)
